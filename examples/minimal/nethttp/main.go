// This is the least that puts both guards on net/http.
package main

import (
	"crypto/rand"
	"log"
	"net/http"
	"time"

	httpguard "github.com/onceguard/onceguard/adapters/nethttp"
	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/ratelimit"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func main() {
	store := memstore.New(nil)
	guard, err := idempotency.New(idempotency.Config{Store: store})
	if err != nil {
		log.Fatal(err)
	}
	limiter, err := ratelimit.New(ratelimit.Config{Store: store, Name: "api", Limit: 100, Window: 15 * time.Minute})
	if err != nil {
		log.Fatal(err)
	}

	mux := http.NewServeMux()
	mux.HandleFunc("POST /charge", func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusCreated)
		_, _ = w.Write([]byte(rand.Text()))
	})
	handler := httpguard.RateLimit(limiter, nil)(httpguard.Idempotency(guard, nil)(mux))
	server := &http.Server{Addr: "localhost:3000", Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	log.Fatal(server.ListenAndServe())
}
