#!lua
-- Applies a batch of decisions, each all or none. It only admits and writes, as
-- internal/algo does; Go works out the answers from the states that it returns.
-- encode.go gives the layout of the arguments, and state.go that of a state.
--
-- Numbers are doubles, so every value that matters is kept below 2^53.

local PLAIN, JOINABLE, BUCKET, HORIZON = 1, 2, 66, 9e15
local pack, read, call, floor = struct.pack, struct.unpack, redis.call, math.floor
local ops, forms = ARGV[1], ARGV[2]

local earliest, latest, clock, first = read('<ddd', ops)
local spare = 3600 -- seconds, since a test's clock may run slower than the one that expires keys
if clock == 0 then
  local time = call('TIME')
  clock, spare = time[1] * 1e6 + time[2], 2
end
local reply = { pack('<d', clock) }
-- A caller has given up, or has guessed the wrong calendar window. Those that are left ask again.
if clock < earliest or clock > latest then return reply[1] end

local values = call('MGET', unpack(KEYS))
local keepUntil = {} -- for the values to write

-- A key expires just after the end of the tick in which its state ends,
-- so that most writes to a busy key can leave its expiry alone.
local TICK = 2e6
local function lifetime(ends)
  return floor((ends - ends % TICK + TICK - clock) / 1e6) + spare
end

-- A span of time is a pair: whole microseconds, less a remainder in parts of 1/count.
-- bucketWait returns how long after from a bucket's level is at most the span (room, roomRem).
local function bucketWait(ends, rem, from, room, roomRem)
  local wait = ends - from - room
  if roomRem > rem then wait = wait + 1 end
  if wait < 0 or ends <= from then return 0 end
  return wait
end

local function bucketCharge(ends, rem, from, cost, costRem, count)
  if ends <= from then ends, rem = from, 0 end
  ends, rem = ends + cost, rem + costRem
  if rem >= count then ends, rem = ends - 1, rem - count end
  if ends >= HORIZON then return HORIZON, 0 end
  return ends, rem
end

-- Lua makes each function anew on every call, which costs more than a plain op does.
local step
local function makeStep()
  --[[step.lua]]
end

local form, plain, count, period, capacity, cost, costRem, room, roomRem = 0
for at = first, #ops, 12 do
  local key, ledger, nextForm, following, times = read('<HHI4HH', ops, at)
  if nextForm ~= form then
    form, plain = nextForm, forms:byte(nextForm) == PLAIN
    if plain then
      count, period, capacity = read('<ddd', forms, form + 7)
      cost, costRem, room, roomRem = read('<dddd', forms, form + 71)
    end
  end

  -- A plain op is a lone take from a token bucket. If the key has nothing
  -- but a bucket of that limit, all the repeats of the op are one step.
  local value, native, written, ends, rem = values[key], plain, 0, 0, 0
  if plain and value then
    native = #value == 49
    if native then
      local tag, every, per, burst
      tag, written, ends, rem, every, per, burst = read('<Bdddddd', value)
      native = tag == BUCKET and (ends <= clock or every == count and per == period and burst == capacity)
    end
  end
  if native then
    local now, admitted, ended = written > clock and written or clock, 0, ends
    while admitted < times and bucketWait(ends, rem, now, room, roomRem) == 0 do
      ends, rem = bucketCharge(ends, rem, now, cost, costRem, count)
      admitted = admitted + 1
    end
    if admitted > 0 then
      local charged = pack('<Bdddddd', BUCKET, now, ends, rem, count, period, capacity)
      if ends - ended < TICK - ended % TICK and not keepUntil[key] then
        call('SETRANGE', KEYS[key], '0', charged)
      else
        keepUntil[key] = ends
      end
      values[key] = charged
    end
    local n = #reply
    reply[n + 1], reply[n + 2] = value or '', admitted == 1 and '\129' or string.char(128 + admitted)
  else
    step = step or makeStep()
    if times > 1 and forms:byte(form) == JOINABLE then
      step(key, ledger, form, following, times)
    else
      for _ = 1, times do step(key, ledger, form, following) end
    end
  end
end

local texts = {} -- Redis is slow to format numbers
for key, ends in pairs(keepUntil) do
  if ends > clock then
    local seconds = lifetime(ends)
    texts[seconds] = texts[seconds] or string.format('%d', seconds)
    call('SETEX', KEYS[key], texts[seconds], values[key])
  else
    call('DEL', KEYS[key])
  end
end
return table.concat(reply)
