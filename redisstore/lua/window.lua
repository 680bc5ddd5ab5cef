-- Fixed, sliding and calendar windows. A sliding window's count fades through the next window,
-- so its section ends one period later than a fixed one's.

local SLIDING = -1 -- as a grid

-- windowAt returns the start of the op's window that holds a time, and when its count stops mattering.
-- Of a calendar only the present window is known; an earlier one is said to have ended at 0.
local function windowAt(time)
  if grid > 0 then return calendarStart, time >= calendarStart and calendarEnd or 0 end
  local start = time - time % period
  return start, start + (grid == SLIDING and 2 * period or period)
end

-- windowUsed returns the units in use, rounded up.
local function windowUsed(ends, total, previous, period, grid)
  local left = ends - now
  if left <= 0 then return 0 end
  if grid ~= SLIDING then return total end
  if left > period then return total + roundUp(muldiv(previous, left - period, period)) end
  return roundUp(muldiv(total, left, period))
end

-- carryOver returns the count with which the op's window starts after a change of limit, and the time of its
-- last charge. That is the largest count of the other windows that are no longer and were last charged within it.
local function carryOver()
  -- Two windows of one period that are used in turn would hand a growing count back and forth.
  -- An odd epoch says that this pair has had its hand-over.
  local handedOver = epoch % 2 == 1 and #otherWindows == 1
  local samePeriod = false
  local best, bestLast = 0, 0
  for _, section in ipairs(otherWindows) do
    local _, ends, last, total, previous, _, itsPeriod, itsGrid = read('<xdddddddd', section)
    if itsPeriod < period or itsPeriod == period and not handedOver then
      samePeriod = samePeriod or itsPeriod == period
      total = min(max(total, windowUsed(ends, total, previous, itsPeriod, itsGrid)), MAX_USE)
      local _, countsUntil = windowAt(last)
      if countsUntil > now and (total > best or total == best and last > bestLast) then best, bestLast = total, last end
    end
  end
  if best > 0 and samePeriod and epoch % 2 == 0 then epoch = epoch + 1 end
  return best, bestLast
end

return function(own, ends)
  local last, total, previous, start
  if ends > now then last, total, previous, start = read('<dddd', own, BODY_AT) end
  if verb == WITHDRAW or verb == RENEW then return false, own, ends end

  if verb == REFUND then
    local _, charged, chargedAt, chargeEnds, _, _, epochThen = read('<ddddddd', params, receiptAt)
    local receiptValid = epoch == epochThen or epoch == epochThen + 1
    if ends <= now or ends >= HORIZON or chargeEnds <= now or not receiptValid then return false, own, ends end
    -- A count that has reached MAX_USE has lost some of its debt, so nothing comes off it.
    local refund = min(amount, charged)
    if chargedAt >= start and total < MAX_USE then
      total = max(total - refund, 0)
    elseif chargedAt < start and grid == SLIDING and chargedAt >= start - period and previous < MAX_USE then
      previous = max(previous - refund, 0)
    else
      return false, own, ends
    end
    return true, pack('<Bdddddddd', WINDOW, now, ends, last, total, previous, start, period, grid), ends
  end

  if verb ~= SURCHARGE and otherWindows and ends <= now then
    total, last = carryOver()
    if total > 0 then
      previous = 0
      start, ends = windowAt(last)
      own = pack('<Bdddddddd', WINDOW, now, ends, last, total, previous, start, period, grid)
    end
  end
  grant(windowUsed(ends, total, previous, period, grid))
  if not granted then return false, own, ends end
  if granted == 0 then return true, own, ends end
  local inPrevious = false
  if age > 0 then
    local itsStart, countsUntil = windowAt(max(now - age, 0))
    if countsUntil <= now then return true, own, ends end
    inPrevious = grid == SLIDING and itsStart + period <= now
  end

  local newEnds = ends
  if ends <= now then
    total, previous = 0, 0
    start, newEnds = windowAt(now)
  elseif grid == SLIDING and ends - period <= now then -- the next window has begun
    total, previous = 0, total
    start, newEnds = start + period, ends + period
  end
  if inPrevious then
    previous = min(previous + granted, MAX_USE)
  else
    total = total + granted
    if total > MAX_USE then total = MAX_USE end
  end
  return true, own, ends, pack('<Bdddddddd', WINDOW, now, newEnds, now, total, previous, start, period, grid), newEnds
end
