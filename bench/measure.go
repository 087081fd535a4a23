package main

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// op is one caller's unit of work. n is unique within a round. It returns an
// error unless the answer is exactly the one that the row is about.
type op func(n int) error

// contender sets itself up afresh for each round, and then makes an op for each caller.
type contender struct {
	name  string
	setUp func(b *bench) func(ctx context.Context) op
}

// row is one comparison. Its first contender is onceguard.
type row struct {
	name       string
	callers    int
	target     float64 // the ratio to reach, or 0
	latency    bool    // also time each call
	maxOps     int     // if the work runs out
	contenders []contender
}

type sample struct {
	rate float64
	p99  time.Duration
}

func (b *bench) measure(r row, c contender) sample {
	round := &bench{servers: b, urls: b.urls}
	defer round.close()
	newOp := c.setUp(round)
	var stop atomic.Bool
	var callers sync.WaitGroup
	counts, latencies := make([]int, r.callers), make([][]time.Duration, r.callers)
	start := make(chan struct{})
	for caller := range r.callers {
		// Each has a context that can be cancelled, as a request's can.
		ctx, cancel := context.WithCancel(context.Background())
		round.Cleanup(cancel)
		do := newOp(ctx)
		callers.Go(func() {
			<-start
			counts[caller], latencies[caller] = r.loop(caller, &stop, func(n int) {
				if err := do(n); err != nil {
					panic(fmt.Sprintf("%s, %s: %v", r.name, c.name, err))
				}
			})
		})
	}
	runtime.GC()
	began := time.Now()
	defer time.AfterFunc(*span, func() { stop.Store(true) }).Stop()
	close(start)
	callers.Wait()
	s := sample{rate: 1 / time.Since(began).Seconds()}
	total := 0
	for _, count := range counts {
		total += count
	}
	s.rate *= float64(total)
	if all := slices.Concat(latencies...); len(all) > 0 {
		slices.Sort(all)
		s.p99 = all[len(all)*99/100]
	}
	return s
}

func (r row) loop(caller int, stop *atomic.Bool, do func(n int)) (count int, latencies []time.Duration) {
	for n, end := caller, cmp.Or(r.maxOps, math.MaxInt); n < end && !stop.Load(); n += r.callers {
		if count++; !r.latency {
			do(n)
			continue
		}
		began := time.Now()
		do(n)
		latencies = append(latencies, time.Since(began))
	}
	return count, latencies
}

// result holds each contender's medians, and the median ratio to the fastest peer.
type result struct {
	row
	medians []sample
	ratio   float64
}

func (b *bench) compare(r row) result {
	if *profile != "" {
		r.contenders = r.contenders[:1]
	}
	samples := make([][]sample, len(r.contenders))
	for round := range *rounds {
		for turn := range r.contenders {
			i := (round + turn) % len(r.contenders)
			samples[i] = append(samples[i], b.measure(r, r.contenders[i]))
		}
	}
	res := result{row: r, ratio: math.Inf(1)}
	for i, own := range samples {
		res.medians = append(res.medians, sample{
			median(len(own), func(j int) float64 { return own[j].rate }),
			median(len(own), func(j int) time.Duration { return own[j].p99 }),
		})
		if i > 0 {
			res.ratio = min(res.ratio, median(len(own), func(j int) float64 { return samples[0][j].rate / own[j].rate }))
		}
	}
	return res
}

func median[T cmp.Ordered](n int, value func(int) T) T {
	values := make([]T, n)
	for i := range values {
		values[i] = value(i)
	}
	slices.Sort(values)
	return values[n/2]
}
