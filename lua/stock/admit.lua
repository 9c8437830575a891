-- The gate: takes from each level as many of the wanted units as it has left.
--
-- KEYS[i]      a level's gate
-- ARGV[1]      how many wanted units make a crowd
-- ARGV[1 + i]  the units that a batch wants from the level
-- Returns      the units granted, for each key. A gate that is missing or holds nonsense grants none.
--
-- A crowd that is far from the end of the units also gets those for its next few batches.
-- Running twice only leaves a gate too low, which the check behind every refusal corrects.

local crowd, AHEAD, PLENTY = tonumber(ARGV[1]), 16, 1000
local granted = {}
for i, gate in ipairs(KEYS) do
  local stored = redis.pcall('GET', gate)
  local left = type(stored) == 'string' and tonumber(stored:match('^[1-9]%d*$')) or 0
  local wanted = tonumber(ARGV[1 + i])
  local units = wanted >= crowd and left >= wanted * PLENTY and wanted * AHEAD or math.min(left, wanted)
  if units > 0 and type(redis.pcall('DECRBY', gate, string.format('%d', units))) == 'number' then
    granted[i] = units
  else
    granted[i] = 0
  end
end
return granted
