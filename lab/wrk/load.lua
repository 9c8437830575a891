-- Load for Stockade, or for a baseline with the same routes:
--
--   KEY=... wrk -t1 -c256 -d10s -s lab/wrk/load.lua http://127.0.0.1:8080 -- WORK NAME [COUNT]
--
-- WORK is one of `works` below. NAME is the SKU, item, counter or product.
-- With COUNT, requests are spread over NAME-1 to NAME-COUNT. Sales carry random idempotency keys.

local random, format = math.random, string.format
local secret_key = os.getenv("KEY")
local name, count, head

local function subject()
  return count and name .. "-" .. random(count) or name
end

local function random_key()
  local most = 0x7fffffff
  return format("%08x%08x%08x%08x", random(most), random(most), random(most), random(most))
end

local function call(method, path, body, key, credential)
  key = key and "Idempotency-Key: " .. key .. "\r\n" or ""
  body = body or ""
  return format("%s %s%s%s\r\n%sContent-Length: %d\r\n\r\n%s",
    method, path, head, credential or secret_key, key, #body, body)
end

local works = {}

function works.deduct()
  return call("POST", "/v1/stock/" .. subject() .. "/deductions", '{"quantity":1}', random_key())
end

function works.hold(token)
  local cart = '{"lines":[{"sku":"' .. subject() .. '","quantity":1}]}'
  return call("POST", "/v1/reservations", cart, random_key(), token)
end

-- Holds by shoppers, in turn. TOKENS names a file with a token on each line.
local tokens
function works.shopper()
  local token = tokens and tokens:read()
  if token then return works.hold(token) end
  tokens = assert(io.open(os.getenv("TOKENS")))
  return works.shopper()
end

-- Holds, and confirms each hold that it has been told of.
local unconfirmed = {}
function works.checkout()
  local id = table.remove(unconfirmed)
  return id and call("POST", "/v1/reservations/" .. id .. "/confirm") or works.hold()
end

function works.level()
  return call("GET", "/v1/stock/" .. subject())
end

function works.increment()
  return call("POST", "/v1/counters/" .. subject() .. "/increments")
end

function works.count()
  return call("GET", "/v1/counters/" .. subject())
end

-- Each by a new user.
function works.like()
  return call("PUT", "/v1/likes/" .. subject() .. "/users/" .. random_key())
end

-- Zipf: product k is read about 1/k as often as the first.
local function product_path()
  return "/v1/products/" .. name .. "-" .. math.floor((count + 1) ^ random())
end

function works.product()
  return call("GET", product_path())
end

-- One request in a hundred is a write, to any product alike.
local description = string.rep("x", 880)
function works.product_mix()
  if random(100) > 1 then return works.product() end
  local product = '{"name":"%s","description":"%s","price_minor":0,"currency":"XXX"}'
  return call("PUT", "/v1/products/" .. subject(), format(product, random_key(), description))
end

-- A shop's mix. NAME-1 to NAME-COUNT are SKUs, products and items alike.
function works.shop()
  local roll = random(100)
  if roll <= 60 then return works.product() end
  if roll <= 70 then return call("GET", product_path() .. "/page") end
  if roll <= 80 then return works.level() end
  if roll <= 90 then return works.increment() end
  if roll <= 95 then return works.like() end
  return works.hold()
end

function init(args)
  local seed = assert(io.open("/dev/urandom", "rb")):read(6)
  math.randomseed(tonumber((seed:gsub(".", function(c) return format("%02x", c:byte()) end)), 16))
  name, count = args[2], tonumber(args[3])
  head = format(" HTTP/1.1\r\nHost: %s\r\nAuthorization: Bearer ", wrk.host)
  request = assert(works[args[1]], "unknown work")
  if args[1] == "checkout" then
    response = function(status, _, body)
      if status == 201 then unconfirmed[#unconfirmed + 1] = body:match('"id":"(%x+)"') end
    end
  end
end

function done(summary, latency)
  local errors = summary.errors
  print(format(
    '{"wins":%d,"refusals":%d,"failures":%d,"seconds":%f,"p50_ms":%f,"p99_ms":%f}',
    summary.requests - errors.status, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    summary.duration / 1e6, latency:percentile(50) / 1e3, latency:percentile(99) / 1e3))
end
