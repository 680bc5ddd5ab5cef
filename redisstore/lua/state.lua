-- A stored value is a run of sections. Each is a tag and then doubles: the time of its last write,
-- the time at which it ends, and a body.
--
--   BUCKET  the remainder of its end; and the count, period and capacity of its limit
--   WINDOW  the time of the last charge, this window's count, the previous window's, and this window's start;
--           and the period and grid of its limit
--   LEDGER  the total of its entries, and their first expiry
--   MARKS   pausedUntil, refunded and epoch
--
-- An op works on one section, its own. A key has others only if its limit has changed.

local SIZES = { [BUCKET] = 49, [WINDOW] = 65, [LEDGER] = 33, [MARKS] = 41 }
local BODY_AT, WINDOW_LIMIT_AT = 18, 50

local others, othersEnd -- the key's other live sections, joined, and when the last of them ends
local otherWindows -- for an op on a window, a list of those that are windows, or nil
local marksEnd

-- parseState loads a value. It returns the op's own section, or false, and when that ends.
-- It returns nil for a value that this script did not write.
local function parseState(value)
  now, pausedUntil, refunded, epoch, marksEnd = clock, 0, 0, 0, 0
  others, othersEnd, otherWindows = '', 0, nil
  local own, ownEnds = false, 0
  local at, length = 1, #value
  while at <= length do
    if length - at < 16 then return nil end
    local tag, written, ends = read('<Bdd', value, at)
    local size = SIZES[tag]
    if not size or at + size - 1 > length then return nil end
    local section = size == length and value or value:sub(at, at + size - 1)
    at = at + size
    if written > now then now = written end

    local isOwn = tag == shape
    if isOwn and tag == WINDOW then
      local itsPeriod, itsGrid = read('<dd', section, WINDOW_LIMIT_AT)
      isOwn = itsPeriod == period and itsGrid == grid
    end
    if isOwn then
      own, ownEnds = section, ends
    elseif tag == MARKS then
      marksEnd = ends
      pausedUntil, refunded, epoch = read('<ddd', section, BODY_AT)
    elseif ends > now then
      others = others .. section
      othersEnd = max(othersEnd, ends)
      if tag == shape then
        otherWindows = otherWindows or {}
        otherWindows[#otherWindows + 1] = section
      end
    end
  end
  if marksEnd <= now then pausedUntil, refunded, epoch, marksEnd = 0, 0, 0, 0 end
  if ownEnds > marksEnd then marksEnd = ownEnds end
  return own, ownEnds
end

-- formatState returns the value to store with this as the op's own section, and when it ends.
local function formatState(own, ends)
  local hasMarks = pausedUntil + refunded + epoch > 0
  if others == '' and not hasMarks then return own or '', ends end
  -- The op's own section follows the others, because an older node that knows of one window reads the last.
  local value = others .. (own or '')
  -- Marks last as long as any receipt may: to the end of every section, before this op or after it.
  local lasts = max(marksEnd, pausedUntil, ends, othersEnd)
  if hasMarks and lasts > now then
    return value .. pack('<Bddddd', MARKS, now, lasts, pausedUntil, refunded, epoch), lasts
  end
  return value, max(ends, othersEnd)
end
