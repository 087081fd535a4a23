// Webhook receives signed events, and handles each once however often it is delivered.
//
//	WEBHOOK_SECRET=whsec_c2VjcmV0 go run ./examples/webhook
package main

import (
	"bytes"
	"encoding/json"
	"errors"
	"io"
	"log"
	"net/http"
	"os"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	httpguard "github.com/onceguard/onceguard/adapters/nethttp"
	"github.com/onceguard/onceguard/core/fingerprint"
	"github.com/onceguard/onceguard/core/idempotency"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

type event struct {
	ID   string `json:"id"`
	Type string `json:"type"`
}

func readEvent(r *http.Request) (e event) {
	_ = json.NewDecoder(r.Body).Decode(&e) // with no id, the guard refuses the request
	return e
}

func newReceiver(store idempotency.Store, secret string, handle func(event) error) (http.Handler, error) {
	if secret == "" {
		return nil, errors.New("set WEBHOOK_SECRET")
	}
	signer, err := standardwebhooks.NewWebhook(secret)
	if err != nil {
		return nil, err
	}
	// The sender retries for three days, so a day's memory would not be enough.
	guard, err := idempotency.New(idempotency.Config{Store: store, Name: "webhooks", TTL: 7 * 24 * time.Hour})
	if err != nil {
		return nil, err
	}
	once := httpguard.Idempotency(guard, &httpguard.IdempotencyOptions{
		Required: true,
		Scope:    func(*http.Request) string { return "billing" },
		Key:      func(r *http.Request) string { return readEvent(r).ID },
		// Deliveries of one event differ in fields such as the attempt count.
		Fingerprint: func(r *http.Request, _ []byte) fingerprint.Sum { return fingerprint.Bytes([]byte(readEvent(r).Type)) },
	})
	// The signature comes first, so that a forger can neither use up an id nor read an answer.
	return verified(signer, once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if err := handle(readEvent(r)); err != nil {
			http.Error(w, "try again", http.StatusInternalServerError)
			return
		}
		w.WriteHeader(http.StatusNoContent)
	}))), nil
}

func verified(signer *standardwebhooks.Webhook, next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(http.MaxBytesReader(w, r.Body, 1<<20))
		if err != nil || signer.Verify(body, r.Header) != nil {
			http.Error(w, "bad signature", http.StatusUnauthorized)
			return
		}
		r.Body = io.NopCloser(bytes.NewReader(body))
		next.ServeHTTP(w, r)
	})
}

func main() {
	receiver, err := newReceiver(memstore.New(nil), os.Getenv("WEBHOOK_SECRET"), func(e event) error {
		log.Printf("handled %q", e.ID)
		return nil
	})
	if err != nil {
		log.Fatal(err)
	}
	log.Fatal((&http.Server{Addr: "localhost:3000", Handler: receiver, ReadHeaderTimeout: 10 * time.Second}).ListenAndServe())
}
