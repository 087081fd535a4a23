package idempotency

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/onceguard/onceguard/core/driver"
)

// Store keeps the records of idempotency keys.
//
// A store may also have the method Durable() error, which says why it could
// lose a live record, and makes [New] fail; and Timeout() time.Duration, which
// promises that it bounds its own calls, so that they need no deadline.
type Store interface {
	// Apply does what [driver.Step.Apply] describes, atomically and by the
	// store's clock. It returns as soon as ctx ends.
	Apply(ctx context.Context, step driver.Step) (driver.Record, error)
}

// Config describes a [Guard]. Only Store is required.
type Config struct {
	// Store keeps the keys. Instances that share one share their keys.
	Store Store
	// Name keeps this guard's keys apart from those of others in the store.
	// Changing it forgets them all. The default is the empty name.
	Name string
	// TTL is how long a key is remembered after it finishes or its lease
	// ends. Zero means 24 hours.
	TTL time.Duration
	// Lease is how long after a crash a key goes on counting as running. A
	// live run renews it, so it does not limit a run's length. Zero means 30
	// seconds, and the least is 10 milliseconds.
	Lease time.Duration
	// Wait is how long a duplicate waits for the first call's result. Zero
	// means that it gets [ErrInProgress] at once.
	Wait time.Duration
	// KeepFailures treats every error, panic and 5xx as if [Keep] had been
	// called. By default a failure frees the key.
	KeepFailures bool
	// RerunAbandoned lets one retry take over a key whose outcome is unknown.
	// Set it only if the run passes [ProviderKey] downstream or checks [Resuming].
	RerunAbandoned bool
	// Codec encodes the results of [Do]. Nil means JSON, with a number in an
	// interface decoded as a [json.Number], so that no digit is lost.
	Codec Codec
	// EncryptionKeys seal stored results with AES-GCM. Each is 32 random bytes.
	// The first seals, and all open. With none, results are stored in the clear.
	EncryptionKeys [][]byte
	// Logger gets what cannot be returned: unknown outcomes, failed final
	// writes and outages. Nil means [slog.Default].
	Logger *slog.Logger
	// Observe, if set, is called once per decision, on the caller's goroutine.
	Observe func(context.Context, Event)
}

const minLease = 10 * time.Millisecond

func (c *Config) validate() error {
	var problems []error
	check := func(ok bool, format string, args ...any) {
		if !ok {
			problems = append(problems, fmt.Errorf("idempotency: Config."+format, args...))
		}
	}
	check(c.Store != nil, "Store is required")
	check(c.TTL >= 0 && c.TTL <= driver.MaxTTL, "TTL must be from 0 to ten years, got %s", c.TTL)
	check(c.Lease == 0 || c.Lease >= minLease && c.Lease <= driver.MaxTTL, "Lease must be from %s to ten years, got %s", minLease, c.Lease)
	check(c.Wait >= 0, "Wait must not be negative, got %s", c.Wait)
	for i, key := range c.EncryptionKeys {
		check(len(key) == 32, "EncryptionKeys[%d] must be 32 bytes, got %d", i, len(key))
	}
	if store, ok := c.Store.(interface{ Durable() error }); ok {
		err := store.Durable()
		check(err == nil, "Store could lose keys: %w", err)
	}
	return errors.Join(problems...)
}

func (c *Config) setDefaults() {
	c.TTL = (cmp.Or(c.TTL, 24*time.Hour) + time.Millisecond - 1).Truncate(time.Millisecond)
	c.Lease = cmp.Or(c.Lease, 30*time.Second).Truncate(time.Millisecond)
	c.Logger = cmp.Or(c.Logger, slog.Default())
	if c.Name != "" {
		c.Logger = c.Logger.With("guard", c.Name)
	}
	if c.Codec == nil {
		c.Codec = jsonCodec{}
	}
}
