#!lua flags=allow-oom
-- Replaces a stream's manifest, and trims what the archive has. It must work when Redis is full. Returns 1 if it did.
-- ARGV has the stream's id, the manifest that the caller saw, the new one, how many events to drop, then some spans.
local state, events, log, spans = unpack(KEYS)
local id, old, new, dropped = unpack(ARGV, 1, 4)
local config, manifest = unpack(redis.call('HMGET', state, 'config', 'manifest'))
if not config or cjson.decode(config).id ~= id or (manifest or '') ~= old then
  return 0
end

redis.call('HSET', state, 'manifest', new)
redis.call('LTRIM', events, dropped, -1)
for at = 5, #ARGV do
  local chunk, first, last = string.match(ARGV[at], '(%d+) (%d+) (%d+)')
  local ids = {}
  for revision = tonumber(first), tonumber(last) do
    ids[#ids + 1] = string.format('%d-%s', revision, chunk)
    if #ids == 1000 or revision == tonumber(last) then
      redis.call('XDEL', log, unpack(ids))
      ids = {}
    end
  end
  redis.call('ZREM', spans, ARGV[at])
end
return 1
