-- Sliding logs and concurrency slots. Their entries are a sorted set in a second key, scored by expiry.
-- A member is two doubles: a slot's id, or minus the expiry for a log's entry; and an amount.

local AMOUNT_AT = 9 -- in a member
local MAX_ROUNDS = 8 -- how often withinPeriod looks further ahead

-- addEntry adds an entry to a ledger that then ends at ends. With clear, it is the only one.
-- With merge, it takes in a log's entry that has the same expiry.
local function addEntry(key, id, units, expires, ends, clear, merge)
  if clear then call('DEL', key) end
  if merge then
    for _, member in ipairs(call('ZRANGEBYSCORE', key, digits(expires), digits(expires))) do
      local itsID, itsUnits = read('<dd', member)
      if itsID < 0 then
        call('ZREM', key, member)
        units = units + itsUnits
      end
    end
  end
  call('ZADD', key, digits(expires), pack('<dd', id > 0 and id or -expires, units))
  call('EXPIRE', key, ttl(ends))
end

-- expiryAt returns the expiry of the first entry (rank '0') or the last ('-1'), or 0 if there is none.
local function expiryAt(rank)
  return tonumber(call('ZRANGE', ledgerKey, rank, rank, 'WITHSCORES')[2]) or 0
end

-- ledgerFitsAt returns when at most target units are in use. It walks the entries from the nearer end.
local function ledgerFitsAt(total, firstExpiry)
  local excess = total - target
  if excess == 1 then return firstExpiry end
  local command, toSkip = 'ZRANGE', excess - 1
  if excess > target then command, toSkip = 'ZREVRANGE', target end
  local rank, pageSize = 0, 8
  repeat
    local page = call(command, ledgerKey, rank, rank + pageSize - 1, 'WITHSCORES')
    for i = 1, #page, 2 do
      toSkip = toSkip - read('<d', page[i], AMOUNT_AT)
      if toSkip < 0 then return tonumber(page[i + 1]) end
    end
    rank = rank + pageSize
    pageSize = pageSize * 4
  until #page == 0
  return firstExpiry -- Redis has evicted the entries
end

-- withinPeriod is for a ledger with entries that were made under a longer period. Those count only once they
-- are within the op's period of expiring. It returns the units that count now, and when at most target do
-- (or the first expiry, if that is so already).
local function withinPeriod(firstExpiry)
  local units, expiries = {}, {} -- of the entries read so far
  local expired, counted = 0, 0 -- at fitsAt: how many of those have expired, and the units of the rest
  local fitsAt, readUpTo = now, now
  local used
  for _ = 1, MAX_ROUNDS do
    local page = call('ZRANGEBYSCORE', ledgerKey, readUpTo + 1, fitsAt + period, 'WITHSCORES')
    readUpTo = fitsAt + period
    for i = 1, #page, 2 do
      units[#units + 1] = read('<d', page[i], AMOUNT_AT)
      expiries[#units] = tonumber(page[i + 1])
      counted = counted + units[#units]
    end
    used = used or counted
    if counted <= target or target < 0 then break end
    while counted > target do
      expired = expired + 1
      counted = counted - units[expired]
      fitsAt = expiries[expired]
    end
  end
  return used, expired > 0 and fitsAt or min(firstExpiry, now + period)
end

-- adjustLedger runs a Refund or a Renew on a ledger that has entries.
local function adjustLedger(own, ends, total)
  local id, charged, _, chargeEnds, _, _, epochThen = read('<ddddddd', params, receiptAt)
  if id > 0 and verb == REFUND then
    if call('ZREM', ledgerKey, pack('<dd', id, charged)) == 0 then return false, own, ends end
    total = total - charged
  elseif id > 0 then
    if not call('ZSCORE', ledgerKey, pack('<dd', id, charged)) then return false, own, ends end
    local expires = max(now + period, chargeEnds)
    addEntry(ledgerKey, id, charged, expires, max(ends, expires))
  else
    if verb == RENEW or chargeEnds <= now or epoch ~= epochThen then return false, own, ends end
    local refund = 0
    for _, member in ipairs(call('ZRANGEBYSCORE', ledgerKey, chargeEnds, chargeEnds)) do
      local itsID, itsUnits = read('<dd', member)
      if itsID < 0 then
        refund = min(amount, charged, itsUnits)
        call('ZREM', ledgerKey, member)
        if refund < itsUnits then addEntry(ledgerKey, 0, itsUnits - refund, chargeEnds, ends) end
      end
    end
    if refund == 0 then return false, own, ends end
    total = total - refund
  end
  if total == 0 then return true, pack('<Bdddd', LEDGER, now, 0, 0, 0), 0 end
  ends = expiryAt('-1')
  return true, pack('<Bdddd', LEDGER, now, ends, total, expiryAt('0')), ends
end

return function(own, ends)
  local total, firstExpiry
  if ends > now then total, firstExpiry = read('<dd', own, BODY_AT) end
  if ends > now and firstExpiry <= now then -- drop the entries that have expired
    for _, member in ipairs(call('ZRANGEBYSCORE', ledgerKey, '-inf', digits(now))) do
      total = total - read('<d', member, AMOUNT_AT)
    end
    call('ZREMRANGEBYSCORE', ledgerKey, '-inf', digits(now))
    firstExpiry = expiryAt('0')
    if firstExpiry == 0 then ends = 0 end
    own = pack('<Bdddd', LEDGER, now, ends, total, firstExpiry)
  end
  local empty = ends <= now
  if verb ~= TAKE and verb ~= SURCHARGE and verb ~= CHARGE_LATE then
    if empty or verb == WITHDRAW then return false, own, ends end
    return adjustLedger(own, ends, total)
  end

  local expires = now + period
  if empty then total, firstExpiry = 0, expires end
  local used, fitsAt = total, firstExpiry
  if ends > expires then
    used, fitsAt = withinPeriod(firstExpiry)
  elseif total > target and target >= 0 and not force and verb == TAKE then
    fitsAt = ledgerFitsAt(total, firstExpiry)
  end
  local summary = pack('<Bddd', SUMMARY, used, fitsAt, ends)
  grant(used)
  if not granted or granted == 0 then return granted == 0, own, ends, nil, nil, summary end

  if age > 0 then
    expires = max(now - age, 0) + period
    if expires <= now then return true, own, ends, nil, nil, summary end
  end

  local units = min(granted, MAX_USE - total)
  local newEnds = max(ends, expires)
  local merge = slotID == 0 and expires <= ends
  if verb ~= TAKE or decides and not dry then -- only a Take is undone if its decision is refused
    addEntry(ledgerKey, slotID, units, expires, newEnds, empty, merge)
  elseif not dry then
    pendingEntries = pendingEntries or {}
    pendingEntries[#pendingEntries + 1] = { addEntry, ledgerKey, slotID, units, expires, newEnds, empty, merge }
  end
  local charged = pack('<Bdddd', LEDGER, now, newEnds, total + units, min(firstExpiry, expires))
  return true, own, ends, charged, newEnds, summary
end
