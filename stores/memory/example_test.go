package memstore_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func Example() {
	store := memstore.New(&memstore.Options{MaxBytes: 256 << 20})
	limiter, err := ratelimit.New(ratelimit.Config{Store: store, Name: "api", Limit: 100, Window: time.Minute})
	if err != nil {
		log.Fatal(err)
	}
	decision, _ := limiter.Allow(context.Background(), "acct_1")
	fmt.Println(decision.Remaining, store.Len())
	// Output: 99 1
}
