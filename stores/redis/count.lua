-- Decides any number of rate-limit hits. It restates driver.Windows.Apply on
-- the stored form, in microseconds, and storetest holds it to that original.
--
-- ARGV[1] describes runs of hits: size(2) op(1) rules(1) cost(8), then
-- limit(8) milliseconds(8) for each rule.
-- The answer to each hit is rule(1, from 1; 0 if unreadable) remaining(8) at(8)
-- reset(8) retry(8).
local TAKE, RESET, RESOLUTION = 0, 2, 128
local HEAD, ENTRY, CELL, VERDICT = '>I5I5H', '>I7I5', 12, '>BI8I8I8I8'
local pack, read, sub = struct.pack, struct.unpack, string.sub

local time = redis.call('TIME')
local clock = time[1] * 1000000 + time[2]

-- The run's op, cost and rules.
local op, rules, cost
local limits, spans = {}, {}

-- One key's windows, by their length in microseconds. Tables are reused, since
-- making them costs more than all the arithmetic.
local data, now, windows
local order, totals, firsts, lasts, newest, newestCount, loaded = {}, {}, {}, {}, {}, {}, {}

local function load(hit)
  windows, now = 0, clock
  local at, size = 2, #data
  if size > 0 and (size % CELL ~= 1 or string.byte(data) ~= 1) then return false end
  while at < size do
    local millis, total, entries = read(HEAD, data, at)
    local span, last = millis * 1000, at + entries * CELL
    if entries == 0 or last > size then return false end
    windows = windows + 1
    order[windows], loaded[span], totals[span], firsts[span], lasts[span] = span, hit, total, at + CELL, last
    newest[span], newestCount[span] = read(ENTRY, data, last)
    if newest[span] > now then now = newest[span] end
    at = last + CELL
  end
  return true
end

-- Drops what has left the window, and returns the time of the oldest entry left.
local function trim(span)
  if newest[span] + span <= now then
    totals[span] = 0
    return
  end
  while true do
    local at, count = read(ENTRY, data, firsts[span])
    if at + span > now then return at end
    totals[span], firsts[span] = totals[span] - count, firsts[span] + CELL
  end
end

local function fallsTo(span, target)
  local total = totals[span]
  for position = firsts[span], lasts[span], CELL do
    local at, count = read(ENTRY, data, position)
    total = total - count
    if total <= target or position == lasts[span] then return at + span end
  end
end

local oldest = {}

-- Returns the window's stored form with the hit added.
local function admit(span, limit)
  local count, entries = cost, ''
  if totals[span] > 0 then
    local stop, part = lasts[span] + CELL, (span - span % RESOLUTION) / RESOLUTION
    if limit > RESOLUTION and newestCount[span] * RESOLUTION < limit and newest[span] >= now - now % part then
      count, stop = count + newestCount[span], stop - CELL
    end
    entries = sub(data, firsts[span], stop - 1)
  end
  if entries == '' then oldest[span] = now end
  totals[span], loaded[span] = totals[span] + cost, nil
  return pack(HEAD, span / 1000, totals[span], #entries / CELL + 1) .. entries .. pack(ENTRY, now, count)
end

-- Returns the verdict, and the key's new value and expiry if it changed.
local function decide(hit)
  if op == RESET then return pack(VERDICT, 1, 0, clock, 0, 0), '', 0 end
  if not load(hit) then return pack(VERDICT, 0, 0, 0, 0, 0) end
  local rule, remaining, reset, retry = 0, 0, 0, 0
  for i = 1, rules do
    local span, limit = spans[i], limits[i]
    if loaded[span] == hit then oldest[span] = trim(span) else totals[span] = 0 end
    local total = totals[span]
    if total + cost > limit then
      local wait = fallsTo(span, limit - cost) - now
      if wait > retry then
        rule, retry, remaining = i, wait, math.max(0, limit - total)
        reset = fallsTo(span, math.min(limit, total) - 1)
      end
    end
  end
  if retry > 0 then return pack(VERDICT, rule, remaining, now, reset, retry) end

  local value, expires = '\1', 0
  for i = 1, rules do
    local span, limit = spans[i], limits[i]
    if op == TAKE then
      value = value .. admit(span, limit)
      if now + span > expires then expires = now + span end
    end
    local left, frees = limit - totals[span], totals[span] > 0 and oldest[span] + span or now
    if i == 1 or left < remaining or left == remaining and frees > reset then
      rule, remaining, reset = i, left, frees
    end
  end
  local verdict = pack(VERDICT, rule, remaining, now, reset, 0)
  if op ~= TAKE then return verdict end
  for i = 1, windows do
    local span = order[i]
    if loaded[span] == hit and newest[span] + span > now then
      value = value .. sub(data, firsts[span] - CELL, lasts[span] + CELL - 1)
      if newest[span] + span > expires then expires = newest[span] + span end
    end
  end
  return verdict, value, expires
end

-- Each key is read once and written once, however many hits it has.
local stored, values, expiries, verdicts = redis.call('MGET', unpack(KEYS)), {}, {}, {}
local position, left = 1, 0
for hit, key in ipairs(KEYS) do
  if left == 0 then
    left, op, rules, cost, position = read('>HBBI8', ARGV[1], position)
    for i = 1, rules do
      limits[i], spans[i], position = read('>I8I8', ARGV[1], position)
      spans[i] = spans[i] * 1000
    end
  end
  left, data = left - 1, values[key] or stored[hit] or ''
  local verdict, value, expires = decide(hit)
  verdicts[hit] = verdict
  if value then values[key], expiries[key] = value, expires end
end

local expires, ttl
for key, value in pairs(values) do
  if expiries[key] ~= expires then
    -- As text, since some servers print a round number with an exponent.
    expires = expiries[key]
    ttl = string.format('%d', (expires - clock) / 1000 + 2)
  end
  local written = value == '' and { redis.call('DEL', key) } or redis.pcall('SET', key, value, 'PX', ttl)
  if written.err then return written end
end
return table.concat(verdicts)
