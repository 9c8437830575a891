-- Reads the entries that have been in a shard's journal for longer than their writer should need.
--
-- KEYS[1]  the shard's journal
-- ARGV[1]  that age, in milliseconds
-- ARGV[2]  the most entries to return
-- Returns  { id, writer, sequence number, changes } for each, oldest first

local time = redis.call('TIME')
local cutoff = string.format('%d', time[1] * 1000 + time[2] / 1000 - ARGV[1])
local entries = {}
for i, entry in ipairs(redis.call('XRANGE', KEYS[1], '-', cutoff, 'COUNT', ARGV[2])) do
  local _, writer, _, seq, _, _, _, changes = unpack(entry[2])
  entries[i] = { entry[1], writer, seq, changes }
end
return entries
