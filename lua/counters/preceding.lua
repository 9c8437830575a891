-- Reads the front of a shard's journal, as far as other writers have entries ahead of a given one.
--
-- KEYS[1]  the shard's journal
-- ARGV[1]  that entry's id
-- ARGV[2]  its writer
-- ARGV[3]  the most entries to look at
-- ARGV[4]  no entry is added once the changes have this many bytes
-- Returns  { id, writer, sequence number, changes } for each, oldest first

local front, last_of_others = redis.call('XRANGE', KEYS[1], '-', ARGV[1], 'COUNT', ARGV[3]), 0
for i, entry in ipairs(front) do
  if entry[2][2] ~= ARGV[2] then last_of_others = i end
end

local entries, bytes = {}, 0
for i = 1, last_of_others do
  local _, writer, _, seq, _, _, _, changes = unpack(front[i][2])
  entries[i], bytes = { front[i][1], writer, seq, changes }, bytes + #changes
  if bytes >= tonumber(ARGV[4]) then break end
end
return entries
