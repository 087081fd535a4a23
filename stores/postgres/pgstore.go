// Package pgstore keeps idempotency keys and rate limits in PostgreSQL 14 or
// later, directly or through PgBouncer.
//
// With [DoTx] and [Tx], a run's own writes commit together with its key, so they
// happen exactly once.
package pgstore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"regexp"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/onceguard/onceguard/core/driver"
)

// Options tunes a [Store]. Nil options and zero fields mean the defaults.
type Options struct {
	// Prefix starts the names of the two tables, which go in the first schema
	// of the search path. It is a lower-case identifier of up to 40 bytes.
	// Empty means "onceguard_".
	Prefix string
	// Timeout bounds each call. Zero means 2 seconds.
	Timeout time.Duration
	// SweepEvery is how often expired rows are deleted. It affects only disk
	// use, never an answer. Zero means a minute.
	SweepEvery time.Duration
}

var validPrefix = regexp.MustCompile(`^[a-z_][a-z0-9_]{0,39}$`)

func (o *Options) complete() (opts Options, err error) {
	if o != nil {
		opts = *o
	}
	opts = Options{cmp.Or(opts.Prefix, "onceguard_"), cmp.Or(opts.Timeout, driver.DefaultTimeout), cmp.Or(opts.SweepEvery, time.Minute)}
	if !validPrefix.MatchString(opts.Prefix) {
		err = fmt.Errorf("pgstore: Options.Prefix must match %s, got %q", validPrefix, opts.Prefix)
	}
	if opts.Timeout < 0 {
		err = errors.Join(err, fmt.Errorf("pgstore: Options.Timeout must not be negative, got %s", opts.Timeout))
	}
	if opts.SweepEvery < 0 {
		err = errors.Join(err, fmt.Errorf("pgstore: Options.SweepEvery must not be negative, got %s", opts.SweepEvery))
	}
	return opts, err
}

const (
	lanes    = 2
	alone    = 2
	ownConns = lanes + alone + 2 // and one each for the limiter and the sweep
)

// Store serves both guards.
type Store struct {
	lent    *pgxpool.Pool // for runs' transactions
	own     *pgxpool.Pool
	timeout time.Duration
	keys    *table
	records *driver.Records
	counts  *driver.Counts
	stop    context.CancelFunc
	sweeper sync.WaitGroup
}

// New returns a store on pool's database, and creates its tables unless they
// exist. Many instances may do so at once.
//
// The store opens up to six connections of its own with pool's settings, so
// that a busy pool cannot starve a lease. It uses pool itself only for [Tx] and
// [DoTx], and never closes or reconfigures it.
func New(ctx context.Context, pool *pgxpool.Pool, opts *Options) (*Store, error) {
	options, err := opts.complete()
	if pool == nil {
		err = errors.Join(err, errors.New("pgstore: the pool is nil"))
	}
	if err != nil {
		return nil, err
	}
	config := pool.Config()
	config.MaxConns, config.MinConns, config.MinIdleConns = ownConns, 0, 0
	if conn := config.ConnConfig; conn.DefaultQueryExecMode == pgx.QueryExecModeCacheStatement {
		// Named statements break behind a PgBouncer in transaction mode.
		conn.DefaultQueryExecMode, conn.DescriptionCacheCapacity = pgx.QueryExecModeCacheDescribe, 16
	}
	own, err := pgxpool.NewWithConfig(ctx, config)
	if err != nil {
		return nil, fmt.Errorf("pgstore: %w", err)
	}
	var windows *table
	keys, err := openTable(ctx, own, options.Prefix+keysTable)
	if err == nil {
		windows, err = openTable(ctx, own, options.Prefix+windowsTable)
	}
	if err != nil {
		own.Close()
		return nil, fmt.Errorf("pgstore: creating the tables: %w", err)
	}
	batching := driver.BatchOptions{Timeout: options.Timeout, Lanes: lanes, Alone: alone}
	s := &Store{
		lent: pool, own: own, timeout: options.Timeout, keys: keys,
		records: driver.NewRecords(keys.isolating(own), batching),
		counts:  driver.NewCounts(windows.isolating(own), batching),
	}
	sweeping, stop := context.WithCancel(context.Background())
	s.stop = stop
	s.sweeper.Go(func() { sweep(sweeping, own, options.SweepEvery, keys, windows) })
	return s, nil
}

// Close stops the sweep and closes the store's own connections. Shut the guards down first.
func (s *Store) Close() {
	s.stop()
	s.sweeper.Wait()
	s.own.Close()
}

// Apply applies an idempotency step.
func (s *Store) Apply(ctx context.Context, step driver.Step) (driver.Record, error) {
	return s.records.Apply(ctx, step)
}

// Count applies a rate-limit hit.
func (s *Store) Count(ctx context.Context, hit driver.Hit) (driver.Verdict, error) {
	return s.counts.Count(ctx, hit)
}

// Timeout returns the bound on each call.
func (s *Store) Timeout() time.Duration { return s.timeout }
