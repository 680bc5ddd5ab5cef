-- Token and leaky buckets. A bucket is stored as the time at which it is at rest again.
--
-- A unit drains in period/count, which is seldom a whole microsecond. To stay exact, a time or a span
-- is a pair (time, rem) that means time - rem/count.

-- drainSpan returns the span in which units + parts/period drain, at a rate of count in a period.
local function drainSpan(units, parts, count, period)
  local time, over = muldiv(units, period, count)
  over = over + parts
  time = time + floor(over / count)
  over = over % count
  if over == 0 then return time, 0 end
  return time + 1, count - over
end

-- bucketLevel is the inverse of drainSpan: it returns the units and parts that drain in a span.
local function bucketLevel(time, rem, count, period)
  local units, parts = muldiv(time, count, period)
  parts = parts - rem
  return units + floor(parts / period), parts % period
end

-- refundBucket runs a Refund or a Withdraw. The bucket stays under the limit that it is stored with.
local function refundBucket(own, ends, rem, ownCount, ownPeriod, ownCapacity)
  -- minus subtracts one span from another, stopping at 0.
  local function minus(time, timeRem, less, lessRem)
    time, timeRem = time - less, timeRem - lessRem
    if timeRem < 0 then time, timeRem = time + 1, timeRem + ownCount end
    if time <= 0 then return 0, 0 end
    return time, timeRem
  end
  local function shorter(one, oneRem, other, otherRem)
    if minus(one, oneRem, other, otherRem) > 0 then return other, otherRem end
    return one, oneRem
  end

  local _, charged, chargedAt, chargeEnds, chargeRem, refundedThen, epochThen = read('<ddddddd', params, receiptAt)
  local sameRate = ownCount == count and ownPeriod == period
  local receiptValid = epoch == epochThen or epoch == epochThen + 1 and not sameRate
  if ends <= now or ends >= HORIZON or chargeEnds <= now or not receiptValid then return false, own, ends end

  -- The level that the charge made falls only by time and by refunds, so at least this much of it is left.
  local lowest, lowestRem = 0, 0
  if refunded >= refundedThen and refunded < HORIZON then
    lowest, lowestRem = minus(chargeEnds - (refunded - refundedThen), chargeRem, now, 0)
  end
  local refund, refundRem = drainSpan(charged, 0, ownCount, ownPeriod)
  if verb == WITHDRAW then
    local othersBehind = minus(ends - now, rem, lowest, lowestRem) > 0
    if othersBehind or not sameRate then return false, own, ends end
  else
    -- Even if the charge drained before all else, this much of it is left.
    local elapsed = max(now - chargedAt, 0)
    local left, leftRem = minus(refund, refundRem, elapsed, 0)
    if not sameRate then
      local drained = roundUp(muldiv(elapsed, count, period))
      left, leftRem = shorter(left, leftRem, drainSpan(max(charged - drained, 0), 0, ownCount, ownPeriod))
    elseif minus(lowest, lowestRem, left, leftRem) > 0 then
      left, leftRem = lowest, lowestRem
    end
    refund, refundRem = shorter(left, leftRem, drainSpan(min(amount, charged), 0, ownCount, ownPeriod))
    refund, refundRem = shorter(refund, refundRem, ends - now, rem)
    if refund == 0 then return false, own, ends end
    refunded = min(refunded + refund, HORIZON)
  end
  local level, levelRem = minus(ends - now, rem, refund, refundRem)
  return true, pack('<Bdddddd', BUCKET, now, now + level, levelRem, ownCount, ownPeriod, ownCapacity), now + level
end

-- convertBucket returns the end of a bucket of another limit, restated under the op's. It returns nil
-- if the bucket is above the new capacity and the old rate is faster: the excess then drains at that rate.
local function convertBucket(ends, rem, ownCount, ownPeriod)
  if ownCount == count and ownPeriod == period then return ends, rem end
  local units, parts = bucketLevel(ends - now, rem, ownCount, ownPeriod)
  local oldIsFaster = roundUp(muldiv(ownCount, period, ownPeriod)) > count
  if oldIsFaster and roundUp(units, parts) > capacity then return nil end
  if units >= MAX_USE then units, parts = MAX_USE, 0 end
  local level, levelRem = drainSpan(units, roundUp(muldiv(parts, period, ownPeriod)), count, period)
  epoch = epoch + 1
  if now + level >= HORIZON then return HORIZON, 0 end
  return now + level, levelRem
end

return function(own, ends)
  local rem, ownCount, ownPeriod, ownCapacity = 0, count, period, capacity
  if ends > now then rem, ownCount, ownPeriod, ownCapacity = read('<dddd', own, BODY_AT) end
  if verb == RENEW then return false, own, ends end
  if verb == REFUND or verb == WITHDRAW then return refundBucket(own, ends, rem, ownCount, ownPeriod, ownCapacity) end

  local otherLimit = ownCount ~= count or ownPeriod ~= period or ownCapacity ~= capacity
  if otherLimit and verb ~= SURCHARGE then
    local newEnds, newRem = convertBucket(ends, rem, ownCount, ownPeriod)
    if newEnds then
      otherLimit = false
      ends, rem = newEnds, newRem
      ownCount, ownPeriod, ownCapacity = count, period, capacity
      own = pack('<Bdddddd', BUCKET, now, ends, rem, count, period, capacity)
    end
  end

  local cost, costRem = amountSpan, amountRem
  local from = now -- when the charge starts to count
  if otherLimit then
    if not force then return verb == CHARGE_LATE, own, ends end
    cost, costRem = drainSpan(amount, 0, ownCount, ownPeriod)
  elseif not force and verb == TAKE then
    if pausedUntil > now then from = pausedUntil end
    local wait = ends - from - targetSpan + (targetRem > rem and 1 or 0) -- until the level is down to target
    if wait < 0 or ends <= from then wait = 0 end
    local delay = from - now + wait
    if leaky then
      if wait > 0 then return false, own, ends end -- its queue is full
      if ends > from then delay = ends - now end
    end
    if delay > maxWait or target < 0 then return false, own, ends end
    if most > amount then
      local used = roundUp(bucketLevel(max(ends - now, 0), rem, count, period))
      cost, costRem = drainSpan(min(most, amount + max(target - used, 0)), 0, count, period)
    end
  end
  if verb == CHARGE_LATE then -- algo's undrained explains this
    local age = min(age, now)
    if ends <= now then cost = cost - age end
    if not force then
      local level, levelRem = ends - now, rem
      if level <= age then level, levelRem = age, 0 end
      local room, roomRem = drainSpan(capacity, 0, count, period)
      room, roomRem = room - level, roomRem - levelRem
      if roomRem < 0 then room, roomRem = room + 1, roomRem + count end
      if room < cost or room == cost and roomRem > costRem then cost, costRem = room, roomRem end
    end
  end
  if cost <= 0 then return true, own, ends end

  local newEnds, newRem = ends + cost, rem + costRem
  if ends <= from then newEnds, newRem = from + cost, costRem end
  if newRem >= ownCount then newEnds, newRem = newEnds - 1, newRem - ownCount end
  if newEnds >= HORIZON then newEnds, newRem = HORIZON, 0 end
  return true, own, ends, pack('<Bdddddd', BUCKET, now, newEnds, newRem, ownCount, ownPeriod, ownCapacity), newEnds
end
