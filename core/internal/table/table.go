// Package table is a sharded hash table whose entries expire.
//
// It stands in for the built-in map because that one never shrinks, and spends
// up to twice as many bytes on an entry.
package table

import (
	"math"
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"
)

// With this many shards, resizing or sweeping one takes well under a
// millisecond even when the table holds millions of entries.
const (
	shardBits = 10
	shards    = 1 << shardBits
)

// Key is a hash of whatever names an entry.
type Key [2]uint64

// Entry is one key's value. Its shard's lock guards it.
type Entry[V any] struct {
	next    *Entry[V]
	key     Key
	expires int64
	Value   V
}

// Expires returns the time from which a sweep may remove the entry.
func (e *Entry[V]) Expires() int64 { return e.expires }

// Shard is a locked part of a table.
type Shard[V any] struct {
	sync.Mutex
	table   *Table[V]
	buckets []*Entry[V]
	count   int
	soonest int64    // no entry expires before this
	_       [8]uint8 // a cache line each
}

// Table maps keys to values of type V. Times are Unix nanoseconds.
type Table[V any] struct {
	shards   [shards]Shard[V]
	mix      uint64 // secret, so that no client can aim its keys at one bucket
	budget   *Budget
	size     func(*V) int
	now      func() int64
	pace     time.Duration
	sweeping atomic.Bool
	cursor   atomic.Uint32
}

// New returns a table that charges budget for each entry, and for the bytes
// that size says its value points to. While it holds anything, it sweeps itself
// every pace.
func New[V any](budget *Budget, size func(*V) int, now func() int64, pace time.Duration) *Table[V] {
	t := &Table[V]{mix: rand.Uint64() | 1, budget: budget, size: size, now: now, pace: pace}
	for i := range t.shards {
		t.shards[i].table = t
	}
	return t
}

// Lock locks and returns the shard that key belongs to.
func (t *Table[V]) Lock(key Key) *Shard[V] {
	s := &t.shards[key[0]*t.mix>>(64-shardBits)]
	s.Lock()
	return s
}

// Live counts the entries that have not expired.
func (t *Table[V]) Live() int {
	live, now := 0, t.now()
	for i := range t.shards {
		live += t.shards[i].sweep(now)
	}
	return live
}

func (s *Shard[V]) bucket(key Key) **Entry[V] {
	return &s.buckets[key[1]*s.table.mix>>32&uint64(len(s.buckets)-1)]
}

// Find returns key's entry, expired or not, or nil.
func (s *Shard[V]) Find(key Key) *Entry[V] {
	if s.count == 0 {
		return nil
	}
	e := *s.bucket(key)
	for e != nil && e.key != key {
		e = e.next
	}
	return e
}

// Add makes an expired entry for a key that Find did not find, or returns nil
// if the budget has no room for it and a value of the given size. The caller
// charges the budget for the value.
func (s *Shard[V]) Add(key Key, size int) *Entry[V] {
	budget := s.table.budget
	if !budget.Fits(s.overhead() + size) {
		return nil
	}
	budget.Charge(s.overhead())
	if s.count == 0 {
		s.soonest = math.MaxInt64
	}
	if s.count >= len(s.buckets) {
		s.resize(max(4, 2*len(s.buckets)))
	}
	head := s.bucket(key)
	*head = &Entry[V]{next: *head, key: key}
	s.count++
	s.table.keepSweeping()
	return *head
}

// Expire sets when e expires.
func (s *Shard[V]) Expire(e *Entry[V], at int64) {
	e.expires = at
	s.soonest = min(s.soonest, at)
}

// overhead is the cost of an entry and its share of the buckets.
func (*Shard[V]) overhead() int { return int(unsafe.Sizeof(Entry[V]{})) + 16 }

func (s *Shard[V]) resize(size int) {
	old := s.buckets
	s.buckets = make([]*Entry[V], size)
	for _, e := range old {
		for e != nil {
			next, head := e.next, s.bucket(e.key)
			e.next, *head = *head, e
			e = next
		}
	}
}
