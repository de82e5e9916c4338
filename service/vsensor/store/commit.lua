#!lua
-- Commits changes, each if its stream is still at the revision that the caller saw. Returns 1 or 0 for each.
-- The first line makes a full Redis refuse the script before it starts, so a change is never half made.
--
-- KEYS has, for each change: state, chunk list, events, then a chunk for each write.
-- ARGV[1] has, for each change: a head, then its writes. It is one string because a client spends more on
-- each argument than on its bytes.
--   head:  old revision ('' to create), new revision (the same to only check), cursor, config ('' if unchanged),
--          events (one a line), the number of writes, the engine's memory
--   write: chunk number, the chunk's size, offset, content
local HEAD, WRITE = '<sssssI4I4c0', '<dI4I4I4c0'

local outcomes, key, at = {}, 1, 1
while key <= #KEYS do
  local state, old, new, cursor, config, events, writes, memory = KEYS[key]
  old, new, cursor, config, events, writes, memory, at = struct.unpack(HEAD, ARGV[1], at)
  local current = (redis.call('HGET', state, 'revision') or '') == old
  for write = 1, writes do
    local chunk, number, size, offset, content = KEYS[key + 2 + write]
    number, size, offset, content, at = struct.unpack(WRITE, ARGV[1], at)
    if current then
      if redis.call('EXISTS', chunk) == 0 then
        -- A string that grows bit by bit is given up to twice its room, so a chunk is made whole at once.
        redis.call('SETRANGE', chunk, size - 1, '\0')
        redis.call('ZADD', KEYS[key + 1], number, string.format('%d', number))
      end
      redis.call('SETRANGE', chunk, string.format('%d', offset), content)
    end
  end
  if current and new ~= old then
    for event in string.gmatch(events, '[^\n]+') do
      redis.call('RPUSH', KEYS[key + 2], event)
    end
    if config ~= '' then
      redis.call('HSET', state, 'config', config)
    end
    redis.call('HSET', state, 'revision', new, 'cursor', cursor, 'memory', memory)
    redis.call('PUBLISH', state, '')
  end
  outcomes[#outcomes + 1] = current and 1 or 0
  key = key + 3 + writes
end
return outcomes
