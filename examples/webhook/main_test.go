package main

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	standardwebhooks "github.com/standard-webhooks/standard-webhooks/libraries/go"

	"github.com/onceguard/onceguard/internal/testbed"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func TestAnEventIsHandledOnce(t *testing.T) {
	const genuine, forged = "whsec_c2VjcmV0", "whsec_Z3Vlc3M="
	var elapsed, calls atomic.Int64
	store := memstore.New(&memstore.Options{Now: func() time.Time { return time.Now().Add(time.Duration(elapsed.Load())) }})
	receiver, err := newReceiver(store, genuine, func(event) error {
		if calls.Add(1) == 1 {
			return errors.New("the database is away")
		}
		return nil
	})
	testbed.Must(t, err)
	server := httptest.NewServer(receiver)
	defer server.Close()

	for attempt, want := range []struct {
		secret        string
		status, calls int
	}{{forged, 401, 0}, {genuine, 500, 1}, {genuine, 204, 2}, {forged, 401, 2}, {genuine, 204, 2}, {genuine, 204, 2}} {
		signer, err := standardwebhooks.NewWebhook(want.secret)
		testbed.Must(t, err)
		body, now := fmt.Sprintf(`{"id":"evt_1","type":"paid","attempt":%d}`, attempt), time.Now()
		signature, err := signer.Sign("msg", now, []byte(body))
		testbed.Must(t, err)
		got := testbed.Send(http.MethodPost, server.URL, body, "Webhook-Id", "msg", "Webhook-Timestamp", fmt.Sprint(now.Unix()), "Webhook-Signature", signature)
		if got.Status != want.status || int(calls.Load()) != want.calls {
			t.Errorf("delivery %d got %+v after %d calls, want %+v", attempt, got, calls.Load(), want)
		}
		elapsed.Add(int64(24 * time.Hour))
	}
}
