package main

import (
	"context"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"testing"

	httpguard "github.com/onceguard/onceguard/adapters/nethttp"
	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/examples/payments/service"
	"github.com/onceguard/onceguard/internal/testbed"
)

func TestSettling(t *testing.T) {
	url := testbed.StartRedis(t, "redis8").URL()
	store, closeStore, err := service.OpenStore(t.Context(), url)
	testbed.Must(t, err)
	defer closeStore()
	unknown := make(chan string, 8)
	guard, err := idempotency.New(idempotency.Config{Store: store, Logger: slog.New(slog.DiscardHandler), Observe: func(_ context.Context, e idempotency.Event) {
		if e.Outcome == idempotency.OutcomeUnknown {
			unknown <- e.ID.String()
		}
	}})
	testbed.Must(t, err)
	server := httptest.NewServer(httpguard.Idempotency(guard, nil)(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.WriteHeader(http.StatusGatewayTimeout)
	})))
	defer server.Close()

	for want, finding := range map[int][]string{http.StatusCreated: {"charged", "{}"}, http.StatusGatewayTimeout: {"not-charged"}} {
		retry := func() testbed.Reply {
			return testbed.Send(http.MethodPost, server.URL, "{}", "Idempotency-Key", finding[0])
		}
		if retry(); retry().Code() != "outcome_unknown" {
			t.Fatal("the outcome is not unknown")
		}
		args := append([]string{url, <-unknown}, finding...)
		testbed.Must(t, run(t.Context(), args))
		if run(t.Context(), args) == nil {
			t.Error("a key was settled twice")
		}
		if got := retry(); got.Status != want {
			t.Errorf("after %s, a retry got %+v", finding, got)
		}
	}
}
