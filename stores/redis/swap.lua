-- Compares and swaps any number of idempotency records. A value is an 8-byte
-- stamp, then the record. A large one is kept as the only item of a list, so
-- that no GET in a batch can drag it along.
--
-- ARGV[1] is whether to read large values(1), the size above which a value is
-- large(4), and the bytes that a value may grow by on a full server(1). Then
-- come, for each key and with their lengths in front, the stamp that it must
-- have (empty for no value) and its new TTL. The other arguments are the keys'
-- new values, empty to read.
local WON, FULL, UNREADABLE, LARGE = 0, 1, 2, 3
local FINISHED = 2
local call, read, sub = redis.pcall, struct.unpack, string.sub
local conditions = ARGV[1]
local whole, large, slack, cursor = read('>BI4B', conditions)

-- Reading first lets a full server go on replaying.
local answers, written, full = call('MGET', unpack(KEYS)), {}, false
if answers.err then return answers end

for i = 1, #KEYS do
  local key, new, answer, old, ttl = KEYS[i], ARGV[i + 1], WON
  old, ttl, cursor = read('Bc0Bc0', conditions, cursor)
  local row = written[key] or answers[i]
  if not row then
    local kind = redis.call('TYPE', key).ok
    if kind == 'none' then
      row = ''
    elseif kind == 'list' and whole == 1 then
      row = redis.call('LINDEX', key, 0)
    else
      answer = kind == 'list' and LARGE or UNREADABLE
    end
  end

  if row and new ~= '' and sub(row, 1, 8) == old then
    if not full then
      local reply = call('SET', key, new, 'PX', ttl)
      if reply.err and sub(reply.err, 1, 3) ~= 'OOM' then return reply end
      full = reply.err ~= nil
    end
    if full and #new > #row + slack then
      answer = FULL
    else
      written[key] = new
      if full or #new > large then
        -- Once a script has deleted something, a full server lets it write.
        redis.call('DEL', key)
        if #new > large and call('RPUSH', key, new) == 1 then
          redis.call('PEXPIRE', key, ttl)
        else
          redis.call('SET', key, new, 'PX', ttl)
        end
      end
    end
  elseif row then
    answer = (row == '' or string.byte(row, 10) == FINISHED) and row or { row, redis.call('PTTL', key) }
  end
  answers[i] = answer
end
return answers
