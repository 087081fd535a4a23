package idempotency

import "errors"

// The refusals. When a call returns one of these, its function did not run.
var (
	// ErrKeyReused means that the key was first used with another fingerprint.
	ErrKeyReused = errors.New("idempotency: the key was used with another payload")
	// ErrCallerChanged means that the key was first used with other credentials.
	ErrCallerChanged = errors.New("idempotency: the key was used by another caller")
	// ErrInProgress means that the first call is still running. Retry later.
	ErrInProgress = errors.New("idempotency: the key's first call is still running")
	// ErrOutcomeUnknown means that the first call may or may not have taken
	// effect. See [Guard.Resolve] and [Guard.Forget].
	ErrOutcomeUnknown = errors.New("idempotency: the outcome of the key's first call is unknown")
	// ErrNotReplayable means that the first call finished, but its result
	// could not be kept.
	ErrNotReplayable = errors.New("idempotency: the key's result was not kept")
	// ErrStoreUnavailable means that the store is down or full, the record is
	// unreadable, or the guard is shut down. Retry later.
	ErrStoreUnavailable = errors.New("idempotency: the store is unavailable")
)

// ErrNotCommitted means that a run's transaction is not known to have
// committed. Retry with the same key: that replays it if it did.
var ErrNotCommitted = errors.New("idempotency: the transaction's commit was not confirmed")

// ErrClaimLost is the cause with which a run's context is cancelled when the
// key is no longer its own.
var ErrClaimLost = errors.New("idempotency: the run no longer holds its key")

var (
	errShutDown = errors.New("the guard is shut down")
	errLate     = errors.New("the claim reached the store after its lease")
	errPanicked = errors.New("the run panicked")
)
