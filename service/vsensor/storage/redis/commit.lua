#!lua
-- Commits changes, each if its stream is still at the revision that the caller saw. Returns for each 0 if it was
-- not, and else 1 plus, if the change made a chunk, the number of the stream's chunks. If a command fails on
-- one stream's keys, its outcome is the error's text, and the other changes go on.
-- The first line makes a full Redis refuse the script before it starts, so a change is never half made.
--
-- KEYS has, for each change: state, chunk list, events, saved marks, then a chunk for each write.
-- ARGV[1] has, for each change: a head, then its writes. It is one string because a client spends more on
-- each argument than on its bytes.
--   head:  old revision ('' to create), new revision (the same to only check), cursor, config ('' if unchanged),
--          events (one a line), the number of writes, the engine's memory
--   write: chunk number, the chunk's size, offset, content
local HEAD, WRITE = '<sssssI4I4c0', '<sI4I4I4c0'

local key, at = 1, 1

local function commit(old, new, cursor, config, events, writes, memory)
  local state, chunks, unmarked = KEYS[key], 0
  if (redis.call('HGET', state, 'revision') or '') ~= old then
    return 0
  end
  for write, part in ipairs(writes) do
    local chunk, number, size, offset, content = KEYS[key + 3 + write], unpack(part)
    if redis.call('EXISTS', chunk) == 0 then
      redis.call('ZADD', KEYS[key + 1], number, number)
      chunks = redis.call('ZCARD', KEYS[key + 1])
      -- A string that grows bit by bit is given up to twice its room, so a chunk is made whole at once.
      redis.call('SETRANGE', chunk, size - 1, '\0')
    end
    if number ~= unmarked then
      redis.call('HDEL', KEYS[key + 3], number) -- The archive's copy is out of date.
      unmarked = number
    end
    redis.call('SETRANGE', chunk, string.format('%d', offset), content)
  end
  if new == old then
    -- A resend is acknowledged too, and a cluster waits for its replicas only after a write.
    redis.call('HSET', state, 'revision', new)
    return 1
  end
  for event in string.gmatch(events, '[^\n]+') do
    redis.call('RPUSH', KEYS[key + 2], event)
  end
  if config ~= '' then
    redis.call('HSET', state, 'config', config)
  end
  redis.call('HSET', state, 'revision', new, 'cursor', cursor, 'memory', memory)
  redis.pcall('SPUBLISH', state, '') -- The change stands, whether or not this user may publish.
  return 1 + chunks
end

local outcomes = {}
while key <= #KEYS do
  local old, new, cursor, config, events, count, memory
  old, new, cursor, config, events, count, memory, at = struct.unpack(HEAD, ARGV[1], at)
  local writes = {}
  for write = 1, count do
    writes[write] = {struct.unpack(WRITE, ARGV[1], at)}
    at = writes[write][5]
  end
  local _, outcome = pcall(commit, old, new, cursor, config, events, writes, memory)
  outcomes[#outcomes + 1] = type(outcome) == 'table' and outcome.err or outcome
  key = key + 4 + count
end
return outcomes
