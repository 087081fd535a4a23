package ratelimit

import (
	"errors"
	"time"
)

var (
	// ErrCostTooHigh means that a request costs more than a rule's whole
	// limit, so waiting will not help.
	ErrCostTooHigh = errors.New("ratelimit: the cost is above the limit")
	// ErrStoreUnavailable means that the store gave no answer, and the limiter
	// could not or may not decide by itself.
	ErrStoreUnavailable = errors.New("ratelimit: the store is unavailable")
)

// Request is a call with more to it than a key.
type Request struct {
	Key string
	// Cost is how many units the request uses. Zero means 1.
	Cost int
	// Rules, if any, replace the limiter's rules for this request.
	Rules []Rule
}

// Decision is a limiter's answer. Under several rules it describes the
// tightest: the one that refuses longest, or else the one with least left.
type Decision struct {
	Allowed bool
	// Degraded says that the store gave no answer, so this process decided alone.
	Degraded bool
	// Shadow says that the limiter is in shadow mode, so Allowed is always
	// true. RetryAfter is above zero if it would have refused.
	Shadow bool
	Limit  int
	Window time.Duration
	// Remaining is counted after this request.
	Remaining int
	// ResetAt is when the next slot frees, by the store's clock.
	ResetAt time.Time
	// ResetAfter is how long it is until ResetAt.
	ResetAfter time.Duration
	// RetryAfter is how long a refused request must wait. That is enough,
	// unless others take the room first.
	RetryAfter time.Duration
}

// Event describes one decision.
type Event struct {
	Limiter  string // the limiter's name
	Decision Decision
	// StoreTime is how long the caller waited for a shared store: zero if the
	// decision was made in this process.
	StoreTime time.Duration
	// Err is the error that the caller got, if any.
	Err error
}
