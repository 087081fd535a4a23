// Plans limits each account by its plan, and logins more strictly by address,
// behind a reverse proxy on the same host.
package main

import (
	"errors"
	"log"
	"net/http"
	"time"

	httpguard "github.com/onceguard/onceguard/adapters/nethttp"
	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

type account struct{ id, plan string }

// accounts stands in for authentication. Only a key that it knows names a
// count: otherwise a client could get a new quota by making one up.
var accounts = map[string]account{"key-free": {"acct_1", "free"}, "key-pro": {"acct_2", "pro"}}

func accountOf(r *http.Request) account { return accounts[r.Header.Get("X-Api-Key")] }

var plans = map[string][]ratelimit.Rule{
	"free": {{Limit: 20, Window: time.Minute}, {Limit: 1000, Window: 24 * time.Hour}},
	"pro":  {{Limit: 600, Window: time.Minute}},
}

func newAPI(store ratelimit.Store) (http.Handler, error) {
	api, apiErr := ratelimit.New(ratelimit.Config{Store: store, Name: "api", Limit: 10, Window: time.Minute})
	// With the store away, it is better that nobody logs in than that guesses go uncounted.
	logins, loginErr := ratelimit.New(ratelimit.Config{Store: store, Name: "login", Limit: 5, Window: 15 * time.Minute, OnOutage: ratelimit.RefuseAll})
	if err := errors.Join(apiErr, loginErr); err != nil {
		return nil, err
	}
	proxies := []string{"127.0.0.1", "::1"}
	byPlan := httpguard.RateLimit(api, &httpguard.RateLimitOptions{
		TrustedProxies: proxies,
		// A stranger has no id and no plan, so gets the limiter's own rule, by address.
		Key:   func(r *http.Request, _ string) string { return accountOf(r).id },
		Rules: func(r *http.Request) []ratelimit.Rule { return plans[accountOf(r).plan] },
	})
	byAddress := httpguard.RateLimit(logins, &httpguard.RateLimitOptions{TrustedProxies: proxies})

	ok := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNoContent) })
	mux := http.NewServeMux()
	mux.Handle("POST /login", byAddress(ok))
	mux.Handle("/", ok)
	return byPlan(mux), nil
}

func main() {
	api, err := newAPI(memstore.New(nil))
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal((&http.Server{Addr: "localhost:3000", Handler: api, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}
