#!lua
-- Commits one change to a stream if it is still at the revision that the caller saw. Returns 1 if so, else 0.
-- The first line makes a full Redis refuse the script before it starts, so a change is never half made.
-- KEYS: state, chunk list, events, then one chunk for each write.
-- ARGV: old revision ('' to create), new revision, cursor, config ('' if unchanged), events (one a line),
--       then for each write 'chunk-number chunk-bytes offset' and the bytes.
if (redis.call('HGET', KEYS[1], 'revision') or '') ~= ARGV[1] then
  return 0
end
if ARGV[2] == ARGV[1] then
  return 1
end
for write = 1, #KEYS - 3 do
  local key = KEYS[3 + write]
  local number, size, offset = string.match(ARGV[4 + 2 * write], '(%d+) (%d+) (%d+)')
  if redis.call('EXISTS', key) == 0 then
    -- A string that grows bit by bit is given up to twice its room, so a chunk is made whole at once.
    redis.call('SETRANGE', key, size - 1, '\0')
    redis.call('ZADD', KEYS[2], number, number)
  end
  redis.call('SETRANGE', key, offset, ARGV[5 + 2 * write])
end
for event in string.gmatch(ARGV[5], '[^\n]+') do
  redis.call('RPUSH', KEYS[3], event)
end
if ARGV[4] ~= '' then
  redis.call('HSET', KEYS[1], 'config', ARGV[4])
end
redis.call('HSET', KEYS[1], 'revision', ARGV[2], 'cursor', ARGV[3])
redis.call('PUBLISH', KEYS[1], '')
return 1
