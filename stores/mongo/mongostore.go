// Package mongostore keeps idempotency keys and rate limits in one collection of
// MongoDB 6 or later.
//
// Whatever the client's settings, it reads from the primary, and a write counts
// once it is in the journal: of a majority, in a replica set. Concurrent calls
// share round trips, and a TTL index removes what has expired.
package mongostore

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"go.mongodb.org/mongo-driver/v2/bson"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"
	"go.mongodb.org/mongo-driver/v2/mongo/readconcern"
	"go.mongodb.org/mongo-driver/v2/mongo/readpref"

	"github.com/onceguard/onceguard/core/driver"
)

// Options tunes a [Store]. Nil options and zero fields mean the defaults.
type Options struct {
	// Timeout bounds each call. Zero means 2 seconds.
	Timeout time.Duration
}

// Store serves both guards. It needs no closing.
type Store struct {
	timeout time.Duration
	records *driver.Records
	counts  *driver.Counts
}

// New returns a store on a collection that holds nothing else, and creates its
// index. It never closes or reconfigures the client.
func New(ctx context.Context, collection *mongo.Collection, opts *Options) (*Store, error) {
	opts = cmp.Or(opts, &Options{})
	if collection == nil {
		return nil, errors.New("mongostore: the collection is nil")
	}
	if opts.Timeout < 0 {
		return nil, fmt.Errorf("mongostore: Options.Timeout must not be negative, got %s", opts.Timeout)
	}
	collection = collection.Clone(options.Collection().SetReadPreference(readpref.Primary()).SetReadConcern(readconcern.Local()))
	if err := checkUncapped(ctx, collection); err != nil {
		return nil, fmt.Errorf("mongostore: checking the collection: %w", err)
	}
	writes := newDurable(collection)
	// Its answer also tells writes what kind of server this is.
	if err := writes.write(ctx, createIndex); err != nil && !errors.Is(err, errWrongConcern) {
		return nil, fmt.Errorf("mongostore: creating the TTL index: %w", err)
	}
	batching := driver.BatchOptions{Timeout: cmp.Or(opts.Timeout, driver.DefaultTimeout), Lanes: 2}
	return &Store{
		timeout: batching.Timeout,
		records: driver.NewRecords(documents{collection, writes, recordKind}.swap, batching),
		counts:  driver.NewCounts(documents{collection, writes, windowKind}.swap, batching),
	}, nil
}

func createIndex(ctx context.Context, collection *mongo.Collection) error {
	index := mongo.IndexModel{Keys: bson.D{{Key: "expires", Value: 1}}, Options: options.Index().SetExpireAfterSeconds(0)}
	_, err := collection.Indexes().CreateOne(ctx, index)
	return err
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
