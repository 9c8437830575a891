-- The usual stock script.
--
-- KEYS[1]  the SKU's count
-- KEYS[2]  optional: a stream that gets the sale
-- ARGV     quantity, negative for a restock; with a stream, the order's id and the SKU
-- Returns  1 if sold, 0 if there are too few, and nil if Redis has no count

local count = redis.call('GET', KEYS[1])
if not count then
  return false
end
if tonumber(count) < tonumber(ARGV[1]) then
  return 0
end
redis.call('DECRBY', KEYS[1], ARGV[1])
if KEYS[2] then
  redis.call('XADD', KEYS[2], '*', 'quantity', ARGV[1], 'id', ARGV[2], 'sku', ARGV[3])
end
return 1
