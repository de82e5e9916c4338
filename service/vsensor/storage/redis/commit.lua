#!lua
-- Appends a commit's head and, only if the log takes that, stores what else the commit has.
-- ARGV has the head's id, the head, and the rest as JSON. The reply is XADD's.
local state, events, log, spans = unpack(KEYS)
local more = cjson.decode(ARGV[3])
if redis.call('EXISTS', more.is_new and state or log) == (more.is_new and 1 or 0) then
  return false
end
local added = redis.pcall('XADD', log, ARGV[1], 'head', ARGV[2])
if type(added) ~= 'string' then
  return added
end

if more.config ~= '' then
  redis.call('HSET', state, 'config', more.config, 'configured', string.match(added, '%d+'))
end
if more.manifest ~= '' then
  redis.call('HSET', state, 'manifest', more.manifest)
end
for _, span in ipairs(more.spans) do
  redis.call('ZADD', spans, string.match(span, '%d+'), span)
end
for _, event in ipairs(more.events) do
  redis.call('RPUSH', events, event)
end
return added
