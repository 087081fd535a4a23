package redisstore

import (
	"context"
	"fmt"

	"github.com/redis/go-redis/v9"

	"github.com/onceguard/onceguard/core/driver"
)

// once keeps go-redis from re-sending a command whose reply is lost, and with
// it the rest of its pipeline.
type once struct{ redis.Cmder }

func (once) NoRetry() bool { return true }

// send makes the calls in one round trip, and leaves each one's error in it.
func (s *Store) send(ctx context.Context, calls []redis.Cmder, mayResend bool) {
	for range 2 {
		switch {
		case len(calls) == 0:
		case len(calls) > 1:
			_, _ = pipeline(ctx, s.client, calls, mayResend).Exec(ctx)
		case mayResend:
			_ = s.client.Process(ctx, calls[0])
		default:
			_ = s.client.Process(ctx, once{calls[0]})
		}
		calls = withSource(ctx, calls)
	}
}

func pipeline(ctx context.Context, client redis.UniversalClient, calls []redis.Cmder, mayResend bool) redis.Pipeliner {
	pipe := client.Pipeline()
	if mayResend {
		_ = pipe.BatchProcess(ctx, calls...) // it only queues
		return pipe
	}
	for _, call := range calls {
		_ = pipe.Process(ctx, once{call})
	}
	return pipe
}

// sendWrites is send, and then waits for replicas if the options ask for that.
// WAIT covers only its own connection's writes, so it goes in the same
// pipeline, and nothing is re-sent on another.
func (s *Store) sendWrites(ctx context.Context, calls []redis.Cmder, anyKey driver.Key) (replicated bool, err error) {
	if s.opts.WaitReplicas == 0 {
		s.send(ctx, calls, true)
		return true, nil
	}
	client := s.client
	if s.cluster != nil {
		if client, err = s.cluster.MasterForKey(ctx, s.name(recordKind, anyKey)); err != nil {
			return false, err
		}
	}
	replicated = true
	for unsent := calls; len(unsent) > 0 && err == nil; unsent = withSource(ctx, unsent) {
		pipe := pipeline(ctx, client, unsent, false)
		wait := pipe.Do(ctx, "wait", s.opts.WaitReplicas, max(1, s.opts.Timeout.Milliseconds()/4))
		_, _ = pipe.Exec(ctx)
		var replicas int
		replicas, err = wait.Int()
		replicated = replicated && replicas >= s.opts.WaitReplicas
	}
	for _, call := range calls {
		if s.cluster != nil && (redis.HasErrorPrefix(call.Err(), "MOVED") || redis.HasErrorPrefix(call.Err(), "ASK")) {
			s.cluster.ReloadState(ctx)
			call.SetErr(fmt.Errorf("%w: the key's slot is moving", driver.ErrBusy))
		}
	}
	return replicated, err
}
