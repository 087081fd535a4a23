package driver

import "context"

// maxRounds bounds the tries of a step whose row others keep changing.
const maxRounds = 100

// Records serves idempotency steps from a table of rows. A claim, a replay and
// a finish each take one round trip, shared with concurrent callers.
type Records struct {
	batcher *Batcher[Swap]
}

// NewRecords returns the idempotency half of a store.
func NewRecords(swap SwapFunc, opts BatchOptions) *Records {
	return &Records{NewBatcher(swap, opts)}
}

// Apply applies an idempotency step.
func (rs *Records) Apply(ctx context.Context, step Step) (Record, error) {
	return step.settle(func(swap Swap) (Swap, error) {
		var err error
		if swap.Whole || len(swap.Data) > LargeRow {
			err = rs.batcher.DoAlone(ctx, &swap)
		} else {
			err = rs.batcher.Do(ctx, &swap, step.Op != Claim)
		}
		return swap, err
	})
}

// Through applies the step with no batching, as inside a transaction.
func (s *Step) Through(ctx context.Context, send SwapFunc) (Record, error) {
	return s.settle(func(swap Swap) (Swap, error) {
		one := []Swap{swap}
		err := send(ctx, one)
		return one[0], err
	})
}

// settle writes what the step would make of the likeliest row: none for a
// claim, and the untouched claim for its owner's steps. If another row is
// there, the answer carries it, and the step is worked out again on that.
func (s *Step) settle(send func(Swap) (Swap, error)) (Record, error) {
	var r Record
	swap := Swap{Key: s.Key}
	switch s.Op {
	case Claim:
		// The token is the first stamp, which lets the owner guess it.
		swap.New, swap.Write = s.Token, s.change(&r, 0)
	case Renew, Finish, Abandon, Free:
		r = s.claimed(s.Mode, "")
		swap.Old, swap.Guess, swap.New, swap.Write = s.Token, true, newStamp(), s.change(&r, s.Lease+s.TTL)
	case Inspect, Resolve, Forget:
	}
	for range maxRounds {
		answer, err := send(swap)
		switch {
		case err != nil:
			return Record{}, err
		case answer.Err != nil:
			return Record{}, answer.Err
		case answer.Won:
			return r, nil
		case answer.Found.Large:
			swap = Swap{Key: s.Key, Whole: true}
			continue
		}
		swap = Swap{Key: s.Key, Old: answer.Found.Stamp, New: newStamp()}
		r, swap.Write, err = s.Apply(answer.Found.Data, answer.Found.Left)
		if err != nil || swap.Data == "" {
			return r, err
		}
	}
	return Record{}, ErrBusy
}
