-- One Change. KEYS[1] is the meta table. ARGV is steps of four: operation, index into KEYS, name, value.
-- Lua does not roll back, so the caller puts every check before the first write.
local appended = ''
for i = 1, #ARGV, 4 do
  local operation, key, name, value = ARGV[i], KEYS[tonumber(ARGV[i + 1])], ARGV[i + 2], ARGV[i + 3]
  if operation == 'equal' then
    if redis.call('HGET', key, name) ~= value then return 'conflict' end
  elseif operation == 'absent' then
    if redis.call('HEXISTS', key, name) == 1 then return 'conflict' end
  elseif operation == 'holds' then
    local entry = redis.call('XRANGE', key, name, name)[1]
    if not entry or entry[2][2] ~= value then return 'conflict' end
  elseif operation == 'below' then
    if tonumber(redis.call('HGET', key, name) or 0) >= tonumber(value) then return 'full' end
  elseif operation == 'permitted' then
    -- The key fills every place, since UNLINK takes each of its arguments for one. Later servers count them.
    if not redis.acl_check_cmd(name, unpack({key, key, key, key}, 1, tonumber(value))) then
      return redis.error_reply('NOPERM this user may not run ' .. name .. ' on ' .. key)
    end
  elseif operation == 'drop' then
    redis.call('UNLINK', key)
  elseif operation == 'put' then
    redis.call('HSET', key, name, value)
  elseif operation == 'delete' then
    redis.call('HDEL', key, name)
  elseif operation == 'trim' then
    redis.call('XTRIM', key, 'MINID', name)
  elseif operation == 'count' then
    redis.call('HINCRBY', key, name, value)
  elseif operation == 'append' then
    local log, token = string.match(name, '^(.*):(.*)$')
    local previous = redis.call('HGET', KEYS[1], log)
    local sequence = string.format('%d', string.match(previous, '^%d+') + 1)
    appended = sequence .. ':' .. token
    -- The payload has an entry of its own, or `holds` would have to copy it.
    redis.call('XADD', key, sequence .. '-0', 'position', appended, 'previous', previous)
    redis.call('XADD', key, sequence .. '-1', 'payload', value)
    redis.call('HSET', KEYS[1], log, appended)
  end
end
return appended
