-- Runs one shard's part of a batch: moves the live counts, and journals what it changed.
--
-- KEYS[1]      the shard's journal
-- KEYS[2]      the last sequence number that this writer journalled here
-- KEYS[2 + c]  count c. After the counts come the votes and receipts that requests point to
-- ARGV[1..2]   the writer, and the sequence number for this entry
-- ARGV[3]      'trust' when MySQL can't be asked, so that a stale count has to do
-- ARGV[4..6]   in ms: how long a count stays fresh; counts and receipts are kept; votes are kept
-- ARGV[7]      in ms: the age of the caller's link to Redis. What is older may have missed changes
-- ARGV[8]      JSON, for each count: [id, name, what MySQL has or null]
-- ARGV[9]      JSON, for each request, one of
--                ["read", c, vote's key?, stored vote]
--                ["like", c, vote's key, stored vote, user, liked]
--                ["add", c, delta, receipt's key?, receipt]
--              A vote is its stamp, negative for an unlike, 0 for none, and null if not known
-- Returns      { a result for each request, the entry's id, its changes, 1 if a vote in it follows
--              one that may not be flushed yet }, each after the first only if there is one.
--              A result is the count, or { name, count }: 'liked', 'replayed', 'reused',
--              'too_large', or 'unknown' when it needs what only MySQL has

local journal, writer, seq = KEYS[1], ARGV[1], ARGV[2]
local fresh_ms, idle_ms, link_ms = tonumber(ARGV[4]), tonumber(ARGV[5]), tonumber(ARGV[7])
local counts, requests = cjson.decode(ARGV[8]), cjson.decode(ARGV[9])
local MAX, null, format = 9007199254740991, cjson.null, string.format

local function number_at(key)
  local stored = redis.pcall('GET', key)
  return type(stored) == 'string' and tonumber(stored:match('^%-?%d+$')) or nil
end

if (number_at(KEYS[2]) or -1) >= tonumber(seq) then
  return redis.error_reply('REPEATED this entry, or a later one, has already run')
end

local time = redis.call('TIME')
local now_us = time[1] * 1000000 + time[2]

-- What nothing has touched lately has no unflushed changes, so MySQL's word replaces it, and with
-- it whatever a fault left here. That doesn't hold while the journal has old entries.
local behind = ARGV[3] == 'trust' or nil
local function usable(age_ms)
  if age_ms < fresh_ms then return true end
  if behind == nil then
    behind = #redis.call('XRANGE', journal, '-', format('%d', now_us / 1000 - fresh_ms), 'COUNT', 1) > 0
  end
  return behind and age_ms < link_ms
end

local values, loaded = {}, {}
for c, count in ipairs(counts) do
  local live = number_at(KEYS[2 + c])
  if live and usable(idle_ms - redis.call('PTTL', KEYS[2 + c])) then
    values[c] = live
  elseif count[3] ~= null then
    values[c], loaded[c] = count[3], count[3]
  end
end

-- Nothing is written until every request has been decided, since a script can't be rolled back.
local changes, effects, unkeyed, recent, keep_ms = {}, {}, {}, {}, {}

local follows_unflushed

local function recall(k)
  return recent[k] or number_at(KEYS[k])
end

local function last_vote(k, stored)
  local live = recall(k)
  if live and usable((now_us - math.abs(live)) / 1000) and (stored == null or math.abs(live) > math.abs(stored)) then
    return live
  end
  return stored ~= null and stored
end

local function move(c, delta)
  values[c], effects[c] = values[c] + delta, (effects[c] or 0) + delta
  return values[c]
end

local function journal_add(c, delta, receipt)
  changes[#changes + 1] = format('{"add":[%s,%d,%s]}', cjson.encode(counts[c][2]), delta, cjson.encode(receipt))
end

local decide = {}

function decide.read(c, k, stored)
  if not k then return values[c] end
  local vote = last_vote(k, stored)
  return vote and (vote > 0 and { 'liked', values[c] } or values[c])
end

function decide.like(c, k, stored, user, liked)
  local last = last_vote(k, stored)
  if not last then return nil end
  if last ~= stored then follows_unflushed = 1 end
  local stamp = math.max(now_us, math.abs(last) + 1)
  recent[k], keep_ms[k] = liked and stamp or -stamp, ARGV[6]
  -- One that looks like a repeat is journalled too, since Redis may be wrong about that.
  changes[#changes + 1] = format('{"like":[%s,%s,%s,%d]}', cjson.encode(counts[c][2]), cjson.encode(user), tostring(liked), stamp)
  return move(c, (liked and 1 or 0) - (last > 0 and 1 or 0))
end

function decide.add(c, delta, k, receipt)
  local first = k and recall(k)
  if first then return { first == delta and 'replayed' or 'reused', values[c] } end
  if math.abs(values[c] + delta) > MAX then return { 'too_large', values[c] } end
  local sum = (unkeyed[c] or 0) + delta
  if k then
    recent[k], keep_ms[k] = delta, ARGV[5]
    journal_add(c, delta, receipt)
  elseif math.abs(sum) > MAX then
    journal_add(c, delta, null)
  else
    unkeyed[c] = sum
  end
  return move(c, delta)
end

local results = {}
for i, request in ipairs(requests) do
  results[i] = values[request[2]] and decide[request[1]](unpack(request, 2)) or { 'unknown', 0 }
end
for c, sum in pairs(unkeyed) do
  journal_add(c, sum, null)
end

local reply = { results }
if #changes > 0 then
  local by_id = {}
  for c, effect in pairs(effects) do by_id[counts[c][1]] = format('%d', effect) end
  reply[3] = '[' .. table.concat(changes, ',') .. ']'
  reply[2] = redis.call('XADD', journal, '*', 'writer', writer, 'seq', seq, 'effects', cjson.encode(by_id), 'changes', reply[3])
  reply[4] = follows_unflushed
  redis.call('SET', KEYS[2], seq, 'PX', ARGV[5])
end
for c in ipairs(counts) do
  if loaded[c] then
    redis.call('SET', KEYS[2 + c], format('%d', values[c]), 'PX', ARGV[5])
  elseif effects[c] then
    redis.call('INCRBY', KEYS[2 + c], format('%d', effects[c]))
    redis.call('PEXPIRE', KEYS[2 + c], ARGV[5])
  end
end
for k, value in pairs(recent) do
  redis.call('SET', KEYS[k], format('%d', value), 'PX', keep_ms[k])
end
return reply
