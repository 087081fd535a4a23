package idempotency

import (
	"sync"

	"github.com/onceguard/onceguard/core/driver"
)

// registry lists the runs whose final write has not landed. The lists go
// through the runs themselves, so joining one allocates nothing.
type registry struct {
	lists [64]runList
}

type runList struct {
	sync.Mutex
	first *Run
	_     [48]byte // a cache line each
}

// link is a run's place in its list, whose lock guards it.
type link struct {
	prev, next *Run
	listed     bool
	settled    chan struct{} // made by the first waiter
}

func (reg *registry) lock(key driver.Key) *runList {
	list := &reg.lists[int(key[0])%len(reg.lists)]
	list.Lock()
	return list
}

// insert does nothing for a run that is listed.
func (reg *registry) insert(r *Run) {
	list := reg.lock(r.claim.Key)
	defer list.Unlock()
	if r.listed {
		return
	}
	if r.next = list.first; r.next != nil {
		r.next.prev = r
	}
	list.first, r.listed = r, true
}

// remove wakes the run's waiters. It does nothing the second time.
func (reg *registry) remove(r *Run) {
	list := reg.lock(r.claim.Key)
	defer list.Unlock()
	if !r.listed {
		return
	}
	if r.prev == nil {
		list.first = r.next
	} else {
		r.prev.next = r.next
	}
	if r.next != nil {
		r.next.prev = r.prev
	}
	if r.settled != nil {
		close(r.settled)
	}
	r.link = link{}
}

// watch returns a channel that closes when the given claim is settled, or nil
// if that claim is not open in this process.
func (reg *registry) watch(key driver.Key, token uint64) <-chan struct{} {
	list := reg.lock(key)
	defer list.Unlock()
	for r := list.first; r != nil; r = r.next {
		if r.claim.Token == token {
			if r.settled == nil {
				r.settled = make(chan struct{})
			}
			return r.settled
		}
	}
	return nil
}

func (reg *registry) all() (runs []*Run) {
	for i := range reg.lists {
		list := &reg.lists[i]
		list.Lock()
		for r := list.first; r != nil; r = r.next {
			runs = append(runs, r)
		}
		list.Unlock()
	}
	return runs
}
