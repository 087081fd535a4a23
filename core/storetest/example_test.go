package storetest_test

import (
	"testing"

	"github.com/onceguard/onceguard/core/driver"
	"github.com/onceguard/onceguard/core/storetest"
)

func Example() {
	// This is the body of a test in the store's own package.
	_ = func(t *testing.T) {
		t.Helper()
		store := driver.NewMemory(driver.MemoryOptions{})
		storetest.Idempotency(t, store)
		storetest.RateLimit(t, store)
	}
}
