-- Sends the keys k0 to k(n-1) in turn, and prints the figures as JSON.

local requests, turn = {}, 0

function init(args)
  for i = 1, tonumber(args[1]) do
    requests[i] = wrk.format(nil, nil, { ["X-Key"] = "k" .. (i - 1) })
  end
end

function request()
  turn = turn % #requests + 1
  return requests[turn]
end

function done(summary, latency)
  local errors = summary.errors
  io.write(string.format('\n{"perSecond":%f,"p50Ms":%f,"p99Ms":%f,"failures":%d}\n',
    summary.requests / summary.duration * 1e6,
    latency:percentile(50) / 1000, latency:percentile(99) / 1000,
    errors.connect + errors.read + errors.write + errors.timeout))
end
