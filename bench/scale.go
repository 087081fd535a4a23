package main

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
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
	var swept, unswept []time.Duration
	for range *rounds {
		swept, unswept = append(swept, slowestCall(100*time.Millisecond)), append(unswept, slowestCall(time.Hour))
	}
	fmt.Printf("The slowest call of each round was %v while a million keys were swept, and %v with no sweep.\n", swept, unswept)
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

// slowestCall times every call for a second and a half after a million keys expire.
func slowestCall(sweepEvery time.Duration) time.Duration {
	runtime.GC()
	defer debug.SetGCPercent(debug.SetGCPercent(-1)) // so that a stall is the sweep's
	var skipped atomic.Int64
	store := memstore.New(&memstore.Options{SweepEvery: sweepEvery, Now: func() time.Time { return time.Now().Add(time.Duration(skipped.Load())) }})
	limiter := must(ratelimit.New(ratelimit.Config{Store: store, Name: "sweep", Limit: million, Window: time.Hour}))
	ctx, keys, slowest := context.Background(), limiterKeys(), time.Duration(0)
	for _, key := range keys {
		must(limiter.Allow(ctx, key))
	}
	skipped.Store(int64(time.Hour))
	for n, start := 0, time.Now(); time.Since(start) < 1500*time.Millisecond; n++ {
		began := time.Now()
		must(limiter.Allow(ctx, keys[n%peerCount]))
		slowest = max(slowest, time.Since(began))
	}
	return slowest.Round(time.Microsecond)
}
