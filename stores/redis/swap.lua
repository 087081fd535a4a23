-- Compares and swaps any number of idempotency records. A value is an 8-byte
-- stamp, then the record.
--
-- ARGV: the last byte to read of a value (-1 for all); the bytes that a value
-- may grow by on a full server; then for each key the stamp that it must have
-- (empty for no value), its new value (empty to read), and that value's TTL.
local WON, FULL, UNREADABLE, LARGE = 0, 1, 2, 3
local FINISHED = 2
local pcall, sub = redis.pcall, string.sub
local last, slack = tonumber(ARGV[1]), tonumber(ARGV[2])
local answers, full = {}, false

for i, key in ipairs(KEYS) do
  local old, new, ttl = ARGV[3 * i], ARGV[3 * i + 1], ARGV[3 * i + 2]
  -- Reading first lets a full server go on replaying.
  local row = pcall('GETRANGE', key, '0', ARGV[1])
  local answer = WON
  if type(row) == 'table' then
    if sub(row.err, 1, 9) ~= 'WRONGTYPE' then return row end
    answer = UNREADABLE
  elseif new ~= '' and sub(row, 1, 8) == old then
    if not full then
      local written = pcall('SET', key, new, 'PX', ttl)
      if written.err and sub(written.err, 1, 3) ~= 'OOM' then return written end
      full = written.err ~= nil
    end
    if full and #new > #row + slack then
      answer = FULL
    elseif full then
      -- Once a script has deleted something, the server lets it write.
      redis.call('DEL', key)
      redis.call('SET', key, new, 'PX', ttl)
    end
  elseif last >= 0 and #row > last then
    answer = LARGE
  elseif row == '' or string.byte(row, 10) == FINISHED then
    answer = row
  else
    answer = { row, redis.call('PTTL', key) }
  end
  answers[i] = answer
end
return answers
