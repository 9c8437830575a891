-- Takes delayed deletes from a shard's consumer group: those of a dead consumer, then new ones.
--
-- KEYS[1]  the shard's stream
-- ARGV[1]  the consumer
-- ARGV[2]  how long another consumer may keep an entry, in ms
-- ARGV[3]  the most to take of each kind
-- Returns  { entry id, its age in ms, product id, outbox row id, whether reclaimed } for each

if redis.call('EXISTS', KEYS[1]) == 0 then return {} end
-- Fails if the group is there. A new one starts from the first entry, so none is lost with the old.
redis.pcall('XGROUP', 'CREATE', KEYS[1], 'deleters', '0')

local time, taken = redis.call('TIME'), {}
local function take(entries, reclaimed)
  for _, entry in ipairs(entries) do
    local age = time[1] * 1000 + time[2] / 1000 - entry[1]:match('^%d+')
    taken[#taken + 1] = { entry[1], math.max(age, 0), entry[2][2], entry[2][4], reclaimed }
  end
end

take(redis.call('XAUTOCLAIM', KEYS[1], 'deleters', ARGV[1], ARGV[2], '0', 'COUNT', ARGV[3])[2], 1)
local new = redis.call('XREADGROUP', 'GROUP', 'deleters', ARGV[1], 'COUNT', ARGV[3], 'STREAMS', KEYS[1], '>')
if new then take(new[1][2], 0) end
return taken
