package idempotency

import (
	"context"
	"time"

	"github.com/onceguard/onceguard/core/driver"
)

// Outcome is what became of a call. Its values are fit for metric labels.
type Outcome string

// The first three are the endings of a run. With the others, nothing ran.
const (
	OutcomeFinished         Outcome = "finished"
	OutcomeFreed            Outcome = "freed"
	OutcomeAbandoned        Outcome = "abandoned"
	OutcomeReplayed         Outcome = "replayed"
	OutcomeInProgress       Outcome = "in_progress"
	OutcomeKeyReused        Outcome = "key_reused"
	OutcomeCallerChanged    Outcome = "caller_changed"
	OutcomeUnknown          Outcome = "outcome_unknown"
	OutcomeNotReplayable    Outcome = "not_replayable"
	OutcomeStoreUnavailable Outcome = "store_unavailable"
	OutcomeCancelled        Outcome = "cancelled" // the caller left before a decision
	OutcomeRejected         Outcome = "rejected"  // the request was refused before any claim
)

// Event describes one decision.
type Event struct {
	Guard   string // the guard's name
	Op      string // empty for HTTP
	Outcome Outcome
	ID      ID
	// ProviderKey is set when the outcome is abandoned or unknown: it is what
	// to look up downstream.
	ProviderKey string
	// StoreTime is how long the caller waited for the store.
	StoreTime time.Duration
	// Err is the refusal or the run's failure, if any.
	Err error
}

// Reject reports a request that an adapter refused before any claim.
func (g *Guard) Reject(ctx context.Context, reason error) {
	g.report(ctx, OutcomeRejected, &attempt{}, reason)
}

// attempt is one call's dealings with the store.
type attempt struct {
	op        string
	claim     driver.Step
	storeTime time.Duration
}

func (g *Guard) report(ctx context.Context, outcome Outcome, a *attempt, err error) {
	var provider string
	if outcome == OutcomeAbandoned || outcome == OutcomeUnknown {
		provider = providerKey(a.claim.Key, a.claim.Fingerprint)
		g.cfg.Logger.ErrorContext(ctx, "onceguard: a key's outcome is unknown",
			"id", a.claim.Key.String(), "provider_key", provider, "op", a.op, "cause", err)
	}
	if g.cfg.Observe != nil {
		g.cfg.Observe(ctx, Event{
			Guard: g.cfg.Name, Op: a.op, Outcome: outcome, ID: ID(a.claim.Key),
			ProviderKey: provider, StoreTime: a.storeTime, Err: err,
		})
	}
}
