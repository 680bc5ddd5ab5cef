-- The op being run, and arithmetic that the algorithms share.

local TAKE, REFUND, SURCHARGE, WITHDRAW, RENEW, PAUSE, RESET, CHARGE_LATE = 0, 1, 2, 3, 4, 5, 6, 7 -- verbs
local LEDGER, MARKS, SUMMARY = 76, 77, 78 -- the tags 'L', 'M' and 'N'
local MAX_USE = 4e15 -- counts stop here
local min, max = math.min, math.max

-- The op's parameters. Those without a comment are fields of store.Op.
local verb, dry, force, advisory, amount, most, maxWait, pause
local shape -- the tag of the section that it works on: BUCKET, WINDOW or LEDGER
local count, period, capacity -- its limit
local target -- the most that may be in use already, for amount to fit
local leaky -- for a bucket: whether it is a leaky one
local amountSpan, amountRem, targetSpan, targetRem -- for a bucket: the spans in which those drain
local grid -- for a window: 0 if it is fixed, -1 if it slides, or else a number that names its calendar
local calendarStart, calendarEnd -- for a calendar: its present window
local slotID -- for a ledger: the slot to take, or 0 for a log
local ledgerKey -- for a ledger: the key of its entries
local age -- 0 unless it is a late charge
local receiptAt -- where in params its receipt is

-- The op's time: the clock, or its key's last write if that is later.
local now
-- Its key's marks, which algo.Marks describes.
local pausedUntil, refunded, epoch

local function readParams(at)
  verb, shape, dry, force, advisory, leaky, count, period, capacity, amount, most, target, maxWait, pause, at =
    read('<xBBBBBBdddddddd', params, at)
  dry, force, advisory, leaky = dry == 1, force == 1, advisory == 1, leaky == 1
  if shape == BUCKET then
    amountSpan, amountRem, targetSpan, targetRem = read('<dddd', params, at)
  elseif shape == WINDOW then
    grid, calendarStart, calendarEnd = read('<ddd', params, at)
  else
    slotID = read('<d', params, at)
  end
  receiptAt = at + 32
  age = verb == CHARGE_LATE and read('<d', params, receiptAt) or 0
end

-- muldiv returns the exact quotient and remainder of x * y / z, for y and z below 2^45.
local function muldiv(x, y, z)
  local product = x * y
  if product < 2 ^ 53 then return floor(product / z), product % z end
  local quotient, remainder = 0, 0
  for shift = 42, 0, -7 do -- long multiplication by the digits of y in base 128
    local digit = floor(y / 2 ^ shift) % 128
    remainder = remainder * 128 + x % z * digit
    quotient = quotient * 128 + floor(remainder / z)
    remainder = remainder % z
  end
  return quotient + floor(x / z) * y, remainder
end

-- roundUp rounds a quotient up, given its remainder.
local function roundUp(quotient, remainder)
  return remainder > 0 and quotient + 1 or quotient
end

-- grant sets granted to how much a window or ledger with this much in use gives the op, or nil if it refuses.
local granted
local function grant(used)
  if force or verb == CHARGE_LATE then
    granted = amount
  elseif used > target or pausedUntil > now then
    granted = nil
  elseif most > amount then
    granted = min(most, amount + target - used)
  else
    granted = amount
  end
end
