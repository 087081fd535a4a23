package testbed

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Redis is a Redis or Valkey server, with a client for administration.
type Redis struct {
	*Server
	Client *redis.Client
}

// URL returns the server's URL.
func (r Redis) URL() string { return "redis://" + r.Addr }

// StartRedis starts "redis7", "redis8" or "valkey-server".
func StartRedis(t T, program string, args ...string) Redis {
	t.Helper()
	r := newRedis(t)
	r.Start(append([]string{Program(t, program), "--bind", "127.0.0.1", "--port", r.Port(), "--save", "", "--repl-diskless-sync-delay", "0"}, args...)...)
	return r
}

func newRedis(t T) Redis {
	t.Helper()
	s := NewServer(t)
	r, listening := Redis{s, redis.NewClient(&redis.Options{Addr: s.Addr})}, s.ready
	t.Cleanup(func() { _ = r.Client.Close() })
	s.ready = func(ctx context.Context) error {
		if err := listening(ctx); err != nil {
			return err
		}
		return r.Client.Ping(ctx).Err()
	}
	return r
}

func shows(text string, cmd *redis.StringCmd) error {
	if !strings.Contains(cmd.Val(), text) {
		return errors.Join(fmt.Errorf("no %s in %s", text, cmd.Val()), cmd.Err())
	}
	return nil
}

// StartRedisCluster starts three masters, and returns them with the Cluster's URL.
func StartRedisCluster(t T) (masters []Redis, url string) {
	t.Helper()
	ctx := context.Background()
	var firstBus string
	for i := range 3 {
		_, bus, _ := strings.Cut(FreeAddr(t), ":")
		r := StartRedis(t, "redis8", "--cluster-enabled", "yes", "--cluster-port", bus)
		Must(t, r.Client.ClusterAddSlotsRange(ctx, i*16384/3, (i+1)*16384/3-1).Err())
		if masters = append(masters, r); i == 0 {
			firstBus = bus
		} else {
			Must(t, r.Client.Do(ctx, "cluster", "meet", "127.0.0.1", masters[0].Port(), firstBus).Err())
		}
	}
	for _, r := range masters {
		Eventually(t, "the Cluster", func(ctx context.Context) error { return shows("cluster_state:ok", r.Client.ClusterInfo(ctx)) })
	}
	return masters, masters[0].URL() + "?addr=" + masters[1].Addr
}

// StartSentinel starts a master with two replicas and a Sentinel, and returns
// the master with the Sentinel's URL.
func StartSentinel(t T) (master Redis, url string) {
	t.Helper()
	master = StartRedis(t, "redis8")
	for range 2 {
		replica := StartRedis(t, "redis8", "--replicaof", "127.0.0.1", master.Port())
		Eventually(t, "a replica", func(ctx context.Context) error { return shows("master_link_status:up", replica.Client.Info(ctx)) })
	}
	sentinel := newRedis(t)
	config := filepath.Join(sentinel.Dir, "sentinel.conf")
	Must(t, os.WriteFile(config, fmt.Appendf(nil, "bind 127.0.0.1\nport %s\nsentinel monitor main 127.0.0.1 %s 1\n"+
		"sentinel down-after-milliseconds main 2000\nsentinel failover-timeout main 5000\n", sentinel.Port(), master.Port()), 0o600))
	sentinel.Start(Program(t, "redis8"), config, "--sentinel")
	Eventually(t, "the Sentinel", func(ctx context.Context) error { return shows("slaves=2", sentinel.Client.Info(ctx)) })
	return master, sentinel.URL() + "?master_name=main"
}
