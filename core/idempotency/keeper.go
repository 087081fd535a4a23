package idempotency

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceguard/onceguard/core/driver"
)

const (
	ticksPerLease = 6   // a run is renewed every second tick, and every tick after a failure
	maxWorkers    = 128 // background calls in flight, of each kind
)

// keeper does a guard's background work: it renews leases, and retries final
// writes. Each has one timer, which lapses when there is nothing to do.
type keeper struct {
	guard *Guard
	registry
	renewing atomic.Bool
	retrying atomic.Bool
	stopped  atomic.Bool
	backlog  atomic.Int64 // bytes held for final writes
}

// upkeep is the part of a run that belongs to the keeper.
type upkeep struct {
	link
	ticks     atomic.Int32 // since its lease was last written
	renewal   atomic.Bool  // one is in flight
	withdrawn bool
	note      uint16
	pending   atomic.Pointer[pendingWrite]
}

func (k *keeper) add(r *Run) {
	k.insert(r)
	k.keepRenewing()
}

func (k *keeper) keepRenewing() {
	if !k.renewing.Load() && !k.renewing.Swap(true) {
		time.AfterFunc(k.guard.cfg.Lease/ticksPerLease, k.renewAll)
	}
}

func (k *keeper) renewAll() {
	if k.stopped.Load() {
		return
	}
	// The next round is set first, so that a slow renewal delays no other.
	k.renewing.Store(false)
	runs := k.all()
	if len(runs) > 0 {
		k.keepRenewing()
	}
	k.each(slices.DeleteFunc(runs, func(r *Run) bool { return r.withdrawn || r.ticks.Add(1) < 2 }), k.renew)
}

func (k *keeper) renew(r *Run) {
	if r.renewal.Swap(true) {
		return
	}
	defer r.renewal.Store(false)
	step := r.step(driver.Renew)
	held, err := k.guard.apply(context.Background(), &step, nil)
	if err != nil {
		return
	}
	r.ticks.Store(0)
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.ended && (held.Token != step.Token || held.State != driver.Running) {
		r.lost = true
		r.cancel(ErrClaimLost)
		k.remove(r)
	}
}

// each works through runs with enough concurrency for the store to batch the
// calls, and skips what is left once the store is down.
func (k *keeper) each(runs []*Run, work func(*Run)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range min(len(runs), maxWorkers) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < int64(len(runs)) && k.guard.breaker.Up(); i = next.Add(1) - 1 {
				work(runs[i])
			}
		})
	}
	workers.Wait()
}
