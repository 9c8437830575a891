-- Sets gates to what the ledger says is available.
--
-- KEYS[i]      a level's gate
-- ARGV[1]      the gates' time to live, in seconds
-- ARGV[2]      'create' to set missing gates too, 'repair' to leave them missing
-- ARGV[2 + i]  the level's available units
-- Returns      how many gates were changed

local ttl, create = ARGV[1], ARGV[2] == 'create'
local changed = 0
for i, gate in ipairs(KEYS) do
  local stored, available = redis.pcall('GET', gate), ARGV[2 + i]
  if stored ~= available and (stored or create) then
    redis.call('SET', gate, available, 'EX', ttl)
    changed = changed + 1
  end
end
return changed
