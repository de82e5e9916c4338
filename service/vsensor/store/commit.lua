#!lua
-- Commits changes, each if its stream is still at the revision that the caller saw. Returns for each 0 if it was
-- not, and else 1 plus, if the change made a chunk, the number of the stream's chunks.
-- The first line makes a full Redis refuse the script before it starts, so a change is never half made.
--
-- KEYS has, for each change: state, chunk list, events, saved marks, then a chunk for each write.
-- ARGV[1] has, for each change: a head, then its writes. It is one string because a client spends more on
-- each argument than on its bytes.
--   head:  old revision ('' to create), new revision (the same to only check), cursor, config ('' if unchanged),
--          events (one a line), the number of writes, the engine's memory
--   write: chunk number, the chunk's size, offset, content
local HEAD, WRITE = '<sssssI4I4c0', '<sI4I4I4c0'

local outcomes, key, at = {}, 1, 1
while key <= #KEYS do
  local state, old, new, cursor, config, events, writes, memory = KEYS[key]
  old, new, cursor, config, events, writes, memory, at = struct.unpack(HEAD, ARGV[1], at)
  local current, chunks, unmarked = (redis.call('HGET', state, 'revision') or '') == old, 0
  for write = 1, writes do
    local chunk, number, size, offset, content = KEYS[key + 3 + write]
    number, size, offset, content, at = struct.unpack(WRITE, ARGV[1], at)
    if current then
      if redis.call('EXISTS', chunk) == 0 then
        -- A string that grows bit by bit is given up to twice its room, so a chunk is made whole at once.
        redis.call('SETRANGE', chunk, size - 1, '\0')
        redis.call('ZADD', KEYS[key + 1], number, number)
        chunks = redis.call('ZCARD', KEYS[key + 1])
      end
      redis.call('SETRANGE', chunk, string.format('%d', offset), content)
      if number ~= unmarked then
        redis.call('HDEL', KEYS[key + 3], number) -- The archive's copy is out of date.
        unmarked = number
      end
    end
  end
  if current and new == old then
    -- A resend is acknowledged too, and a cluster waits for its replicas only after a write.
    redis.call('HSET', state, 'revision', new)
  elseif current then
    for event in string.gmatch(events, '[^\n]+') do
      redis.call('RPUSH', KEYS[key + 2], event)
    end
    if config ~= '' then
      redis.call('HSET', state, 'config', config)
    end
    redis.call('HSET', state, 'revision', new, 'cursor', cursor, 'memory', memory)
    redis.call('SPUBLISH', state, '')
  end
  outcomes[#outcomes + 1] = current and 1 + chunks or 0
  key = key + 4 + writes
end
return outcomes
