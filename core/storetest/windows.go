package storetest

import (
	"math/rand/v2"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/onceguard/onceguard/core/driver"
	"github.com/onceguard/onceguard/core/ratelimit"
)

// limiter is a fresh name in the store.
type limiter struct {
	tr   *trial[ratelimit.Store]
	id   uint64
	turn atomic.Int32
}

func (l *limiter) do(op driver.HitOp, key string, cost int, rules ...driver.Rule) driver.Verdict {
	v, err := l.tr.store(int(l.turn.Add(1))).Count(l.tr.ctx, driver.Hit{Op: op, Limiter: l.id, Key: key, Cost: cost, Rules: rules})
	l.tr.must(err == nil, "a hit failed: %v", err)
	return v
}

func (l *limiter) expect(key string, cost int, allowed bool, remaining int, rules ...driver.Rule) driver.Verdict {
	v := l.do(driver.Take, key, cost, rules...)
	l.tr.must(v.RetryAfter == 0 == allowed && v.Remaining == remaining, "got %+v, want allowed %t with %d left", v, allowed, remaining)
	return v
}

func perMinute(limit int) driver.Rule { return driver.Rule{Limit: limit, Window: time.Minute} }

func windowRule(name string, check func(l *limiter)) rule[ratelimit.Store] {
	return rule[ratelimit.Store]{name, func(tr *trial[ratelimit.Store]) { check(&limiter{tr: tr, id: rand.Uint64()}) }}
}

var windowRules = []rule[ratelimit.Store]{
	windowRule("a hot key admits exactly its limit", func(l *limiter) {
		for _, limit := range []int{1, 2, 100, 300} {
			var admitted atomic.Int32
			l.tr.race(64, func(int) {
				for range 1 + limit/40 {
					if l.do(driver.Take, strconv.Itoa(limit), 1, perMinute(limit)).RetryAfter == 0 {
						admitted.Add(1)
					}
				}
			})
			l.tr.must(int(admitted.Load()) == limit, "it admitted %d of %d", admitted.Load(), limit)
		}
	}),
	windowRule("a refusal takes no slot", func(l *limiter) {
		l.expect("k", 8, true, 2, perMinute(10))
		l.expect("k", 5, false, 2, perMinute(10))
		l.expect("k", 1, true, 1, perMinute(10))
	}),
	windowRule("several rules are charged all or nothing", func(l *limiter) {
		long := driver.Rule{Limit: 5, Window: time.Hour}
		l.expect("k", 2, true, 0, long, perMinute(2))
		l.tr.must(l.expect("k", 1, false, 0, long, perMinute(2)).Rule == 1, "the wrong rule was blamed")
		l.expect("k", 1, true, 2, long)
	}),
	windowRule("a count belongs to its name, key and window", func(l *limiter) {
		for _, key := range []string{"", "\x00", "$x", "}{", "\xff", strings.Repeat("k", 100<<10), strings.Repeat("k", 100<<10+1)} {
			l.expect(key, 1, true, 0, perMinute(1))
			l.expect(key, 1, false, 0, perMinute(1))
		}
		l.expect("", 1, true, 0, driver.Rule{Limit: 1, Window: time.Hour})
		l.expect("", 1, true, 1, perMinute(3))
		l.id++
		l.expect("", 1, true, 0, perMinute(1))
	}),
	windowRule("a peek charges nothing and a reset empties the key", func(l *limiter) {
		l.tr.must(l.do(driver.Peek, "k", 1, perMinute(2)).Remaining == 2, "a peek at a new key did not show the whole limit")
		l.expect("k", 2, true, 0, perMinute(2))
		l.tr.must(l.do(driver.Peek, "k", 1, perMinute(2)).RetryAfter > 0, "a peek at a full key was allowed")
		l.do(driver.Reset, "k", 0)
		l.expect("k", 1, true, 1, perMinute(2))
	}),
	windowRule("waiting out the retry time is enough", func(l *limiter) {
		rule := driver.Rule{Limit: 1, Window: 150 * time.Millisecond}
		for range 4 {
			if wait := l.do(driver.Take, "k", 1, rule).RetryAfter; wait > 0 {
				time.Sleep(wait + time.Millisecond)
				l.expect("k", 1, true, 0, rule)
			}
		}
	}),
	windowRule("a key lasts as long as its newest admission", func(l *limiter) {
		for _, limit := range []int{100, 1_000_000} {
			var original driver.Windows
			hit := driver.Hit{Key: strconv.Itoa(limit), Cost: 1, Rules: []driver.Rule{{Limit: limit, Window: 300 * time.Millisecond}}}
			for range 90 {
				time.Sleep(5 * time.Millisecond)
				l.agree(&original, hit)
			}
		}
	}),
	windowRule("the highest limit is counted exactly", func(l *limiter) {
		rule := driver.Rule{Limit: min(driver.MaxLimit, 1<<(strconv.IntSize-1)-1), Window: driver.MaxTTL}
		l.expect("k", rule.Limit-1, true, 1, rule)
		l.expect("k", 2, false, 1, rule)
		l.expect("k", 1, true, 0, rule)
	}),
	windowRule("the highest limit is counted exactly as it slides", func(l *limiter) {
		var original driver.Windows
		limit := min(driver.MaxLimit, 1<<(strconv.IntSize-1)-1)
		hit := driver.Hit{Key: "k", Cost: limit / 40, Rules: []driver.Rule{{Limit: limit, Window: 400 * time.Millisecond}}}
		for _, burst := range []int{7, 33, 10} {
			for range burst {
				l.agree(&original, hit)
			}
			time.Sleep(210 * time.Millisecond)
		}
	}),
	windowRule("every verdict is that of the Go original", func(l *limiter) {
		l.tr.race(8, func(i int) { l.followOriginal(uint64(i), []int{5, 128, 200, 1_000_000}[i%4], i < 4) })
	}),
}

// followOriginal sends seeded hits: under one rule, or mixed ones that change.
func (l *limiter) followOriginal(seed uint64, limit int, mixed bool) {
	random, key := rand.New(rand.NewPCG(seed, 1)), strconv.FormatUint(seed, 10)
	var original driver.Windows
	for range 300 {
		rules := []driver.Rule{{Limit: limit, Window: 60 * time.Millisecond}, {Limit: 3 * limit, Window: 1001 * time.Millisecond}}
		if !mixed {
			rules = rules[:1]
		} else if random.IntN(8) == 0 {
			rules = rules[random.IntN(2):][:1]
			rules[0].Limit = limit/2 + random.IntN(limit)
		}
		hit := driver.Hit{Op: driver.Take, Key: key, Cost: 1, Rules: rules}
		switch random.IntN(10) {
		case 0:
			hit.Op = driver.Peek
		case 1, 2:
			if hit.Cost = 1 + limit/100; mixed {
				hit.Cost = 1 + random.IntN(limit/2)
			}
		case 3:
			time.Sleep(time.Duration(random.IntN(8000)) * time.Microsecond)
		}
		l.agree(&original, hit)
	}
}

// agree sends a hit, and works it out again at the time that the store says it decided.
func (l *limiter) agree(original *driver.Windows, hit driver.Hit) {
	got := l.do(hit.Op, hit.Key, hit.Cost, hit.Rules...)
	want, _ := original.Apply(&hit, got.At)
	l.tr.must(got == want, "%+v gave %+v, want %+v", hit, got, want)
}
