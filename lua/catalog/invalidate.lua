-- Deletes products of one shard, leases included, and tells every instance to drop its copies.
--
-- KEYS[i]      a product
-- ARGV[1]      the shard's channel
-- ARGV[1 + i]  its id
-- Returns      nothing

for _, key in ipairs(KEYS) do
  redis.call('DEL', key)
end
redis.call('SPUBLISH', ARGV[1], 'drop\n' .. table.concat(ARGV, '\n', 2))
