#!lua flags=allow-oom
-- The steps by which rows leave Redis. They must work when it is full. Returns 1 if the step was taken.
--
-- KEYS has: state, chunk list, events, saved marks, then the raw rows and the results of each chunk.
-- ARGV has: the step, the stream's id, the manifest that the caller saw, the new one, the mark, how many events to
-- drop, then each chunk's number.
local state, chunks, events, saved = unpack(KEYS, 1, 4)
local step, id, old, new, mark, dropped = unpack(ARGV, 1, 6)
local config, manifest = unpack(redis.call('HMGET', state, 'config', 'ledger'))
if not config or cjson.decode(config).id ~= id then
  return 0
end

if step == 'delete' then
  if table.concat(redis.call('ZRANGE', chunks, 0, -1), ' ') ~= table.concat(ARGV, ' ', 7) then
    return 0
  end
  for _, key in ipairs(KEYS) do
    redis.call('UNLINK', key)
  end
  redis.pcall('SPUBLISH', state, '')
  return 1
end

if (manifest or '') ~= old then
  return 0
end
redis.call('HSET', state, 'ledger', new)
redis.call('LTRIM', events, dropped, -1)
for at = 7, #ARGV do
  -- A commit removes its chunks' marks, so a chunk that changes after 'begin' is neither confirmed nor trimmed.
  local number = ARGV[at]
  local held = redis.call('HGET', saved, number)
  if step == 'begin' then
    redis.call('HSET', saved, number, '')
  elseif step == 'confirm' and held == '' then
    redis.call('HSET', saved, number, mark)
  elseif step == 'trim' and held == mark then
    redis.call('UNLINK', KEYS[2 * at - 9], KEYS[2 * at - 8])
    redis.call('ZREM', chunks, number)
    redis.call('HDEL', saved, number)
  end
end
return 1
