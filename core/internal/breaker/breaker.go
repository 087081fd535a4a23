// Package breaker keeps callers from waiting on a store that is down.
package breaker

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/onceguard/onceguard/core/driver"
)

const (
	tripAfter  = 3                      // failures in a row; one timeout is enough
	probeEvery = 100 * time.Millisecond // while the store is down
	probeFor   = time.Minute            // after the last caller; the next one then tries for itself
	quietFor   = 5 * time.Second        // without a failure, before an outage counts as over
)

// ErrDown is the error of a call that was not made.
var ErrDown = errors.New("the store is down")

// Breaker bounds the calls to one store and tracks whether it answers. While it
// does not, the breaker probes it in the background.
type Breaker struct {
	log       *slog.Logger
	probe     func(context.Context) error
	selfTimed bool

	down     atomic.Bool
	failures atomic.Int32

	mu       sync.Mutex
	watching bool // a timer is pending or running
	outage   bool // its start was logged, and its end was not
	failedAt time.Time
	askedAt  time.Time
}

// New returns a breaker for store. probe makes a harmless call to it.
func New[S any](store S, log *slog.Logger, probe func(context.Context) error) *Breaker {
	_, selfTimed := any(store).(interface{ Timeout() time.Duration })
	return &Breaker{log: log, probe: probe, selfTimed: selfTimed}
}

// Up reports whether the store is worth calling.
func (b *Breaker) Up() bool {
	if !b.down.Load() {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.askedAt = time.Now()
	if b.watching {
		return !b.down.Load()
	}
	b.watch(0)
	return true
}

// Call runs one store call under a timeout, and learns from how it went.
func (b *Breaker) Call(ctx context.Context, call func(context.Context) error) error {
	err := b.bounded(ctx, call)
	if err == nil {
		if b.failures.Load() != 0 {
			b.failures.Store(0)
			b.down.Store(false)
		}
	} else if ctx.Err() == nil {
		b.Failed(err)
	}
	return err
}

// bounded spares a store that enforces its own timeout the cost of a second timer.
func (b *Breaker) bounded(ctx context.Context, call func(context.Context) error) error {
	if b.selfTimed {
		return call(ctx)
	}
	ctx, cancel := context.WithTimeout(ctx, driver.DefaultTimeout)
	defer cancel()
	return call(ctx)
}

// Failed records a store's error. It logs the first of a run of them.
func (b *Breaker) Failed(err error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.failedAt = time.Now()
	b.askedAt = b.failedAt
	if !b.outage {
		b.outage = true
		b.log.Error("onceguard: the store is failing", "error", err)
	}
	timedOut := errors.Is(err, driver.ErrTimeout) || errors.Is(err, context.DeadlineExceeded)
	if !Definite(err) && (b.failures.Add(1) >= tripAfter || timedOut) {
		b.down.Store(true)
	}
	if !b.watching {
		b.watch(0)
	}
}

// Definite reports whether err says that the store changed nothing.
func Definite(err error) bool {
	return errors.Is(err, driver.ErrFull) || errors.Is(err, driver.ErrUnreadable) || errors.Is(err, driver.ErrBusy)
}

func (b *Breaker) watch(after time.Duration) {
	b.watching = true
	time.AfterFunc(after, b.tick)
}

func (b *Breaker) tick() {
	probed := b.down.Load()
	recovered := probed && b.bounded(context.Background(), b.probe) == nil
	b.mu.Lock()
	defer b.mu.Unlock()
	if recovered {
		b.failures.Store(0)
		b.down.Store(false)
	}
	switch down := b.down.Load(); {
	case down && time.Since(b.askedAt) > probeFor:
		b.watching = false
	case !down && time.Since(b.failedAt) > quietFor:
		b.watching, b.outage = false, false
		b.log.Info("onceguard: the store has recovered")
	default:
		b.watch(probeEvery)
	}
}
