// Package storetest checks that a store keeps the promises that the guards rely on.
//
// The suites use random keys and the store's own clock, so they can run against
// a server that holds other data. Each takes a few seconds.
package storetest

import (
	"context"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
)

// Idempotency runs the suite for idempotency keys. The stores must share their
// data; give each its own connections, as separate instances would have.
func Idempotency[S idempotency.Store](t *testing.T, stores ...S) {
	t.Helper()
	all := make([]idempotency.Store, len(stores))
	for i, s := range stores {
		all[i] = s
	}
	run(t, recordRules, all)
}

// RateLimit runs the suite for rate limits, with stores as for [Idempotency].
func RateLimit[S ratelimit.Store](t *testing.T, stores ...S) {
	t.Helper()
	all := make([]ratelimit.Store, len(stores))
	for i, s := range stores {
		all[i] = s
	}
	run(t, windowRules, all)
}

// rule is one promise, and the check of it.
type rule[S any] struct {
	name  string
	check func(*trial[S])
}

// trial is one run of a rule's check.
type trial[S any] struct {
	ctx    context.Context
	stores []S
	once   sync.Once
	broken error
}

func run[S any](t *testing.T, rules []rule[S], stores []S) {
	t.Helper()
	if len(stores) == 0 {
		t.Fatal("storetest: no store was given")
	}
	for _, r := range rules {
		t.Run(r.name, func(t *testing.T) {
			if err := r.try(t.Context(), stores); err != nil {
				t.Errorf("the store breaks the rule that %s: %v", r.name, err)
			}
		})
	}
}

func (r rule[S]) try(ctx context.Context, stores []S) error {
	tr := &trial[S]{ctx: ctx, stores: stores}
	tr.race(1, func(int) { r.check(tr) })
	return tr.broken
}

// store returns the i-th instance, going round.
func (tr *trial[S]) store(i int) S { return tr.stores[i%len(tr.stores)] }

// must ends the calling goroutine unless ok.
func (tr *trial[S]) must(ok bool, format string, args ...any) {
	if !ok {
		tr.once.Do(func() { tr.broken = fmt.Errorf(format, args...) })
		runtime.Goexit()
	}
}

// race starts n racers together, and waits for them.
func (tr *trial[S]) race(n int, racer func(i int)) {
	var racers sync.WaitGroup
	start := make(chan struct{})
	for i := range n {
		racers.Go(func() {
			<-start
			racer(i)
		})
	}
	close(start)
	racers.Wait()
}
