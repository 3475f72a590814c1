-- For wrk: posts a folder's files in turn, and keeps some replies for checking.
-- Arguments: FOLDER FILES RATE_OF_EACH_THREAD KEEP_EVERY REPLIES_PREFIX. A rate of 0 has no limit.
local ffi = require("ffi")
ffi.cdef("typedef struct { long s, ns; } instant; int clock_gettime(int, instant*);")
local instant = ffi.new("instant")
local threads, requests, turn, answered = {}, {}, 0, 0

local function now()
  ffi.C.clock_gettime(1, instant)
  return tonumber(instant.s) + tonumber(instant.ns) / 1e9
end

function setup(thread)
  table.insert(threads, thread)
  thread:set("number", #threads)
end

function init(arguments)
  for index = 0, tonumber(arguments[2]) - 1 do
    local file = assert(io.open(arguments[1] .. "/" .. index .. ".jpg", "rb"))
    local headers = { ["Content-Type"] = "image/jpeg", ["X-Request-ID"] = tostring(index) }
    table.insert(requests, wrk.format("POST", nil, headers, file:read("*a")))
    file:close()
  end
  turn, keep_every, late = number * 17, tonumber(arguments[4]), 0
  replies = assert(io.open(arguments[5] .. number, "w"))
  replies:setvbuf("line")
  local rate, due = tonumber(arguments[3]), nil
  if rate > 0 then
    -- Send times follow the clock, not the replies. One that finds no free connection is late.
    function delay()
      due = (due or now()) + 1 / rate
      local wait = due - now()
      if wait < -0.005 then late = late + 1 end
      return math.max(wait * 1000, 0)
    end
  end
end

function request()
  turn = turn + 1
  return requests[turn % #requests + 1]
end

function response(status, headers, body)
  answered = answered + 1
  if status == 200 and answered % keep_every == 0 then
    replies:write(headers["x-request-id"], " ", body, "\n")
  end
end

function done(summary, latency)
  local errors, late = summary.errors, 0
  for _, thread in ipairs(threads) do late = late + thread:get("late") end
  io.write(string.format(
    '{"seconds": %f, "replies": %d, "refused": %d, "lost": %d, "late": %d, "p50_ms": %f, "p99_ms": %f}\n',
    summary.duration / 1e6, summary.requests, errors.status,
    errors.connect + errors.read + errors.write + errors.timeout, late,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000))
end
