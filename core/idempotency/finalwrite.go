package idempotency

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/onceguard/onceguard/core/driver"
)

const (
	retryEvery = 100 * time.Millisecond
	// largeTries is how often a large result may fail on a store that is up,
	// before the key is finished without it.
	largeTries = 10
	// pendingCost is roughly what a waiting write holds besides its body.
	pendingCost = 1024
)

// pendingWrite is a final write that has not landed.
type pendingWrite struct {
	step  driver.Step
	cost  int64
	until time.Time // when the record will have expired anyway
	tries int
}

// write makes a run's final write, or leaves it to the background. It returns
// the key's record if it learnt that.
func (k *keeper) write(r *Run, step *driver.Step) driver.Record {
	// While the store is down, the caller need not wait to learn that again.
	if k.guard.breaker.Up() {
		if held, err := k.land(r, step, &r.storeTime); err == nil {
			return held
		}
	}
	k.queue(r, step)
	return driver.Record{}
}

// withdraw frees, in the background, a claim that may or may not have landed.
func (k *keeper) withdraw(a *attempt) {
	r := &Run{guard: k.guard, attempt: *a, ended: true}
	r.withdrawn = true
	step := r.step(driver.Free)
	k.queue(r, &step)
}

// land returns nil once there is nothing more to try. Its context is a clean
// one: the caller's may be cancelled, or carry the caller's database session.
func (k *keeper) land(r *Run, step *driver.Step, spent *time.Duration) (driver.Record, error) {
	held, err := k.guard.apply(context.Background(), step, spent)
	if err != nil && step.Op == driver.Finish && errors.Is(err, driver.ErrFull) {
		step.Body = appendLost(nil, r.note)
		held, err = k.guard.apply(context.Background(), step, spent)
	}
	switch {
	case err == nil && step.Op == driver.Finish && held.Token != step.Token:
		k.lost(r, ErrClaimLost)
	case err == nil, r.withdrawn && errors.Is(err, driver.ErrUnreadable):
	case errors.Is(err, driver.ErrUnreadable):
		k.lost(r, err)
	default:
		return held, err
	}
	k.remove(r)
	return held, nil
}

func (k *keeper) lost(r *Run, err error) {
	k.guard.cfg.Logger.Error("onceguard: a run's ending could not be stored", "id", r.claim.Key.String(),
		"provider_key", providerKey(r.claim.Key, r.claim.Fingerprint), "op", r.op, "error", err)
}

func (k *keeper) queue(r *Run, step *driver.Step) {
	p := &pendingWrite{step: *step, cost: int64(pendingCost + len(step.Body)), until: time.Now().Add(step.Lease + step.TTL)}
	p.step.Body = bytes.Clone(step.Body)
	k.backlog.Add(p.cost)
	k.insert(r)
	r.pending.Store(p) // last, since a retry may settle the run from here on
	k.keepRetrying(0)
}

func (k *keeper) keepRetrying(after time.Duration) {
	if !k.retrying.Swap(true) {
		time.AfterFunc(after, k.retryAll)
	}
}

func (k *keeper) retryAll() {
	if k.stopped.Load() {
		return
	}
	k.each(slices.DeleteFunc(k.all(), func(r *Run) bool { return r.pending.Load() == nil }), k.retry)
	k.retrying.Store(false)
	if k.backlog.Load() > 0 {
		k.keepRetrying(retryEvery)
	}
}

func (k *keeper) retry(r *Run) {
	p := r.pending.Load()
	if p.tries++; p.tries > largeTries && len(p.step.Body) > driver.LargeRow {
		p.step.Body = appendLost(nil, r.note)
	}
	if _, err := k.land(r, &p.step, nil); err != nil {
		if time.Now().Before(p.until) {
			return
		}
		k.lost(r, err)
		k.remove(r)
	}
	k.backlog.Add(-p.cost)
}
