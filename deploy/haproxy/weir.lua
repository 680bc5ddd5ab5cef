-- Asks Weir's /v1/auth about each request. See haproxy.cfg.

local token = os.getenv("WEIR_API_TOKEN") or ""
local timeout_seconds = 30 -- longer than any rule's delay

local function set_of(names)
  local set = {}
  for name in names:gmatch("%S+") do set[name] = true end
  return set
end

-- The client's headers that are replaced, or that describe its connection or body.
local withheld = set_of([[host connection content-length transfer-encoding expect upgrade
  weir-token x-forwarded-method x-forwarded-host x-forwarded-uri]])
-- Weir's headers that describe its own connection.
local unshown = set_of("connection content-length date")

local function question(txn)
  local lines = { "GET /v1/auth HTTP/1.0" }
  local function add(name, value) lines[#lines + 1] = name .. ": " .. (value or "") end
  for name, value in txn.f:req_hdrs():gmatch("([^:\r\n]+): ([^\r\n]*)") do
    if not withheld[name:lower()] then add(name, value) end
  end
  add("Weir-Token", token)
  add("X-Forwarded-Method", txn.f:method())
  add("X-Forwarded-Host", txn.f:req_fhdr("host"))
  add("X-Forwarded-Uri", txn.f:pathq() or txn.f:url())
  add("X-Forwarded-For", txn.f:src())
  return table.concat(lines, "\r\n") .. "\r\n\r\n"
end

-- Returns the status, headers and body of Weir's answer, or nil.
local function ask(address, port, text)
  local socket = core.tcp()
  socket:settimeout(timeout_seconds)
  local answer = socket:connect(address, port) and socket:send(text) and socket:receive("*a")
  socket:close()
  local status, head, body = (answer or ""):match("^HTTP/1%.%d (%d+)[^\r]*(.-)\r\n\r\n(.*)$")
  if not status then return nil end
  local headers = {}
  for name, value in head:gmatch("\n([^:]+): ([^\r]*)") do
    if not unshown[name:lower()] then headers[name] = value end
  end
  return tonumber(status), headers, body
end

core.register_action("weir", { "http-req" }, function(txn, address, port)
  local status, headers, body = ask(address, tonumber(port), question(txn))
  if not status then
    txn:Warning("Weir did not answer")
  elseif status == 200 then
    if headers["Weir-Degraded"] then txn.http:req_set_header("Weir-Degraded", headers["Weir-Degraded"]) end
    txn:set_priv(headers)
    txn:set_var("txn.weir_admitted", true)
  else
    local reply = txn:reply({ status = status, body = body })
    for name, value in pairs(headers) do reply:add_header(name, value) end
    txn:done(reply)
  end
end, 2)

core.register_action("weir_headers", { "http-res" }, function(txn)
  for name, value in pairs(txn:get_priv() or {}) do txn.http:res_set_header(name, value) end
end)
