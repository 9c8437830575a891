-- Drops flushed entries from a shard's journal, and checks live counts against MySQL: each should
-- be its stored total, plus the effects of the entries that the total doesn't include yet.
--
-- KEYS[1]      the shard's journal
-- KEYS[2]      the version of the latest flush whose entries were dropped
-- KEYS[3]      exists for a while after a long journal was read
-- KEYS[3 + c]  count c
-- ARGV[1]      the flush version that the totals are as of
-- ARGV[2]      'repair' to set wrong counts right
-- ARGV[3]      JSON: ids of entries to drop
-- ARGV[4]      JSON: for each writer, the sequence number below which the totals include its entries
-- ARGV[5]      JSON, for each count: [id, stored total]
-- ARGV[6]      a count with less time to live than this, in ms, is reloaded before its next use
-- Returns      { c, found, expected } for each wrong count in use, or nil when it can't tell

local journal, version = KEYS[1], tonumber(ARGV[1])
local flushed, marks, counts = cjson.decode(ARGV[3]), cjson.decode(ARGV[4]), cjson.decode(ARGV[5])
local LONG, LONGEST = 2000, 50000

for _, id in ipairs(flushed) do
  redis.call('XDEL', journal, id)
end

-- A later flush has dropped entries that these totals don't include either.
if (tonumber(redis.pcall('GET', KEYS[2])) or 0) > version then return false end
if #flushed > 0 then
  -- It expires, so that a MySQL restored from a backup isn't behind it for ever.
  redis.call('SET', KEYS[2], ARGV[1], 'EX', 10)
end
-- A long journal is read only now and then, since Redis does nothing else meanwhile.
local length = redis.call('XLEN', journal)
if length > LONGEST or (length > LONG and not redis.call('SET', KEYS[3], 1, 'NX', 'EX', 2)) then
  return false
end

local pending = {}
for _, entry in ipairs(redis.call('XRANGE', journal, '-', '+')) do
  local _, writer, _, seq, _, effects = unpack(entry[2])
  if tonumber(seq) >= (marks[writer] or 0) then
    for id, effect in pairs(cjson.decode(effects)) do
      pending[id] = (pending[id] or 0) + effect
    end
  end
end

local wrong = {}
for c, count in ipairs(counts) do
  local key, expected = KEYS[3 + c], string.format('%d', count[2] + (pending[count[1]] or 0))
  local found = redis.pcall('GET', key)
  if found and found ~= expected then
    local ttl = redis.call('PTTL', key)
    if ttl < 0 or ttl > tonumber(ARGV[6]) then
      wrong[#wrong + 1] = { c, type(found) == 'string' and found or 'not a number', expected }
    end
    if ARGV[2] == 'repair' then
      redis.call('SET', key, expected, 'PX', ttl > 0 and ttl or ARGV[6])
    end
  end
end
return wrong
