package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"sync/atomic"
	"time"

	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func heapInUse() int {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&stats)
	return int(stats.HeapAlloc)
}

func printScale(b *bench) {
	fmt.Println("| Live keys in memory | Replay on Fiber v2 | Bytes a record | Allow | Bytes a limiter key |\n|---|---|---|---|---|")
	for _, keys := range []int{100_000, million} {
		limiterKeys()
		w := requestWork{replay, inMemory, &usual, keys}
		replays, recordSize := b.live(keys, w.by(onFiber.guard)[0])
		allows, keySize := b.live(keys, warm(limiterWork{place: inMemory, keys: keys, limit: million}).by(ourLimiter)[0])
		fmt.Printf("| %d | %.0f ns | %d | %.0f ns | %d |\n", keys, 1e9/replays, recordSize, 1e9/allows, keySize)
	}
	_, size := b.live(100_000, requestWork{replay, inMemory, &usual, 100_000}.by(onFiber.oncePeers[0])[0])
	fmt.Printf("\nA record holds a %d-byte body and its Content-Type. Fiber's middleware takes %d bytes for one.\n", len(answer), size)
	stalls := make([]time.Duration, *rounds)
	for i := range stalls {
		stalls[i] = slowestDuringSweep().Round(time.Microsecond)
	}
	fmt.Printf("The slowest call while a million keys were swept, in each round: %v.\n", stalls)
}

// live returns a contender's rate, and what its set-up holds for each key.
func (b *bench) live(keys int, c contender) (rate float64, size int) {
	time.Sleep(6 * time.Second) // until earlier rounds' timers have let their stores go
	before, setUp := heapInUse(), c.setUp
	c.setUp = func(b *bench) func(context.Context) op {
		newOp := setUp(b)
		size = (heapInUse() - before) / keys
		return newOp
	}
	return b.measure(row{name: "scale", callers: 1}, c).rate, size
}

// slowestDuringSweep times every call while a million keys are swept away.
func slowestDuringSweep() time.Duration {
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // so that a stall is the sweep's
	var skipped atomic.Int64
	store := memstore.New(&memstore.Options{SweepEvery: 100 * time.Millisecond, Now: func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }})
	limiter := must(ratelimit.New(ratelimit.Config{Store: store, Name: "sweep", Limit: million, Window: time.Hour}))
	ctx, keys, times := context.Background(), limiterKeys(), slices.Repeat([]time.Duration{1}, 10*million)[:0]
	for _, key := range keys {
		must(limiter.Allow(ctx, key))
	}
	skipped.Store(int64(time.Hour))
	for start := time.Now(); time.Since(start) < 500*time.Millisecond; {
		began := time.Now()
		must(limiter.Allow(ctx, keys[len(times)%peerCount]))
		times = append(times, time.Since(began))
	}
	return slices.Max(times)
}
