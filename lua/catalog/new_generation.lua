-- Drops all of a shard's products at once, and tells every instance to drop its copies.
--
-- KEYS[1]  the shard's generation. The next read starts a new one
-- ARGV[1]  the shard's channel
-- Returns  nothing

redis.call('DEL', KEYS[1])
redis.call('SPUBLISH', ARGV[1], 'clear')
