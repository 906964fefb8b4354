-- One Change. KEYS[1] is the meta table. ARGV is steps: operation, index into KEYS, a count, so many arguments.
-- Lua does not roll back, so the caller puts every check before the first write.
local appended = ''
local last = 0
while last < #ARGV do
  local operation, key, first = ARGV[last + 1], KEYS[tonumber(ARGV[last + 2])], last + 4
  last = last + 3 + tonumber(ARGV[last + 3])
  local name, value = ARGV[first], ARGV[first + 1]
  if operation == 'equal' then
    for i = first, last, 2 do
      if redis.call('HGET', key, ARGV[i]) ~= ARGV[i + 1] then return 'conflict' end
    end
  elseif operation == 'absent' then
    for i = first, last do
      if redis.call('HEXISTS', key, ARGV[i]) == 1 then return 'conflict' end
    end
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
  elseif operation == 'XADD' then
    local log, token = name, value
    local previous = redis.call('HGET', KEYS[1], log)
    local sequence = string.format('%d', string.match(previous, '^%d+') + 1)
    appended = sequence .. ':' .. token
    -- The payload has an entry of its own, or `holds` would have to copy it.
    redis.call('XADD', key, sequence .. '-0', 'position', appended, 'previous', previous)
    redis.call('XADD', key, sequence .. '-1', 'payload', ARGV[last])
    redis.call('HSET', KEYS[1], log, appended)
  else
    redis.call(operation, key, unpack(ARGV, first, last))
  end
end
return appended
