-- wrk's requests. Arguments: a file with one JSON object of features a line, a prefix that makes
-- this run's users new, and the visits in a request.
local tails, prefix, size, head = {}
local user = 10000000

function init(args)
  for line in io.lines(args[1]) do tails[#tails + 1] = '","features":' .. line .. '}' end
  prefix, size = '{"user_id":"' .. args[2], tonumber(args[3])
  head = wrk.format('POST', nil, wrk.headers):sub(1, -3) .. 'Content-Length: '
end

local function visit()
  user = user + 1
  return prefix .. user .. tails[user % #tails + 1]
end

function request()
  local body = visit()
  if size > 1 then
    local visits = {body}
    for i = 2, size do visits[i] = visit() end
    body = '{"visits":[' .. table.concat(visits, ',') .. ']}'
  end
  return head .. #body .. '\r\n\r\n' .. body
end

function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
