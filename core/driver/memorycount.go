package driver

import (
	"context"
	"hash/maphash"
	"sync"

	"github.com/onceguard/onceguard/core/internal/table"
)

// counter is a key's windows in memory. It has its own lock, so that callers
// with different keys write to no cache line in common.
type counter struct {
	sync.Mutex
	open    bool  // it is in the table
	charged int32 // to the budget
	Windows

	// Most keys never need more than these, which spares two allocations and
	// two cache misses.
	first [1]window
	ring  [2]admission
}

func (c *counter) retire(now int64) (until int64, size int) {
	c.Lock()
	defer c.Unlock()
	if until = c.Expires(); until > now {
		return until, 0
	}
	c.open = false
	return 0, int(c.charged)
}

// Count applies a rate-limit hit.
func (m *Memory) Count(_ context.Context, hit Hit) (v Verdict, err error) {
	err = m.Decide(&hit, &v)
	return v, err
}

// Decide is Count with nothing copied, for the limiter's fast path.
func (m *Memory) Decide(hit *Hit, v *Verdict) error {
	// 128 bits of secretly seeded hash name a key in a tenth of SHA-256's time.
	key := table.Key{maphash.String(m.seeds[0], hit.Key) ^ hit.Limiter, maphash.String(m.seeds[1], hit.Key) + hit.Limiter}
	now := m.now()
	if e := m.windows.Glimpse(key); e != nil && hit.Op != Reset && m.charge(&e.Value, hit, now, v) {
		return nil
	}
	for try := 0; !m.decideLocked(key, hit, now, v); try++ {
		if !m.reclaim(try) {
			return ErrFull
		}
	}
	return nil
}

// charge reports whether the counter was still in the table. The entry's expiry
// stays behind, and a sweep brings it up to date.
func (m *Memory) charge(c *counter, hit *Hit, now int64, v *Verdict) (open bool) {
	c.Lock()
	if open = c.open; open {
		c.apply(hit, now, v, &m.budget)
		if size := int32(c.size()); size != c.charged {
			m.budget.Charge(int(size - c.charged))
			c.charged = size
		}
	}
	c.Unlock()
	return open
}

// decideLocked reports whether there was room.
func (m *Memory) decideLocked(key table.Key, hit *Hit, now int64, v *Verdict) bool {
	shard := m.windows.Lock(key)
	defer shard.Unlock()
	e := shard.Find(key)
	if e == nil && hit.Op != Take {
		new(Windows).apply(hit, now, v, nil)
		return true
	}
	if e == nil {
		if e = shard.Add(key, 0); e == nil {
			return false
		}
		c := &e.Value
		c.Lock()
		c.open, c.list, c.first[0].ring = true, c.first[:], c.ring[:]
		c.Unlock()
	}
	shard.Expire(e, now) // a sweep will find out when it really does
	return m.charge(&e.Value, hit, now, v)
}
