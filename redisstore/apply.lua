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
local WRITTEN = true -- in place of a value that has changed in Redis

-- A key expires just after the end of the tick in which its state ends,
-- so that most writes to a busy key can leave its expiry alone.
local TICK = 2e6
local function lifetime(ends)
  return floor((ends - ends % TICK + TICK - clock) / 1e6) + spare
end

-- Lua makes each function anew on every call, which costs more than a plain op does.
local step
local function makeStep()
  --[[step.lua]]
end

local form, plain, count, period, capacity, limit, cost, costRem, room, roomRem = 0
local replies = 1
for at = first, #ops, 12 do
  local key, ledger, nextForm, following, times = read('<HHI4HH', ops, at)
  if nextForm ~= form then
    form, plain = nextForm, forms:byte(nextForm) == PLAIN
    if plain then
      count, period, capacity = read('<ddd', forms, form + 7)
      cost, costRem, room, roomRem = read('<dddd', forms, form + 71)
      limit = forms:sub(form + 7, form + 30)
    end
  end
  local value = values[key]
  if value == WRITTEN then
    value = call('GET', KEYS[key])
    values[key] = value
  end

  -- A plain op is a lone take from a token bucket. If the key has nothing but a bucket of that limit,
  -- all the repeats of the op are one step. Lua hashes each byte of each string that it makes,
  -- so this makes one short string, and it calls no function that it can do without.
  local native, tag, written, ends, rem, every, per, burst = plain, 0, 0, 0
  if plain and value then
    if #value == 49 then tag, written, ends, rem, every, per, burst = read('<Bdddddd', value) end
    native = tag == BUCKET and (ends <= clock or every == count and per == period and burst == capacity)
  end
  if native then
    local now, admitted, ended = written > clock and written or clock, 0, ends
    if ends <= now then ends, rem = now, 0 end
    while admitted < times and ends - now + (roomRem > rem and 1 or 0) <= room do
      admitted, ends, rem = admitted + 1, ends + cost, rem + costRem
      if rem >= count then ends, rem = ends - 1, rem - count end
    end
    local charged
    if admitted > 0 then
      if ends >= HORIZON then ends, rem = HORIZON, 0 end
      charged = pack('<ddd', now, ends, rem)
      if ends - ended < TICK - ended % TICK and not keepUntil[key] and every == count and per == period and burst == capacity then
        call('SETRANGE', KEYS[key], '1', charged)
        values[key] = WRITTEN
      else
        values[key], keepUntil[key] = 'B' .. charged .. limit, ends
      end
    end
    replies = replies + 2
    if admitted == times then
      reply[replies - 1], reply[replies] = 'C', charged
    else
      reply[replies - 1], reply[replies] = value or '', string.char(128 + admitted)
    end
  else
    step = step or makeStep()
    local joined = times > 1 and forms:byte(form) == JOINABLE and times
    for _ = 1, joined and 1 or times do
      replies = replies + 1
      reply[replies] = step(key, ledger, form, following, joined)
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
