package e2e

import (
	"context"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/onceguard/onceguard/internal/testbed"
)

func TestNoKeyRunsTwice(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db database) {
		f, keys := newFleet(t, node{Store: db.url}), 2000
		if *long {
			keys = 20_000
		}
		f.load(keys, func() {})
		f.audit(f.fileLedger, allowance{})
	})
}

func TestASharedLimitIsExact(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db database) {
		f := newFleet(t, node{Store: db.url, Limit: 100})
		var admitted atomic.Int32
		race(64, func(i int) {
			for range 8 {
				if testbed.Send(http.MethodPost, "http://"+f.nodes[i%3].Addr+"/charge", "K").Status != http.StatusTooManyRequests {
					admitted.Add(1)
				}
			}
		})
		if ran := len(f.fileLedger()["K"]); admitted.Load() != 100 || ran != 100 {
			t.Errorf("%d were admitted, and %d ran", admitted.Load(), ran)
		}
	})
}

const lease = 2 * time.Second

func TestInstancesAreKilled(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db database) {
		f := newFleet(t, node{Store: db.url, Lease: lease})
		f.survives(allowance{unknown: true}, f.killANode, f.killANode)
	})
}

func TestInstancesArePausedPastTheirLeases(t *testing.T) {
	eachDatabase(t, func(t *testing.T, db database) {
		f := newFleet(t, node{Store: db.url, Lease: lease})
		f.survives(allowance{}, func() {
			n := f.anyNode()
			n.Pause()
			time.Sleep(lease + time.Second)
			n.Resume()
		})
	})
}

func TestTheStoreFails(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		f := newFleet(t, node{Store: b.url, Lease: lease})
		spoil := func(kind, attributes string, d time.Duration) func() {
			return func() {
				b.proxy.Fault(kind, attributes)
				f.wait(d)
				b.proxy.Mend()
			}
		}
		f.survives(allowance{},
			func() { b.Kill(); b.Start() },
			spoil("timeout", `{"timeout":0}`, lease),
			spoil("latency", `{"latency":2500}`, lease),
			spoil("limit_data", `{"bytes":20000}`, time.Second),
			spoil("reset_peer", `{"timeout":0}`, 100*time.Millisecond),
		)
	})
}

func TestTheStoreFills(t *testing.T) {
	eachBackend(t, func(t *testing.T, b backend) {
		f := newFleet(t, node{Store: b.url, Lease: lease})
		f.survives(allowance{gone: true}, func() {
			b.fill(true)
			f.wait(500 * time.Millisecond)
			b.fill(false)
		})
	})
}

func TestClusterSlotsMoveAndScriptsAreFlushed(t *testing.T) {
	masters, url := testbed.StartRedisCluster(t)
	f, ctx := newFleet(t, node{Store: url, Lease: lease}), t.Context()
	from, to, slot := masters[0], masters[1], 0
	f.survives(allowance{}, func() {
		for _, m := range masters {
			testbed.Must(t, m.Client.ScriptFlush(ctx).Err())
		}
	}, func() {
		source, target := from.Client.ClusterMyID(ctx).Val(), to.Client.ClusterMyID(ctx).Val()
		set := func(m testbed.Redis, first int, state, id string) {
			for s := first; s < first+500; s++ {
				testbed.Must(t, m.Client.Do(ctx, "cluster", "setslot", s, state, id).Err())
			}
		}
		// Many at once, so that some of the keys in use are in a slot that is on the move.
		set(to, slot, "importing", source)
		set(from, slot, "migrating", target)
		for s := slot; s < slot+500; s++ {
			for _, key := range from.Client.ClusterGetKeysInSlot(ctx, s, 1000).Val() {
				testbed.Must(t, from.Client.Migrate(ctx, "127.0.0.1", to.Port(), key, 0, 5*time.Second).Err())
			}
		}
		set(to, slot, "node", target)
		set(from, slot, "node", target)
		slot += 500
	})
}

func TestSentinelFailsOver(t *testing.T) {
	master, url := testbed.StartSentinel(t)
	f := newFleet(t, node{Store: url, Lease: lease})
	f.survives(allowance{}, master.Kill)
}

func TestMongoStepsDown(t *testing.T) {
	set := testbed.StartMongoReplicaSet(t)
	f := newFleet(t, node{Store: set.URL, Lease: lease})
	f.survives(allowance{}, func() {
		testbed.Eventually(t, "a step-down", func(ctx context.Context) error {
			return set.Admin(ctx, `{"replSetStepDown": 4, "secondaryCatchUpPeriodSecs": 3}`)
		})
	})
}
