-- The fast path: a Take with no options from a token bucket or a window, for all the repeats of an op at once.
-- The key must be new, or hold nothing but that limit's section.
--
-- Each function returns nil if the key needs step.lua. Otherwise it returns how many of the repeats fit and, if any
-- do: the section's new start, from its time of writing on; its end; and the whole value, unless it is enough to
-- overwrite that start. That is so while the key's expiry can stay.

-- readTake returns the function for the op whose parameters start at the given place, or false if it has none.
local function readTake(at)
  local path = params:byte(at)
  if path ~= FAST_TAKE and path ~= FAST_TAKE + MERGE_REPEATS then return false end
  local shape, count, period, capacity, amount, _, target, _, _, rest = read('<xxBxxxxdddddddd', params, at)

  if shape == BUCKET then
    local cost, costRem, room, roomRem = read('<dddd', params, rest) -- bucket.lua explains spans
    local packedLimit = params:sub(at + 7, at + 30)
    return function(value, repeats, needsWhole)
      local now, ends, rem, sameLimit = clock, 0, 0, false
      if value then
        if #value ~= 49 then return nil end
        local tag, written, oldCount, oldPeriod, oldCapacity
        tag, written, ends, rem, oldCount, oldPeriod, oldCapacity = read('<Bdddddd', value)
        sameLimit = oldCount == count and oldPeriod == period and oldCapacity == capacity
        if tag ~= BUCKET or not sameLimit and ends > clock then return nil end
        if written > now then now = written end
      end
      local oldEnds, admitted = ends, 0
      if ends <= now then ends, rem = now, 0 end
      while admitted < repeats and ends - now + (roomRem > rem and 1 or 0) <= room do
        admitted = admitted + 1
        ends, rem = ends + cost, rem + costRem
        if rem >= count then ends, rem = ends - 1, rem - count end
      end
      if admitted == 0 then return 0 end
      if ends >= HORIZON then ends, rem = HORIZON, 0 end
      local start = pack('<ddd', now, ends, rem)
      if sameLimit and sameTick(oldEnds, ends) and not needsWhole then return admitted, start, ends end
      return admitted, start, ends, 'B' .. start .. packedLimit
    end
  end

  local grid, calendarStart, calendarEnd = read('<ddd', params, rest) -- as in op.lua
  return function(value, repeats, needsWhole)
    local now, ends, total, previous, begins = clock, 0, 0, 0, 0
    if value then
      if #value ~= 65 then return nil end
      local tag, written, _, oldPeriod, oldGrid
      tag, written, ends, _, total, previous, begins, oldPeriod, oldGrid = read('<Bdddddddd', value)
      if tag ~= WINDOW or oldPeriod ~= period or oldGrid ~= grid or written > clock then return nil end
    end
    if ends <= now then
      needsWhole, total, previous = true, 0, 0
      begins = grid > 0 and calendarStart or now - now % period
      ends = grid > 0 and calendarEnd or begins + (grid < 0 and 2 * period or period)
    elseif grid < 0 and ends - period <= now then -- a sliding window's next one has begun
      needsWhole, total, previous, begins, ends = true, 0, total, begins + period, ends + period
    end
    local used = total
    if previous > 0 and grid < 0 then
      local fading = previous * (ends - period - now)
      if fading >= 2 ^ 53 then return nil end
      used = used + floor(fading / period) + (fading % period > 0 and 1 or 0)
    end
    if used > target then return 0 end
    local admitted = repeats
    if used + (repeats - 1) * amount > target then admitted = 1 + floor((target - used) / amount) end
    total = total + admitted * amount
    if not needsWhole then return admitted, pack('<dddd', now, ends, now, total), ends end
    return admitted, nil, ends, pack('<Bdddddddd', WINDOW, now, ends, now, total, previous, begins, period, grid)
  end
end
