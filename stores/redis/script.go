package redisstore

import (
	"context"
	"encoding/hex"
	"fmt"
	"slices"

	"github.com/redis/go-redis/v9"

	"github.com/onceguard/onceguard/core/driver"
)

// The kinds of key.
const (
	recordKind = 'i'
	windowKind = 'r'
)

func (s *Store) name(kind byte, key driver.Key) string {
	var buf [96]byte
	return string(hex.AppendEncode(append(append(buf[:0], s.opts.Prefix...), kind, ':'), key[:]))
}

// script is a Lua script that serves any number of keys.
type script struct{ source, hash string }

func newScript(source string) script { return script{source, redis.NewScript(source).Hash()} }

// call is one run of a script. go-redis re-sends a command whose reply is lost,
// unless it says otherwise.
type call struct {
	*redis.Cmd
	once bool
}

func (c call) NoRetry() bool { return c.once }

// newCall starts a call's arguments. Keys go at 3 onwards.
func (sc script) newCall(keys, args int) []any {
	call := make([]any, 3+keys, 3+keys+args)
	call[0], call[1], call[2] = "evalsha", sc.hash, keys
	return call
}

// split groups a batch into script calls: one for a lone server, and otherwise
// one per key, since a script's keys must share a slot.
func split[C any](s *Store, batch []C) [][]C {
	if _, lone := s.client.(*redis.Client); lone {
		return [][]C{batch}
	}
	return slices.Collect(slices.Chunk(batch, 1))
}

// run sends the calls in one round trip, and again with the source for those
// whose server does not know the script, and so has not run it.
func run(ctx context.Context, sc script, args [][]any, once bool, send func([]call) error) ([]call, error) {
	calls := make([]call, len(args))
	prepare := func(i int) call {
		calls[i] = call{redis.NewCmd(ctx, args[i]...), once}
		calls[i].SetFirstKeyPos(3)
		return calls[i]
	}
	for i := range args {
		prepare(i)
	}
	err := send(calls)
	var unknown []call
	for i, c := range calls {
		if c.Err() != nil && redis.HasErrorPrefix(c.Err(), "NOSCRIPT") {
			args[i][0], args[i][1] = "eval", sc.source
			unknown = append(unknown, prepare(i))
		}
	}
	if err == nil && len(unknown) > 0 {
		err = send(unknown)
	}
	return calls, err
}

// send leaves each call's error in the call.
func (s *Store) send(ctx context.Context, calls []call) {
	if len(calls) == 1 {
		_ = s.client.Process(ctx, calls[0])
		return
	}
	_, _ = pipeline(ctx, s.client, calls).Exec(ctx)
}

func pipeline(ctx context.Context, client redis.UniversalClient, calls []call) redis.Pipeliner {
	pipe := client.Pipeline()
	for _, c := range calls {
		_ = pipe.Process(ctx, c) // it only queues
	}
	return pipe
}

// sendAndWait is send, followed by a WAIT on the same connection, since that
// covers only its own connection's writes.
func (s *Store) sendAndWait(ctx context.Context, calls []call, key string) (err error) {
	client := s.client
	if s.cluster != nil {
		if client, err = s.cluster.MasterForKey(ctx, key); err != nil {
			return err
		}
	}
	pipe := pipeline(ctx, client, calls)
	wait := pipe.Do(ctx, "wait", s.opts.WaitReplicas, max(1, s.opts.Timeout.Milliseconds()/4))
	_, _ = pipe.Exec(ctx)
	replicas, err := wait.Int()
	for _, c := range calls {
		switch answers, _ := c.Val().([]any); {
		case redis.HasErrorPrefix(c.Err(), "MOVED") || redis.HasErrorPrefix(c.Err(), "ASK"):
			s.cluster.ReloadState(ctx)
			c.SetErr(fmt.Errorf("%w: the key's slot is moving", driver.ErrBusy))
		case err == nil && replicas < s.opts.WaitReplicas:
			for i, answer := range answers {
				if answer == any(won) {
					answers[i] = unreplicated
				}
			}
		}
	}
	return err
}
