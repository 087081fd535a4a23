package e2e

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"

	"go.mongodb.org/mongo-driver/v2/mongo/options"

	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/internal/testbed"
	mongostore "github.com/onceguard/onceguard/stores/mongo"
)

// runsOnlyAfter checks that a key is refused until release is called, and runs then.
func runsOnlyAfter(t *testing.T, guard *idempotency.Guard, release func()) {
	t.Helper()
	if got, err := do(guard, "K", "ran"); !errors.Is(err, idempotency.ErrStoreUnavailable) {
		t.Errorf("a claim that could still be lost gave %q, %v", got, err)
	}
	release()
	testbed.Eventually(t, "the key to run", func(context.Context) error {
		_, err := do(guard, "K", "ran")
		return err
	})
}

func TestMongoRefusesACappedCollection(t *testing.T) {
	db := testbed.StartMongo(t).Client.Database("payments")
	testbed.Must(t, db.CreateCollection(t.Context(), "keys", options.CreateCollection().SetCapped(true).SetSizeInBytes(4096)))
	if _, err := mongostore.New(t.Context(), db.Collection("keys"), nil); !strings.Contains(fmt.Sprint(err), "capped") {
		t.Errorf("got %v", err)
	}
}

func TestMongoClaimsWaitForTheJournal(t *testing.T) {
	for name, replicated := range map[string]bool{"standalone": false, "replica set of one": true} {
		t.Run(name, func(t *testing.T) {
			m := testbed.StartMongo(t)
			if replicated {
				m.Replicate(t, 0)
			}
			guard := newGuard(t, idempotency.Config{Store: open(t, m.URL)})
			pause := func(mode string) {
				testbed.Must(t, m.Admin(t.Context(), fmt.Sprintf(`{"configureFailPoint": "pauseJournalFlusherBeforeFlush", "mode": %q}`, mode)))
			}
			pause("alwaysOn")
			testbed.Must(t, m.Admin(t.Context(), `{"waitForFailPoint": "pauseJournalFlusherBeforeFlush", "timesEntered": 1, "maxTimeMS": 30000}`))
			runsOnlyAfter(t, guard, func() { pause("off") })
		})
	}
}

func TestMongoClaimsWaitForAMajorityOnceThereIsOne(t *testing.T) {
	m := testbed.StartMongo(t)
	store := open(t, m.URL)
	secondary := m.Replicate(t, 1)[0]
	testbed.Eventually(t, "the store to reconnect", func(ctx context.Context) error {
		_, err := newGuard(t, idempotency.Config{Store: store}).Inspect(ctx, idempotency.ID{})
		return err
	})
	secondary.Pause()
	// The first claim finds out that the server has changed, and the second must wait for the secondary.
	runsOnlyAfter(t, newGuard(t, idempotency.Config{Store: store}), func() {
		runsOnlyAfter(t, newGuard(t, idempotency.Config{Store: store, Name: "second"}), secondary.Resume)
	})
}
