-- Runs one op, and commits or rolls back its decision.

--include op.lua
--include state.lua

local refused = false -- whether a Take has refused the present decision
local undo, undoLength = {}, 0 -- for each of its charges: the key, and the value and keepUntil before
local decides -- whether this op settles the decision: it is the last, and no earlier op has refused
local pendingEntries -- the ledger entries to add if it is admitted, each a function and its arguments; or nil

-- Each of these files returns the step for one shape. A step takes the op's own section (or false) and its end.
-- It returns:
--   whether the op is OK;
--   the section to store if the op is not charged, and its end;
--   the section to store if it is charged, and its end, or nil if there is nothing to charge;
--   for a ledger, a summary of its entries, from which Go works out the result.
local function makeShapeStep()
  if shape == BUCKET then
    --include bucket.lua
  elseif shape == WINDOW then
    --include window.lua
  else
    --include ledger.lua
  end
end

local shapeSteps = {}
local shapeStep, lastParamsAt

-- The op's decision has opsAfter more ops. If merged is a number, the op stands for that many takes of one unit.
-- It returns the three parts of the op's answer.
return function(key, ledger, paramsAt, opsAfter, merged)
  if paramsAt ~= lastParamsAt then
    readParams(paramsAt)
    lastParamsAt = paramsAt
    shapeStep = shapeSteps[shape] or makeShapeStep()
    shapeSteps[shape] = shapeStep
  end
  if merged then
    most = merged
    lastParamsAt = nil -- so that the next op reads its own most
  end
  ledgerKey, decides = KEYS[valueCount + ledger], opsAfter == 0 and not refused
  local found = values[key] or ''
  local own, ownEnds = parseState(found)
  if own == nil then
    found = ''
    own, ownEnds = parseState(found)
  end

  local ok, uncharged, unchargedEnds, charged, chargedEnds, summary = true, own, ownEnds
  if verb == RESET then
    call('DEL', ledgerKey)
    uncharged, unchargedEnds = false, 0
    marksEnd = max(marksEnd, othersEnd)
    others, othersEnd = '', 0
    pausedUntil, refunded, epoch = 0, 0, epoch + 2
  elseif verb ~= PAUSE then
    ok, uncharged, unchargedEnds, charged, chargedEnds, summary = shapeStep(own, ownEnds)
  end
  local pauses = verb == PAUSE or not ok and pause > 0 and pausedUntil <= now and not dry
  if pauses then pausedUntil = max(pausedUntil, min(now + pause, HORIZON)) end

  -- A dry op stores nothing, except that a ledger's section must follow the entries that were dropped.
  local changed = uncharged ~= own or pauses or verb == RESET
  if changed and (not dry or shape == LEDGER) then
    values[key], keepUntil[key] = formatState(uncharged, unchargedEnds)
  end
  if charged and not dry then
    if verb == TAKE and not decides then
      undo[undoLength + 1], undo[undoLength + 2], undo[undoLength + 3] = key, values[key], keepUntil[key] or false
      undoLength = undoLength + 3
    end
    values[key], keepUntil[key] = formatState(charged, chargedEnds)
  end
  if not ok and verb == TAKE and not advisory then refused = true end

  if opsAfter == 0 then
    if refused then
      for i = 1, undoLength, 3 do
        values[undo[i]], keepUntil[undo[i]] = undo[i + 1], undo[i + 2] or nil
      end
    elseif pendingEntries then
      for _, entry in ipairs(pendingEntries) do entry[1](unpack(entry, 2)) end
    end
    refused, undoLength, pendingEntries = false, 0, nil
  end

  local outcome = ok and '\1' or '\0'
  if merged then outcome = string.char(128 + (granted or 0)) end
  return (verb == TAKE or verb == CHARGE_LATE) and found or '', summary or '', outcome
end
