package redisstore

import (
	"context"
	"encoding/hex"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/onceguard/onceguard/core/driver"
)

// The kinds of key.
const (
	recordKind = 'i'
	windowKind = 'r'
)

func (s *Store) appendName(out []byte, kind byte, key driver.Key) []byte {
	return hex.AppendEncode(append(append(out, s.opts.Prefix...), kind, ':'), key[:])
}

func (s *Store) name(kind byte, key driver.Key) string {
	var buf [96]byte
	return string(s.appendName(buf[:0], kind, key))
}

// names returns the names of n keys, which share one allocation.
func (s *Store) names(kind byte, n int, key func(int) driver.Key) []string {
	size := len(s.opts.Prefix) + 2 + hex.EncodedLen(len(driver.Key{}))
	text := make([]byte, 0, n*size)
	for i := range n {
		text = s.appendName(text, kind, key(i))
	}
	all, names := string(text), make([]string, n)
	for i := range names {
		names[i] = all[i*size:][:size]
	}
	return names
}

// script is a Lua script that serves any number of keys.
type script struct{ source, hash string }

func newScript(source string) *script { return &script{source, redis.NewScript(source).Hash()} }

// scriptCall is one run of a script.
type scriptCall struct {
	*redis.Cmd
	script *script
}

func (sc *script) call(ctx context.Context, keys []string, args ...any) *scriptCall {
	all := append(make([]any, 0, 3+len(keys)+len(args)), "evalsha", &sc.hash, len(keys))
	for i := range keys {
		all = append(all, &keys[i])
	}
	c := &scriptCall{script: sc}
	c.set(ctx, append(all, args...))
	return c
}

func (c *scriptCall) set(ctx context.Context, args []any) {
	c.Cmd = redis.NewCmd(ctx, args...)
	c.SetFirstKeyPos(3)
}

// withSource returns the calls whose server does not know their script, and so
// has not run it, ready to be sent again.
func withSource(ctx context.Context, calls []redis.Cmder) (again []redis.Cmder) {
	for _, call := range calls {
		if c, ok := call.(*scriptCall); ok && c.Err() != nil && redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
			c.set(ctx, append([]any{"eval", c.script.source}, c.Args()[2:]...))
			again = append(again, c)
		}
	}
	return again
}

// split groups a batch into script calls: one for a server that has no slots,
// and otherwise one per key, since a script's keys must share a slot.
func split[C any](s *Store, batch []C) [][]C {
	if s.slotless && len(batch) > 0 {
		return [][]C{batch}
	}
	return slices.Collect(slices.Chunk(batch, 1))
}
