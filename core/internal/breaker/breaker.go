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
	"github.com/onceguard/onceguard/core/internal/table"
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
	now       func() int64

	down       atomic.Bool
	failures   atomic.Int32
	answeredAt atomic.Int64

	mu       sync.Mutex
	watching bool // a timer is pending or running
	doubted  bool // a caller has left without its answer
	outage   bool // its start was logged, and its end was not
	failedAt time.Time
	askedAt  time.Time
}

// New returns a breaker for store. probe makes a harmless call to it.
func New[S any](store S, log *slog.Logger, probe func(context.Context) error) *Breaker {
	_, selfTimed := any(store).(interface{ Timeout() time.Duration })
	return &Breaker{log: log, probe: probe, selfTimed: selfTimed, now: table.Clock()}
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
	switch {
	case err == nil:
		b.answered()
	case ctx.Err() == nil:
		b.Failed(err)
	default:
		// If every caller leaves before the timeout, only a probe can meet it.
		b.mu.Lock()
		defer b.mu.Unlock()
		if b.doubted = true; !b.watching {
			b.watch(probeEvery)
		}
	}
	return err
}

func (b *Breaker) answered() {
	// Written only now and then, so that callers share the cache line.
	if now := b.now(); now-b.answeredAt.Load() > int64(probeEvery/10) {
		b.answeredAt.Store(now)
	}
	if b.failures.Load() != 0 || b.down.Load() {
		b.failures.Store(0)
		b.down.Store(false)
	}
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
	// A store that has just answered others is not down: one of its shards is.
	silent := b.now()-b.answeredAt.Load() > int64(probeEvery)
	if !Definite(err) && (b.failures.Add(1) >= tripAfter || timedOut) && silent {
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
	b.mu.Lock()
	doubted := b.doubted
	b.doubted = false
	b.mu.Unlock()
	if down := b.down.Load(); down || doubted {
		if err := b.bounded(context.Background(), b.probe); err == nil || errors.Is(err, driver.ErrFull) {
			b.answered()
		} else if !down {
			b.Failed(err)
		}
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	switch down := b.down.Load(); {
	case down && time.Since(b.askedAt) > probeFor, !down && !b.outage && !b.doubted:
		b.watching = false
	case !down && b.outage && time.Since(b.failedAt) > quietFor:
		b.watching, b.outage = false, false
		b.log.Info("onceguard: the store has recovered")
	default:
		b.watch(probeEvery)
	}
}
