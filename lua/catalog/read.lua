-- Reads products of one shard. A miss takes a lease, which makes the caller the only one to load it.
--
-- KEYS[1]      the shard's generation: "<node>/<random>". Entries of any other don't count
-- KEYS[1 + i]  a product: a hash of generation, body, version and lease
-- ARGV[1]      the identity of this Redis node
-- ARGV[2]      a random token for new leases, or '' to look without taking any
-- ARGV[3]      how long a lease lasts, in ms
-- ARGV[4]      how long before its end an entry is loaded again, in ms
-- Returns      { state, body, ms to live } for each product. The state is 'hit', 'refresh' (a hit,
--              and a lease), 'lease', or 'wait' for someone else's lease, which is then in the
--              place of the body

local node, token = ARGV[1] .. '/', ARGV[2]

-- Another node, or this one after a restart, may have missed invalidations.
local generation = redis.pcall('GET', KEYS[1])
if type(generation) ~= 'string' or generation:sub(1, #node) ~= node then
  generation = node .. token
  if token ~= '' then redis.call('SET', KEYS[1], generation) end
end

local results = {}
for i = 2, #KEYS do
  local key, state = KEYS[i], 'wait'
  local entry, ttl = redis.pcall('HMGET', key, 'generation', 'body', 'lease'), redis.call('PTTL', key)
  local current = entry[1] == generation and ttl >= 0
  local body, leased = current and entry[2], current and entry[3]
  if body then
    state = 'hit'
    if token ~= '' and not leased and ttl < tonumber(ARGV[4]) then
      redis.call('HSET', key, 'lease', token)
      state = 'refresh'
    end
  elseif token ~= '' and not leased then
    redis.call('DEL', key)
    redis.call('HSET', key, 'generation', generation, 'lease', token)
    redis.call('PEXPIRE', key, ARGV[3])
    state = 'lease'
  end
  results[i - 1] = { state, body or leased or '', ttl }
end
return results
