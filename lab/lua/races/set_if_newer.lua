-- The usual version script, faults included: it sets no TTL, and refuses an equal version.
--
-- KEYS     the entry, and the highest version that it has had
-- ARGV     a value, and its version
-- Returns  1 if stored, else 0

if tonumber(ARGV[2]) <= tonumber(redis.call('GET', KEYS[2]) or 0) then
  return 0
end
redis.call('MSET', KEYS[1], ARGV[1], KEYS[2], ARGV[2])
return 1
