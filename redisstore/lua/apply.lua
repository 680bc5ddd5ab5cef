#!lua
-- The script applies a batch of decisions. A decision is one or more ops, charged all or none.
-- It admits and writes as internal/algo does, and replies with the states that it found.
-- From those, Go works out what remains and when to retry.
--
--   apply.lua   reads the keys, runs each op, and writes the keys
--   take.lua    the fast path, for the commonest ops
--   op.lua      the op being run, and arithmetic that the algorithms share
--   state.lua   the sections of a stored value
--   bucket.lua  token and leaky buckets
--   window.lua  fixed, sliding and calendar windows
--   ledger.lua  sliding logs and concurrency slots
--   step.lua    runs one op, and commits or rolls back its decision
--   record.lua  an op on a record, such as a ticket
--
-- encode.go gives the layout of the arguments, and reply.go that of the reply.
-- Times are in microseconds. Numbers are doubles, so every value that matters is kept below 2^53.

-- The first byte of an op's parameters is one of the last two of these, or a sum of the first two. See encode.go.
local MERGE_REPEATS, FAST_TAKE, RECORD, RESOLVE = 1, 2, 4, 6
local BUCKET, WINDOW = 66, 87 -- 'B' and 'W', the tags of their sections
local OP_SIZE = 12
local HORIZON = 9e15 -- the latest time that is stored
local pack, read, call, floor = struct.pack, struct.unpack, redis.call, math.floor
local ops, params, serial = ARGV[1], ARGV[2], ARGV[3]

local earliest, latest, clock, valueCount, firstOpAt = read('<dddd', ops)
local spareSeconds = 3600 -- a test's clock may run slower than the one that expires keys
if clock == 0 then
  local time = call('TIME')
  clock = time[1] * 1e6 + time[2]
  spareSeconds = 2
end
local reply = { pack('<d', clock) }
-- A caller has given up, or has guessed the wrong calendar window. The others will ask again.
if clock < earliest or clock > latest then return reply[1] end

-- Both tables are indexed like KEYS. A value is written at the end if it has a time in keepUntil.
local values = call('MGET', unpack(KEYS, 1, valueCount))
local keepUntil = {}
local STALE = true -- stands in values for one that has since been changed in Redis

-- A call that changes a count writes its serial number in its marker, the last of the values. See doubt.go.
local MARKER_SECONDS, CANCELLED = '3600', '-'
if serial and values[valueCount] == CANCELLED then return reply[1] end
local changed = false

-- digits returns an integer as a command's argument. Redis is slow to format numbers, and a batch repeats them.
local formatted = {}
local function digits(number)
  formatted[number] = formatted[number] or string.format('%d', number)
  return formatted[number]
end

-- ttl returns the seconds for which to keep a state that ends at the given time. It rounds up to
-- the end of a tick, so that most writes to a busy key can leave its expiry alone.
local TICK = 2e6
local function ttl(ends) return digits(floor((ends - ends % TICK + TICK - clock) / 1e6) + spareSeconds) end

local function sameTick(ends, later) return later - ends < TICK - ends % TICK end

-- Redis creates a script's functions anew on every call, which costs more than the fast path does.
-- So script.go pastes the other files into functions that run only if an op needs them.
local step
local function makeStep()
  --include step.lua
end

--include take.lua

local replies = 1

-- runInGeneral runs an op that has no fast path, or is in a decision that could not take it.
local function runInGeneral(key, ledger, paramsAt, opsAfter, repeats)
  local path, value = params:byte(paramsAt), values[key]
  if value == STALE then
    value = call('GET', KEYS[key])
    values[key] = value
  end
  if path == RECORD then
    for _ = 1, repeats do
      --include record.lua
    end
  elseif path == RESOLVE then
    local ran = value == params:sub(paramsAt + 2, paramsAt + 1 + params:byte(paramsAt + 1))
    if not ran then call('SETEX', KEYS[key], MARKER_SECONDS, CANCELLED) end
    replies = replies + 1
    reply[replies] = string.rep(ran and '\1' or '\0', repeats)
  else
    step = step or makeStep()
    local merged = repeats > 1 and path % 2 == MERGE_REPEATS and repeats
    for _ = 1, merged and 1 or repeats do
      reply[replies + 1], reply[replies + 2], reply[replies + 3] = step(key, ledger, paramsAt, opsAfter, merged)
      replies = replies + 3
    end
  end
end

local takes = {} -- what readTake has returned, by where the parameters start
local held = {} -- for each op of the present decision but the last: its key, and what its take returned

local function save(key, start, ends, whole)
  if whole then
    values[key], keepUntil[key] = whole, ends
  else
    call('SETRANGE', KEYS[key], '1', start)
    values[key], changed = STALE, true
  end
end

local at, decisionAt, heldLength = firstOpAt, firstOpAt, 0
while at <= #ops do
  local key, _, paramsAt, opsAfter, repeats = read('<HHI4HH', ops, at)
  at = at + OP_SIZE
  local take, value = takes[paramsAt], values[key]
  if take == nil then
    take = readTake(paramsAt)
    takes[paramsAt] = take
  end
  local needsWhole = keepUntil[key] -- Redis has yet to get its value
  if value == STALE then -- a key that is charged twice may well be charged again, so it is written at the end
    value, needsWhole = call('GET', KEYS[key]), true
    values[key] = value
  end
  local admitted, start, ends, whole
  if take then admitted, start, ends, whole = take(value, repeats, needsWhole) end

  if admitted and opsAfter == 0 and heldLength == 0 then -- a decision of one op
    if admitted > 0 then save(key, start, ends, whole) end
    if admitted == repeats and start and #start == 24 then
      reply[replies + 1], reply[replies + 2] = 'C', start
    else
      reply[replies + 1], reply[replies + 2] = value or '', admitted == 1 and '\129' or string.char(128 + admitted)
    end
    replies = replies + 2
  elseif admitted == 1 then
    held[heldLength + 1], held[heldLength + 2], held[heldLength + 3], held[heldLength + 4] = key, start, ends, whole
    heldLength = heldLength + 4
    for i = 1, opsAfter == 0 and heldLength or 0, 4 do
      reply[replies + 1], reply[replies + 2] = values[held[i]] or '', '\1'
      replies = replies + 2
      save(held[i], held[i + 1], held[i + 2], held[i + 3])
    end
  else -- nothing of the decision is written yet, so it starts again
    at, opsAfter = at + opsAfter * OP_SIZE, 0
    for from = decisionAt, at - 1, OP_SIZE do runInGeneral(read('<HHI4HH', ops, from)) end
  end
  if opsAfter == 0 then decisionAt, heldLength = at, 0 end
end

for key, ends in pairs(keepUntil) do
  changed = true
  if ends > clock then
    call('SETEX', KEYS[key], ttl(ends), values[key])
  else
    call('DEL', KEYS[key])
  end
end
if changed and serial then call('SETEX', KEYS[valueCount], MARKER_SECONDS, serial) end
return table.concat(reply)
