-- The delete after a commit, for rows of the outbox. Also queues each row's delayed delete.
-- Its writer runs this, and so does whoever finds the row; a marker makes the repeats do nothing.
--
-- KEYS[1]       the shard's stream of delayed deletes
-- KEYS[2i]      a product, then the row's marker
-- ARGV[1]       the shard's channel
-- ARGV[2]       the marker's life in ms. A row that outlives it is queued again
-- ARGV[2i + 1]  the product's id, then the row's
-- Returns       the positions i that were deleted

local deleted, message = {}, { 'drop' }
for i = 1, (#KEYS - 1) / 2 do
  local product, row = ARGV[2 * i + 1], ARGV[2 * i + 2]
  if redis.call('EXISTS', KEYS[2 * i + 1]) == 0 then
    -- The DEL comes first: a full Redis refuses a script only if it starts by adding something.
    redis.call('DEL', KEYS[2 * i])
    redis.call('XADD', KEYS[1], '*', 'product', product, 'row', row)
    redis.call('SET', KEYS[2 * i + 1], 1, 'PX', ARGV[2])
    deleted[#deleted + 1], message[#message + 1] = i, product
  end
end
if #deleted > 0 then
  -- Here too, since a full Redis would refuse it in a script that hasn't deleted first.
  redis.pcall('XGROUP', 'CREATE', KEYS[1], 'deleters', '0')
  redis.call('SPUBLISH', ARGV[1], table.concat(message, '\n'))
end
return deleted
