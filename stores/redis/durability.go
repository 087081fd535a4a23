package redisstore

import (
	"context"
	"errors"
	"fmt"

	"github.com/redis/go-redis/v9"
)

var errKeyLoss = errors.New("set redisstore.Options.AcceptKeyLoss to accept that a key can run twice")

// Durable says why the server could drop a live idempotency key, or returns nil.
// An idempotency guard refuses such a store, and a limiter does not mind.
func (s *Store) Durable() error { return s.risk }

func (s *Store) checkDurability(ctx context.Context) error {
	switch client := s.client.(type) {
	case *redis.Ring:
		return fmt.Errorf("a Ring moves keys between shards and leaves their data behind: use a Cluster, or %w", errKeyLoss)
	case *redis.ClusterClient:
		return client.ForEachMaster(ctx, func(ctx context.Context, master *redis.Client) error { return checkEviction(ctx, master) })
	}
	return checkEviction(ctx, s.client)
}

func checkEviction(ctx context.Context, client redis.UniversalClient) error {
	info := redis.NewInfoCmd(ctx, "info", "memory")
	if err := client.Process(ctx, info); err != nil {
		if redis.HasErrorPrefix(err, "NOPERM") {
			return fmt.Errorf("the user may not see whether the server evicts keys: grant it +info, or %w", errKeyLoss)
		}
		if _, refused := errors.AsType[redis.Error](err); refused {
			return nil // some hosts remove INFO
		}
		return err
	}
	// Every policy but this one may evict a key that has a TTL.
	if policy := info.Item("Memory", "maxmemory_policy"); policy != "" && policy != "noeviction" && info.Item("Memory", "maxmemory") != "0" {
		return fmt.Errorf("the server's maxmemory-policy is %s: make it noeviction, or %w", policy, errKeyLoss)
	}
	return nil
}
