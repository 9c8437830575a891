-- Stores loaded products, each only under its live lease and never over a higher version.
-- An invalidation deletes the key and the lease with it, so a row read before that is refused.
--
-- KEYS[1]      the shard's generation
-- KEYS[1 + i]  a product
-- ARGV[1]      the lease's token
-- ARGV[3i - 1] its body ('' for a product that doesn't exist), then its version, then its time to
--              live in ms. A time of 0 stores nothing, and gives the lease up
-- Returns      'stored', 'no_lease', 'older' or 'given_up' for each product

local generation, results = redis.call('GET', KEYS[1]), {}
for i = 1, #KEYS - 1 do
  local key, body, version, ttl = KEYS[1 + i], ARGV[3 * i - 1], ARGV[3 * i], ARGV[3 * i + 1]
  local entry = redis.pcall('HMGET', key, 'generation', 'lease', 'version')
  if entry[1] ~= generation or entry[2] ~= ARGV[1] then
    results[i] = 'no_lease'
  elseif ttl == '0' then
    redis.call('HDEL', key, 'lease')
    results[i] = 'given_up'
  elseif entry[3] and tonumber(entry[3]) > tonumber(version) then
    results[i] = 'older'
  else
    redis.call('HSET', key, 'body', body, 'version', version)
    redis.call('HDEL', key, 'lease')
    redis.call('PEXPIRE', key, ttl)
    results[i] = 'stored'
  end
end
return results
