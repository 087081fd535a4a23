package redisstore

import (
	"context"
	_ "embed"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceguard/onceguard/core/driver"
)

//go:embed count.lua
var countSource string

var countScript = newScript(countSource)

type pendingHit struct {
	key     driver.Key
	hit     driver.Hit
	verdict driver.Verdict
	err     error
}

// Count applies a rate-limit hit.
func (s *Store) Count(ctx context.Context, hit driver.Hit) (driver.Verdict, error) {
	call := pendingHit{key: hit.StoreKey(), hit: hit}
	server, err := s.serverOf(ctx, windowKind, call.key)
	if err == nil {
		err = server.counts.Do(ctx, &call, false)
	}
	if err != nil {
		return driver.Verdict{}, err
	}
	return call.verdict, call.err
}

// verdictSize is that of the script's answer to one hit.
const verdictSize = 33

func (s *Store) count(ctx context.Context, hits []pendingHit) error {
	groups := split(s, hits)
	calls := make([]redis.Cmder, len(groups))
	for i, group := range groups {
		calls[i] = s.countCall(ctx, group)
	}
	s.send(ctx, calls, false)
	for i, group := range groups {
		verdicts, err := calls[i].(*scriptCall).Text()
		if err != nil && redis.HasErrorPrefix(err, "OOM") {
			err = driver.ErrFull
		} else if err == nil && len(verdicts) != verdictSize*len(group) {
			err = fmt.Errorf("redisstore: %d bytes of answer to %d hits", len(verdicts), len(group))
		}
		for j := range group {
			if group[j].err = err; err == nil {
				group[j].readVerdict(verdicts[j*verdictSize:])
			}
		}
	}
	return nil
}

// countCall sends one description for each run of hits that differ only in their keys.
func (s *Store) countCall(ctx context.Context, hits []pendingHit) redis.Cmder {
	runs, size := make([]byte, 0, 64), 0
	for i := range hits {
		hit := &hits[i].hit
		if size++; i+1 < len(hits) && alike(hit, &hits[i+1].hit) {
			continue
		}
		runs = append(binary.BigEndian.AppendUint16(runs, uint16(size)), byte(hit.Op), byte(len(hit.Rules)))
		runs, size = binary.BigEndian.AppendUint64(runs, uint64(hit.Cost)), 0
		for _, rule := range hit.Rules {
			runs = binary.BigEndian.AppendUint64(runs, uint64(rule.Limit))
			runs = binary.BigEndian.AppendUint64(runs, uint64(rule.Window.Milliseconds()))
		}
	}
	return countScript.call(ctx, s.names(windowKind, len(hits), func(i int) driver.Key { return hits[i].key }), runs)
}

func alike(a, b *driver.Hit) bool {
	return a.Op == b.Op && a.Cost == b.Cost && slices.Equal(a.Rules, b.Rules)
}

func (p *pendingHit) readVerdict(data string) {
	number := func(i int) int64 { return int64(binary.BigEndian.Uint64([]byte(data[1+8*i : 9+8*i]))) }
	if data[0] == 0 {
		p.err = driver.ErrUnreadable
		return
	}
	p.verdict = driver.Verdict{
		Rule: int(data[0]) - 1, Remaining: int(number(0)), At: number(1) * 1000, ResetAt: number(2) * 1000,
		RetryAfter: time.Duration(number(3)) * time.Microsecond,
	}
}
