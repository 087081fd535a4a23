package idempotency

import (
	"context"
	"errors"
	"fmt"
)

// Do runs fn at most once for call's key. A later call gets the first result,
// with replayed set, or one of this package's refusals.
//
// The caller that runs fn gets its result, error or panic unchanged. An error
// or a panic frees the key, unless it is a timeout, or comes after ctx has
// ended or after [Keep]: then the key is abandoned. A result that cannot be
// encoded still finishes the key, and its retries get [ErrNotReplayable].
func Do[T any](ctx context.Context, g *Guard, call Call, fn func(context.Context) (T, error)) (result T, replayed bool, err error) {
	var none T
	if call.Op == "" || call.Key == "" {
		return none, false, errors.New("idempotency: Call.Op and Call.Key are required")
	}
	run, _, err := g.Begin(ctx, &Request{Call: call}, nil, func(stored string) error {
		if err := g.cfg.Codec.Unmarshal([]byte(stored), &result); err != nil {
			return fmt.Errorf("decoding the result: %w", err)
		}
		return nil
	})
	if err != nil {
		return none, false, err
	}
	if run == nil {
		return result, true, nil
	}
	defer run.Fail(Fault, errPanicked) // does nothing once the run has ended
	if result, err = fn(run); err != nil {
		run.Fail(Fault, err)
		return result, false, err
	}
	run.Succeeding() // a codec can panic too
	data, err := encode(g.cfg.Codec, result)
	if err != nil {
		g.cfg.Logger.ErrorContext(ctx, "onceguard: a result cannot be encoded, so it will not replay",
			"id", run.claim.Key.String(), "op", call.Op, "error", err)
	}
	if err := run.Finish(Result{Data: data, Lost: err != nil}); err != nil {
		return none, false, err
	}
	return result, false, nil
}
