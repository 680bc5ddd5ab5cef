-- Runs one op on a record that is not listed. Its key holds its expiry, a space and its value.
-- An expiry or a TTL of 0 is none. The answer has the value that a get has read, and whether the record existed.
local GET, PUT, EXTEND, DELETE, CREATE = 0, 1, 2, 3, 4
local verb, ttl, length, givenAt = read('<xBdd', params, paramsAt)
local expiry, old = string.match(values[key] or '', '^(%d+) (.*)$')
local found = expiry and (expiry == '0' or tonumber(expiry) > clock)

if verb == PUT or verb == EXTEND and found or verb == CREATE and not found then
  local new = verb ~= EXTEND and params:sub(givenAt, givenAt + length - 1) or old
  if ttl == 0 then
    values[key] = '0 ' .. new
    call('SET', KEYS[key], values[key])
  else
    -- The key outlives the record by a second, so that only the record's own expiry decides.
    values[key] = string.format('%d ', clock + ttl) .. new
    call('SET', KEYS[key], values[key], 'PX', string.format('%d', ttl / 1000 + 1000))
  end
elseif verb == DELETE and expiry then
  values[key] = false
  call('DEL', KEYS[key])
end

changed = changed or verb ~= GET
local got = verb == GET and found and old or ''
replies = replies + 1
reply[replies] = 'R' .. pack('<d', #got) .. got .. (found and '\1' or '\0')
