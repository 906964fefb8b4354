-- Those of the commands in ARGV that this user may not run on KEYS[1].
local key, denied = KEYS[1], {}
local arguments = {
  GET = {key}, HGETALL = {key}, HGET = {key, ''}, HEXISTS = {key, ''}, HINCRBY = {key, '', '1'},
  XREAD = {'STREAMS', key, '0'}, EVAL = {'', '1', key}, EVALSHA = {'', '1', key},
}
for _, command in ipairs(ARGV) do
  if not redis.acl_check_cmd(command, unpack(arguments[command] or {key, key, key, key})) then
    denied[#denied + 1] = command
  end
end
return denied
