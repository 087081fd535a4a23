//go:build !race

package memstore_test

import (
	"context"
	"errors"
	"log/slog"
	"runtime"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func do(guard *idempotency.Guard, key int) (replayed bool, err error) {
	call := idempotency.Call{Op: "charge", Key: strconv.Itoa(key)}
	_, replayed, err = idempotency.Do(context.Background(), guard, call, func(context.Context) (int, error) { return key, nil })
	return replayed, err
}

func TestAMillionKeysGiveTheirMemoryBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 1_000_000
		store := memstore.New(nil)
		guard, _ := idempotency.New(idempotency.Config{Store: store, TTL: time.Hour})
		limiter, _ := ratelimit.New(ratelimit.Config{Store: store, Name: "api", Limit: 5, Window: time.Hour})
		base := heapInUse()
		for key := range keys {
			_, _ = do(guard, key)
			_, _ = limiter.Allow(t.Context(), strconv.Itoa(key))
		}
		time.Sleep(time.Hour - time.Second)
		if live := store.Len(); live != 2*keys {
			t.Errorf("%d keys are live", live)
		}
		time.Sleep(time.Minute)
		if left := heapInUse() - base; left > 1<<20 || store.Len() != 0 {
			t.Errorf("%d bytes and %d keys are left", left, store.Len())
		}
	})
}

func TestAFullStoreEvictsNothingAndReusesWhatExpires(t *testing.T) {
	now := time.Now()
	store := memstore.New(&memstore.Options{MaxBytes: 1 << 20, SweepEvery: time.Hour, Now: func() time.Time { return now }})
	guard, _ := idempotency.New(idempotency.Config{Store: store, Logger: slog.New(slog.DiscardHandler)})
	base, held := heapInUse(), 0
	for err := error(nil); !errors.Is(err, idempotency.ErrStoreUnavailable) && held < 1<<20; held++ {
		_, err = do(guard, held)
	}
	if used := heapInUse() - base; used > 11<<20/10 || used < 8<<20/10 {
		t.Errorf("a store of 1 MiB filled up at %d bytes", used)
	}
	for key := range held - 1 {
		if replayed, err := do(guard, key); !replayed {
			t.Fatalf("key %d was lost: %v", key, err)
		}
	}
	now = now.Add(24 * time.Hour)
	for key := range held / 2 {
		if _, err := do(guard, -1-key); err != nil {
			t.Fatalf("with every key expired, a new one got %v", err)
		}
	}
}

func TestWindowsDoNotGrowPastTheCap(t *testing.T) {
	store := memstore.New(&memstore.Options{MaxBytes: 2 << 20})
	limiter, _ := ratelimit.New(ratelimit.Config{Store: store, Name: "api", Limit: 100, Window: time.Hour})
	base, admitted := heapInUse(), 0
	for i := range 5000 * 101 {
		if d, _ := limiter.Allow(t.Context(), strconv.Itoa(i%5000)); d.Allowed && !d.Degraded {
			admitted++
		}
	}
	if used := heapInUse() - base; used > 5<<19 || admitted != 5000*100 || store.Len() != 5000 {
		t.Errorf("a store of 2 MiB took %d bytes, and admitted %d", used, admitted)
	}
}
