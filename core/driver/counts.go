package driver

import (
	"context"
	"time"
)

// Counts serves rate-limit hits from a table of rows. All the waiting hits on
// one key share one read and one write, so a hot key costs no more than a cold one.
type Counts struct {
	swap    SwapFunc
	batcher *Batcher[pendingHit]
}

type pendingHit struct {
	key     Key
	hit     Hit
	verdict Verdict
	err     error
}

// NewCounts returns the rate-limit half of a store. It uses one lane whatever
// opts says, since two would only race each other for a hot key.
func NewCounts(swap SwapFunc, opts BatchOptions) *Counts {
	c := &Counts{swap: swap}
	opts.Lanes = 1
	c.batcher = NewBatcher(c.send, opts)
	return c
}

// Count applies a rate-limit hit.
func (c *Counts) Count(ctx context.Context, hit Hit) (Verdict, error) {
	call := pendingHit{key: hit.StoreKey(), hit: hit}
	if err := c.batcher.Do(ctx, &call, false); err != nil {
		return Verdict{}, err
	}
	return call.verdict, call.err
}

// send reads each key's row, decides its hits and writes the row back. It
// starts again only for a write that certainly lost, so no hit counts twice.
func (c *Counts) send(ctx context.Context, calls []pendingHit) error {
	byKey := make(map[Key][]*pendingHit, len(calls))
	swaps := make([]Swap, 0, len(calls))
	for i := range calls {
		key := calls[i].key
		if byKey[key] == nil {
			swaps = append(swaps, Swap{Key: key, Whole: true})
		}
		byKey[key] = append(byKey[key], &calls[i])
	}
	for len(swaps) > 0 {
		if err := c.swap(ctx, swaps); err != nil {
			return err
		}
		unsettled := swaps[:0]
		for _, swap := range swaps {
			if swap.Won {
				continue
			}
			if write := decide(&swap, byKey[swap.Key]); write.Data != "" {
				unsettled = append(unsettled, Swap{Key: swap.Key, Old: swap.Found.Stamp, New: newStamp(), Whole: true, Write: write})
			}
		}
		swaps = unsettled
	}
	return nil
}

func decide(swap *Swap, calls []*pendingHit) Write {
	var ws Windows
	err, now, dirty := swap.Err, swap.Found.Now, false
	if err == nil && swap.Found.Left > 0 {
		ws, err = DecodeWindows(swap.Found.Data)
	}
	for _, call := range calls {
		if call.err = err; err == nil {
			var changed bool
			call.verdict, changed = ws.Apply(&call.hit, now)
			dirty = dirty || changed
		}
	}
	if !dirty {
		return Write{}
	}
	return Write{Data: ws.Encode(), TTL: max(0, time.Duration(ws.Expires()-now)) + time.Millisecond}
}
