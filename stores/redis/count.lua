-- Decides any number of rate-limit hits. It restates driver.Windows.Apply on
-- the stored form, in microseconds, and storetest holds it to that original.
-- It is one loop, since a call or a new table costs more than the arithmetic.
--
-- ARGV[1] describes runs of hits: size(2) op(1) rules(1) cost(8), then
-- limit(8) milliseconds(8) for each rule.
-- The answer to each hit is rule(1, from 1; 0 if unreadable) remaining(8) at(8)
-- reset(8) retry(8).
local TAKE, RESET, RESOLUTION = 0, 2, 128
local PATCHED, LONG, STALE = true, 24, 8
local CELL, ENTRY, VERDICT = 12, '>I7I5', '>BI8I8I8I8'
local call, pack, read, sub = redis.pcall, struct.pack, struct.unpack, string.sub

-- Returns when a window's total will have fallen to target.
local function fallsTo(data, first, last, total, span, target)
  for position = first, last, CELL do
    local at, count = read(ENTRY, data, position)
    total = total - count
    if total <= target or position == last then return at + span end
  end
end

local time = call('TIME')
local clock = time[1] * 1000000 + time[2]
local stored = call('MGET', unpack(KEYS))
if stored.err then return stored end

local runs, cursor, left, op, size, cost = ARGV[1], 1, 0
local rules = { 0, 0, 0 } -- for each, the limit, the window and one part of the window
local found = { 0, 0, 0, 0, 0, 0, 0, 0 } -- eight numbers for each stored window
local written, verdicts, lastExpires, ttl = {}, {}

for hit = 1, #KEYS do
  if left == 0 then
    left, op, size, cost, cursor = read('>HBBI8', runs, cursor)
    for i = 1, 3 * size, 3 do
      rules[i], rules[i + 1], cursor = read('>I8I8', runs, cursor)
      rules[i + 2] = math.floor(rules[i + 1] * 1000 / RESOLUTION)
    end
  end
  left = left - 1
  local key = KEYS[hit]
  local data = written[key] or stored[hit] or ''
  if data == PATCHED then data = redis.call('GET', key) end
  local now, windows, position, length = clock, 0, 2, #data
  local readable = length == 0 or length % CELL == 1 and string.byte(data) == 1
  while readable and position + CELL < length do
    local millis, total, entries, oldest, oldestCount = read('>I5I5HI7I5', data, position)
    local last, newest, newestCount = position + entries * CELL, oldest, oldestCount
    readable = entries > 0 and last < length
    if readable and entries > 1 then newest, newestCount = read(ENTRY, data, last) end
    if newest > now then now = newest end
    found[windows + 1], found[windows + 2], found[windows + 3], found[windows + 4] = millis, total, position + CELL, last
    found[windows + 5], found[windows + 6], found[windows + 7], found[windows + 8] = oldest, oldestCount, newest, newestCount
    windows, position = windows + 8, last + CELL
  end

  local rule, remaining, reset, retry, value, expires, merged, tail, tailAt = 0, 0, 0, 0, '\1', 0, 0
  if op == RESET then
    rule, written[key] = 1, ''
    redis.call('DEL', key)
  end
  for i = 1, readable and size or 0 do
    local limit, millis, part = rules[3 * i - 2], rules[3 * i - 1], rules[3 * i]
    local span, total, first, last, oldest, newest, count = millis * 1000, 0
    for w = 0, windows - 1, 8 do
      if found[w + 1] == millis and found[w + 7] + span > now then
        total, first, last, oldest, count, newest = found[w + 2], found[w + 3], found[w + 4], found[w + 5], found[w + 6], found[w + 7]
        while oldest + span <= now do
          total, first = total - count, first + CELL
          oldest, count = read(ENTRY, data, first)
        end
        count, found[w + 1] = found[w + 8], 0 -- so that it is not copied below
      end
    end

    if total + cost > limit then
      local wait = fallsTo(data, first, last, total, span, limit - cost) - now
      if wait > retry then
        rule, retry, remaining = i, wait, math.max(0, limit - total)
        reset = fallsTo(data, first, last, total, span, math.min(limit, total) - 1)
      end
    elseif retry == 0 then
      if op == TAKE then
        local added, partStart = cost, now - now % part
        if total > 0 and limit > RESOLUTION and count * RESOLUTION < limit and newest >= partStart then
          added, last, merged = cost + count, last - CELL, merged + 1
        end
        if partStart + part + span > expires then expires = partStart + part + span end
        -- Lua hashes every string that it makes, so each case makes as little as it can.
        if total == 0 or last < first then
          oldest, value = now, pack('>c0I5I5HI7I5', value, millis, total + cost, 1, now, added)
        elseif size == 1 and windows == 8 and last - first > LONG * CELL and first - found[3] < STALE * CELL and found[2] + cost < 2 ^ 40 then
          -- A lone long window is patched in place, and keeps a few stale entries if their total fits its five bytes.
          value, tail, tailAt = pack('>BI5I5H', 1, millis, found[2] + cost, (last - 2) / CELL + 1), pack(ENTRY, now, added), last + CELL - 1
        else
          value = pack('>c0I5I5H', value, millis, total + cost, (last - first) / CELL + 2) ..
            sub(data, first, last + CELL - 1) .. pack(ENTRY, now, added)
        end
        total = total + cost
      end
      local frees = total > 0 and oldest + span or now
      if i == 1 or limit - total < remaining or limit - total == remaining and frees > reset then
        rule, remaining, reset = i, limit - total, frees
      end
    end
  end

  if op == TAKE and readable and retry == 0 then
    for w = 0, windows - 1, 8 do
      local span = found[w + 1] * 1000
      if found[w + 7] + span > now then
        value = value .. sub(data, found[w + 3] - CELL, found[w + 4] + CELL - 1)
        expires = math.max(expires, found[w + 7] + span + span / RESOLUTION)
      end
    end
    -- A key lives to the end of its newest entry's part, plus the window. So a
    -- merge needs no new TTL, and can use the cheaper command.
    if expires ~= lastExpires then
      -- As text, since some servers print a round number with an exponent.
      lastExpires, ttl = expires, string.format('%d', expires / 1000 + 1)
    end
    local reply
    if tail or merged == size and #value == length then
      reply = call('SETRANGE', key, '0', value)
    else
      reply = call('SET', key, value, 'PXAT', ttl)
    end
    if type(reply) == 'table' and reply.err then return reply end
    written[key] = tail and PATCHED or value
    if tail then redis.call('SETRANGE', key, tailAt, tail) end
    if tail and merged == 0 then redis.call('PEXPIREAT', key, ttl) end
  end
  verdicts[hit] = pack(VERDICT, rule, remaining, now, reset, retry)
end
return table.concat(verdicts)
