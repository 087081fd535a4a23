package table

import (
	"math"
	"math/bits"
	"runtime"
	"time"
	"weak"
)

// keepSweeping arms the sweep timer unless it is armed. The timer holds the
// table weakly and lapses once the table is empty, so nothing needs closing.
func (t *Table[V]) keepSweeping() {
	if t.sweeping.Load() || t.sweeping.Swap(true) {
		return
	}
	ref := weak.Make(t)
	time.AfterFunc(t.pace, func() {
		if t := ref.Value(); t != nil {
			t.sweepAll()
		}
	})
}

func (t *Table[V]) sweepAll() {
	t.sweeping.Store(false)
	left, now := 0, t.now()
	for i := range t.shards {
		left += t.shards[i].sweep(now)
		runtime.Gosched()
	}
	if left > 0 {
		t.keepSweeping()
	}
}

// Reclaim sweeps the next shard that may hold expired entries, and reports
// whether there was one. The caller must hold no shard's lock.
func (t *Table[V]) Reclaim(now int64) bool {
	for range shards {
		s := &t.shards[t.cursor.Add(1)%shards]
		s.Lock()
		due := s.due(now)
		s.Unlock()
		if due {
			s.sweep(now)
			return true
		}
	}
	return false
}

func (s *Shard[V]) due(now int64) bool { return s.count > 0 && s.soonest <= now }

// sweep removes what has expired and returns how many entries are left.
func (s *Shard[V]) sweep(now int64) int {
	s.Lock()
	defer s.Unlock()
	if !s.due(now) {
		return s.count
	}
	freed, buckets := 0, s.all()
	s.soonest = math.MaxInt64
	for i := range buckets {
		for at := &buckets[i]; at.Load() != nil; {
			e, size := at.Load(), 0
			if e.expires <= now {
				e.expires, size = s.table.retire(&e.Value, now)
			}
			if e.expires > now {
				s.soonest, at = min(s.soonest, e.expires), &e.next
				continue
			}
			at.Store(e.next.Load())
			s.count--
			freed += s.overhead() + size
		}
	}
	s.table.budget.Charge(-freed)
	if s.count == 0 {
		s.buckets.Store(nil)
	} else if s.count < len(buckets)/8 {
		s.resize(2 << bits.Len(uint(s.count)))
	}
	return s.count
}
