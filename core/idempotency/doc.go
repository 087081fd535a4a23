// Package idempotency runs an operation at most once per key, and gives a retry
// the first answer.
//
// Use [Do] in a queue consumer or a job. For HTTP, give the [Guard] to your
// framework's adapter.
//
// A run ends in one of three ways. It is finished if it gave a result, and a
// retry replays that. It is freed if it failed, and a retry runs. It is
// abandoned if nobody knows what happened, because it crashed, timed out or
// failed after [Keep]; a retry then gets [ErrOutcomeUnknown] and does not run.
package idempotency
