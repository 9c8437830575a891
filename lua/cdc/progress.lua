-- Saves the binlog reader's position, and tells every instance how far behind it is.
--
-- KEYS[1]  the position
-- ARGV[1]  its new value
-- ARGV[2]  the shard's channel
-- ARGV[3]  the message, or '' for none
-- Returns  nothing

if ARGV[3] ~= '' then
  redis.call('SPUBLISH', ARGV[2], ARGV[3])
end
-- A full Redis keeps the older position, from which it is as safe to resume.
redis.pcall('SET', KEYS[1], ARGV[1])
