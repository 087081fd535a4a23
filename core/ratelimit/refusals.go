package ratelimit

import (
	"hash/maphash"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onceguard/onceguard/core/driver"
	"github.com/onceguard/onceguard/core/internal/table"
)

const (
	refusalLife  = time.Second
	refusalBytes = 16 << 20
)

// refusals remembers each key's last refusal by a shared store, so that a flood
// stays in this process.
type refusals struct {
	now   func() int64
	seeds [2]maphash.Seed
	table *table.Table[refusal]
	until atomic.Int64 // every refusal has lapsed by this time
}

type refusal struct {
	cost     int
	rules    []Rule
	verdict  driver.Verdict
	answered int64
}

func newRefusals() *refusals {
	rs := &refusals{now: table.Clock(), seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}}
	rs.table = table.New(&table.Budget{Limit: refusalBytes}, func(*refusal, int64) (int64, int) { return 0, 0 }, rs.now, 2*refusalLife)
	return rs
}

func (rs *refusals) lock(name string) (*table.Shard[refusal], table.Key) {
	key := table.Key{maphash.String(rs.seeds[0], name), maphash.String(rs.seeds[1], name)}
	return rs.table.Lock(key), key
}

func (rs *refusals) recall(hit *driver.Hit, now int64) (driver.Verdict, bool) {
	if hit.Op != driver.Take || now >= rs.until.Load() {
		return driver.Verdict{}, false
	}
	shard, key := rs.lock(hit.Key)
	defer shard.Unlock()
	e := shard.Find(key)
	if e == nil || e.Expires() <= now || e.Value.cost != hit.Cost || !slices.Equal(e.Value.rules, hit.Rules) {
		return driver.Verdict{}, false
	}
	v, age := e.Value.verdict, max(0, now-e.Value.answered)
	v.At, v.RetryAfter = min(v.At+age, v.ResetAt), v.RetryAfter-time.Duration(age)
	return v, true
}

// remember counts the refusal's life from when the hit was sent, so that it
// never outlasts the truth, and its retry time from when the answer came, so
// that waiting is always enough.
func (rs *refusals) remember(hit *driver.Hit, v driver.Verdict, sent, answered int64) {
	shard, key := rs.lock(hit.Key)
	defer shard.Unlock()
	e := shard.Find(key)
	if e == nil {
		if e = shard.Add(key, 0); e == nil {
			return
		}
	}
	e.Value = refusal{cost: hit.Cost, rules: hit.Rules, verdict: v, answered: answered}
	shard.Expire(e, sent+int64(min(v.RetryAfter, refusalLife)))
	rs.until.Store(answered + int64(refusalLife))
}

func (rs *refusals) forget(name string) {
	shard, key := rs.lock(name)
	defer shard.Unlock()
	if e := shard.Find(key); e != nil {
		shard.Expire(e, 0)
	}
}
