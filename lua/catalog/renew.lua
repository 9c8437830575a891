-- Extends the leases of a load that is still running, so that nobody starts another.
--
-- KEYS[i]  a product
-- ARGV[1]  the lease's token
-- ARGV[2]  how long a lease lasts, in ms
-- Returns  nothing

for _, key in ipairs(KEYS) do
  local entry = redis.pcall('HMGET', key, 'lease', 'body')
  -- An entry that is being refreshed keeps its own end.
  if entry[1] == ARGV[1] and not entry[2] then redis.call('PEXPIRE', key, ARGV[2]) end
end
