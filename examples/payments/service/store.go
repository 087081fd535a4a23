package service

import (
	"cmp"
	"context"
	"errors"
	"net/url"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/redis/go-redis/v9"
	"go.mongodb.org/mongo-driver/v2/mongo"
	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
	mongostore "github.com/onceguard/onceguard/stores/mongo"
	pgstore "github.com/onceguard/onceguard/stores/postgres"
	redisstore "github.com/onceguard/onceguard/stores/redis"
)

// Store serves both guards.
type Store interface {
	idempotency.Store
	ratelimit.Store
}

// OpenStore connects to the store that a URL names, or with none makes one in memory.
func OpenStore(ctx context.Context, storeURL string) (_ Store, closeStore func(), _ error) {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Second)
	defer cancel()
	scheme, rest, _ := strings.Cut(strings.TrimSpace(storeURL), "://")
	scheme = strings.ToLower(scheme)
	switch storeURL = scheme + "://" + rest; scheme {
	case "", "memory":
		return memstore.New(nil), func() {}, nil
	case "redis", "rediss":
		return openRedis(ctx, storeURL)
	case "mongodb", "mongodb+srv":
		return openMongo(ctx, storeURL)
	case "postgres", "postgresql":
		return openPostgres(ctx, storeURL)
	}
	return nil, nil, errors.New("a store's URL starts with redis://, mongodb:// or postgres://")
}

// RedisClient takes go-redis's URLs: with master_name it is a Sentinel's, and
// with addr a Cluster's.
func RedisClient(storeURL string) (redis.UniversalClient, error) {
	switch {
	case strings.Contains(storeURL, "master_name="):
		opts, err := redis.ParseFailoverURL(storeURL)
		if err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(opts), nil
	case strings.Contains(storeURL, "addr="):
		opts, err := redis.ParseClusterURL(storeURL)
		if err != nil {
			return nil, err
		}
		return redis.NewClusterClient(opts), nil
	}
	opts, err := redis.ParseURL(storeURL)
	if err != nil {
		return nil, err
	}
	return redis.NewClient(opts), nil
}

func openRedis(ctx context.Context, storeURL string) (Store, func(), error) {
	client, err := RedisClient(storeURL)
	if err != nil {
		return nil, nil, err
	}
	var opts redisstore.Options
	if strings.Contains(storeURL, "master_name=") {
		opts.WaitReplicas = 1
	}
	store, err := redisstore.New(ctx, client, &opts)
	return store, func() { _ = client.Close() }, err
}

func openMongo(ctx context.Context, storeURL string) (Store, func(), error) {
	client, err := mongo.Connect(options.Client().ApplyURI(storeURL))
	if err != nil {
		return nil, nil, err
	}
	var database string
	if parsed, err := url.Parse(storeURL); err == nil {
		database = strings.TrimPrefix(parsed.Path, "/")
	}
	store, err := mongostore.New(ctx, client.Database(cmp.Or(database, "payments")).Collection("onceguard"), nil)
	return store, func() { _ = client.Disconnect(context.Background()) }, err
}

func openPostgres(ctx context.Context, storeURL string) (Store, func(), error) {
	pool, err := pgxpool.New(ctx, storeURL)
	if err != nil {
		return nil, nil, err
	}
	store, err := pgstore.New(ctx, pool, nil)
	return store, func() {
		store.Close()
		pool.Close()
	}, err
}
