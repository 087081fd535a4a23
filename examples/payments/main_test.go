package main

import (
	"net/http"
	"os"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/onceguard/onceguard/examples/payments/service"
	"github.com/onceguard/onceguard/internal/testbed"
)

// TestMain lets the tests run this binary as the demo.
func TestMain(m *testing.M) {
	if os.Getenv("RUN_DEMO") != "" {
		main()
		return
	}
	os.Exit(m.Run())
}

func TestDemo(t *testing.T) {
	for _, framework := range service.Frameworks() {
		t.Run(framework, func(t *testing.T) {
			demo := testbed.NewServer(t)
			demo.Env = []string{"RUN_DEMO=1"}
			demo.Start(os.Args[0], "-addr", demo.Addr, "-framework", framework)
			url := "http://" + demo.Addr
			charge := func(key, body string) testbed.Reply {
				return testbed.Send(http.MethodPost, url+"/charge", body, "Idempotency-Key", key)
			}

			first, again := charge("a", `{"amount": 500}`), charge("a", `{"amount": 500}`)
			if first.Status != http.StatusCreated || !strings.Contains(first.Body, "chargeId") || again.Body != first.Body || !again.Replayed() {
				t.Errorf("got %+v, then %+v", first, again)
			}
			if other := charge("a", `{"amount": 900}`); other.Status != http.StatusConflict || other.Code() != "idempotency_key_reused" {
				t.Errorf("another amount got %+v", other)
			}
			var duplicates sync.WaitGroup
			runs := make(chan string, 64)
			for range cap(runs) {
				duplicates.Go(func() {
					if r := charge("b", `{"amount": 500}`); r.Status == http.StatusCreated && !r.Replayed() {
						runs <- r.Body
					}
				})
			}
			if duplicates.Wait(); len(runs) != 1 {
				t.Errorf("64 duplicates ran %d times", len(runs))
			}
			for n := 68; n <= 100; n++ {
				if r := charge(strconv.Itoa(n), `{"amount": 1}`); r.Status != http.StatusCreated {
					t.Fatalf("request %d got %+v", n, r)
				}
			}
			last := charge("101", `{"amount": 1}`)
			if wait, _ := strconv.Atoi(last.Header.Get("Retry-After")); last.Code() != "rate_limited" || wait < 840 || wait > 900 {
				t.Errorf("request 101 got %+v", last)
			}
			metrics := testbed.Send(http.MethodGet, url+"/metrics", "").Body
			if !strings.Contains(metrics, "onceguard_idempotency_decisions_total{") || !strings.Contains(metrics, `outcome="refused"} 1`) {
				t.Errorf("the metrics are %s", metrics)
			}
		})
	}
}
