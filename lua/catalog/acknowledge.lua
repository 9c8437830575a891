-- Marks delayed deletes as done.
--
-- KEYS[1]  the shard's stream
-- ARGV[i]  an entry's id
-- Returns  nothing

for _, id in ipairs(ARGV) do
  redis.call('XACK', KEYS[1], 'deleters', id)
  redis.call('XDEL', KEYS[1], id)
end
-- An empty stream goes, and with it the names of consumers that are long gone.
if redis.call('XLEN', KEYS[1]) == 0 then
  redis.call('DEL', KEYS[1])
end
