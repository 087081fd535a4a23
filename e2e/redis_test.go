package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
	"github.com/onceguard/onceguard/core/storetest"
	"github.com/onceguard/onceguard/examples/payments/service"
	"github.com/onceguard/onceguard/internal/testbed"
	redisstore "github.com/onceguard/onceguard/stores/redis"
)

func TestRedisThatCouldLoseKeysServesOnlyALimiter(t *testing.T) {
	evicting := testbed.StartRedis(t, "redis7", "--maxmemory", "100mb", "--maxmemory-policy", "volatile-lru")
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": testbed.StartRedis(t, "redis7").Addr, "b": evicting.Addr}})
	defer ring.Close()
	for fix, client := range map[string]redis.UniversalClient{"noeviction": evicting.Client, "Cluster": ring} {
		store, err := redisstore.New(t.Context(), client, nil)
		testbed.Must(t, err)
		storetest.RateLimit(t, store)
		_, err = idempotency.New(idempotency.Config{Store: store})
		if text := fmt.Sprint(err); !strings.Contains(text, fix) || !strings.Contains(text, "AcceptKeyLoss") {
			t.Errorf("the refusal does not name the fix and the option: %v", err)
		}
		store, err = redisstore.New(t.Context(), client, &redisstore.Options{AcceptKeyLoss: true})
		testbed.Must(t, err)
		_, err = do(newGuard(t, idempotency.Config{Store: store}), "K", "first")
		testbed.Must(t, err)
	}
}

func TestARedisUserNeedsWhatTheManualLists(t *testing.T) {
	manual, err := os.ReadFile("../docs/stores.md")
	testbed.Must(t, err)
	server, rules := testbed.StartRedis(t, "redis8"), []string{"on", ">test", "~onceguard:*"}
	for _, command := range regexp.MustCompile("[A-Z]{3,}").FindAll(regexp.MustCompile(`The user needs [^.]*`).Find(manual), -1) {
		rules = append(rules, "+"+string(command))
	}
	testbed.Must(t, server.Client.ACLSetUser(t.Context(), "app", rules...).Err())
	url := "redis://app:test@" + server.Addr
	store := open(t, url)
	newGuard(t, idempotency.Config{Store: store})
	t.Run("idempotency", func(t *testing.T) { storetest.Idempotency(t, store) })
	t.Run("rate limit", func(t *testing.T) { storetest.RateLimit(t, store) })

	testbed.Must(t, server.Client.ACLSetUser(t.Context(), "app", "-info").Err())
	if _, err := idempotency.New(idempotency.Config{Store: open(t, url)}); !strings.Contains(fmt.Sprint(err), "+info") {
		t.Errorf("a user that cannot see the eviction policy got %v", err)
	}
}

func TestAPlainClientOnAClusterOfOneShard(t *testing.T) {
	_, bus, _ := strings.Cut(testbed.FreeAddr(t), ":")
	server := testbed.StartRedis(t, "redis8", "--cluster-enabled", "yes", "--cluster-port", bus)
	testbed.Must(t, server.Client.ClusterAddSlotsRange(t.Context(), 0, 16383).Err())
	testbed.Eventually(t, "the Cluster", func(ctx context.Context) error { return server.Client.Exists(ctx, "K").Err() })
	store := open(t, server.URL())
	t.Run("idempotency", func(t *testing.T) { storetest.Idempotency(t, store) })
	t.Run("rate limit", func(t *testing.T) { storetest.RateLimit(t, store) })
}

func TestRedisSurvivesAFlushOfScriptsAndARestart(t *testing.T) {
	server := testbed.StartRedis(t, "redis7", "--appendonly", "yes", "--appendfsync", "always")
	store := open(t, server.URL())
	guard, limiter := newGuard(t, idempotency.Config{Store: store}), newLimiter(t, ratelimit.Config{Store: store, Limit: 9, Window: time.Hour})
	for round, upset := range []func(){func() {}, func() { server.Client.ScriptFlush(t.Context()) }, func() { server.Kill(); server.Start() }} {
		upset()
		race(16, func(i int) {
			got, err := do(guard, fmt.Sprint(i), fmt.Sprint(round))
			if d, _ := limiter.Allow(t.Context(), fmt.Sprint(i)); got != "0" || d.Degraded || d.Remaining != 8-round {
				t.Errorf("round %d got %q, %v and %+v", round, got, err, d)
			}
		})
	}
}

func TestRedisLosesAReply(t *testing.T) {
	server := testbed.StartRedis(t, "redis8")
	proxy := testbed.StartProxy(t, server.Addr)
	store := open(t, "redis://"+proxy.Addr+"?min_retry_backoff=200ms")
	guard, limiter := newGuard(t, idempotency.Config{Store: store}), newLimiter(t, ratelimit.Config{Store: store, Limit: 9, Window: time.Hour})
	loseOne := func() {
		proxy.Fault("limit_data", `{"bytes":1}`)
		time.AfterFunc(100*time.Millisecond, proxy.Mend)
	}
	_, _ = do(guard, "so that the scripts are loaded", "")
	_, _ = limiter.Allow(t.Context(), "K")

	loseOne()
	if got, err := do(guard, "K", "ran"); got != "ran" {
		t.Errorf("a claim that was sent twice gave %v", err)
	}
	loseOne()
	lost, _ := limiter.Allow(t.Context(), "K")
	time.Sleep(500 * time.Millisecond)
	if next, _ := limiter.Allow(t.Context(), "K"); !lost.Degraded || next.Remaining != 6 {
		t.Errorf("a hit must be sent once, but got %+v, then %+v", lost, next)
	}
}

func TestRedisValuesOfAnotherKindFailAlone(t *testing.T) {
	server := testbed.StartRedis(t, "redis8")
	guard := newGuard(t, idempotency.Config{Store: open(t, server.URL())})
	server.Client.LPush(t.Context(), "onceguard:i:"+guard.ID(idempotency.Call{Op: "charge", Key: "0"}).String(), "x")
	race(64, func(i int) {
		if _, err := do(guard, fmt.Sprint(i), "ran"); errors.Is(err, idempotency.ErrStoreUnavailable) != (i == 0) {
			t.Errorf("key %d got %v", i, err)
		}
	})
}

func TestRedisClaimsWaitForReplicas(t *testing.T) {
	_, clusterURL := testbed.StartRedisCluster(t)
	for _, url := range []string{testbed.StartRedis(t, "redis8").URL(), clusterURL} {
		client, err := service.RedisClient(url)
		testbed.Must(t, err)
		store, err := redisstore.New(t.Context(), client, &redisstore.Options{WaitReplicas: 1, Timeout: time.Second})
		testbed.Must(t, err)
		if _, err := do(newGuard(t, idempotency.Config{Store: store}), "K", "ran"); !strings.Contains(fmt.Sprint(err), "WaitReplicas") {
			t.Errorf("with no replica, a claim gave %v", err)
		}
		testbed.Must(t, client.Close())
	}
}

// This is format version 1 too.
func TestGoldenLargeRecordOnRedis(t *testing.T) {
	server := testbed.StartRedis(t, "redis8")
	guard, long := newGuard(t, idempotency.Config{Store: open(t, server.URL())}), strings.Repeat("x", 40_000)
	_, _ = do(guard, "K", long)
	id := guard.ID(idempotency.Call{Op: "charge", Key: "K"})
	key := "onceguard:i:" + id.String()
	items := server.Client.LRange(t.Context(), key, 0, -1).Val()
	if len(items) != 1 || items[0][8:10] != "\x01\x02" || items[0][58:] != "\x00\""+long+`"` || server.Client.TTL(t.Context(), key).Val() <= 0 {
		t.Errorf("the key holds %.100q", items)
	}
	testbed.Must(t, guard.Forget(t.Context(), id))
	if got, err := do(guard, "K", "ran"); got != "ran" {
		t.Errorf("once it was forgotten, the key gave %v", err)
	}
}
