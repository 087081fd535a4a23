package driver

import (
	"crypto/sha256"
	"encoding/binary"
	"time"
)

// MaxLimit is the highest limit that a rule may have.
const MaxLimit = 1_000_000_000_000

// Rule allows Limit units in any stretch of time of length Window.
type Rule struct {
	Limit  int
	Window time.Duration
}

// HitOp is what a hit does to a key's windows.
type HitOp uint8

// The operations on windows.
const (
	Take  HitOp = iota // charge every rule, or none; never send one twice
	Peek               // say what Take would decide, and charge nothing
	Reset              // empty every window of the key
)

// Hit is one atomic step of a rate limiter.
type Hit struct {
	Op      HitOp
	Limiter uint64 // a digest of the limiter's name
	Key     string // any bytes, of any length; store it as [Hit.StoreKey]
	Cost    int    // from 1 to the lowest limit
	Rules   []Rule // with distinct windows of whole milliseconds; never modified
}

// StoreKey returns the fixed-size name of the hit's windows.
func (h *Hit) StoreKey() Key {
	var buf [128]byte
	sum := sha256.Sum256(append(binary.BigEndian.AppendUint64(buf[:0], h.Limiter), h.Key...))
	return Key(sum[:])
}

// Verdict is a store's answer to a hit. Its times are Unix nanoseconds on the
// store's clock.
type Verdict struct {
	// Rule indexes the rule that the other fields describe: of those that
	// refused, the one that does so longest, or else the one with least left.
	Rule       int
	Remaining  int
	At         int64         // when the decision was made
	ResetAt    int64         // when Remaining next rises; At if the window is empty
	RetryAfter time.Duration // 0 if the hit was allowed
}
