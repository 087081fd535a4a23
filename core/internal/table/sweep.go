package table

import (
	"math"
	"math/bits"
	"time"
	"weak"
)

// A sweep rests after this many entries, since one that kept a processor busy
// would take it from requests for milliseconds at a time.
const (
	sliceEntries = 512
	sliceRest    = time.Millisecond
)

// keepSweeping arms the sweep timer unless it is armed. The timer holds the
// table weakly and lapses once the table is empty, so nothing needs closing.
func (t *Table[V]) keepSweeping() {
	if !t.sweeping.Load() && !t.sweeping.Swap(true) {
		t.sweepAfter(t.pace, 0)
	}
}

func (t *Table[V]) sweepAfter(d time.Duration, next int) {
	ref := weak.Make(t)
	time.AfterFunc(d, func() {
		if t := ref.Value(); t != nil {
			t.sweepFrom(next)
		}
	})
}

func (t *Table[V]) sweepFrom(next int) {
	for seen, now := 0, t.now(); next < shards; next++ {
		if seen >= sliceEntries {
			t.sweepAfter(sliceRest, next)
			return
		}
		visited, _ := t.shards[next].sweep(now)
		seen += visited
	}
	t.sweeping.Store(false)
	for i := range t.buckets {
		if t.buckets[i].Load() != nil {
			t.keepSweeping()
			return
		}
	}
}

// Reclaim sweeps the next shard that may hold expired entries, and reports
// whether there was one. The caller must hold no shard's lock.
func (t *Table[V]) Reclaim(now int64) bool {
	for range shards {
		if visited, _ := t.shards[t.cursor.Add(1)%shards].sweep(now); visited > 0 {
			return true
		}
	}
	return false
}

// sweep removes what has expired. It visits no entry if none can have.
func (s *Shard[V]) sweep(now int64) (visited, left int) {
	s.Lock()
	defer s.Unlock()
	if s.count == 0 || s.soonest > now {
		return 0, s.count
	}
	visited = s.count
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
	return visited, s.count
}
