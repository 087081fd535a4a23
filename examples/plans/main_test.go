package main

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"

	"github.com/onceguard/onceguard/internal/testbed"
	memstore "github.com/onceguard/onceguard/stores/memory"
)

func TestEachCallerGetsItsOwnLimit(t *testing.T) {
	api, err := newAPI(memstore.New(nil))
	testbed.Must(t, err)
	server := httptest.NewServer(api)
	defer server.Close()
	for _, c := range []struct {
		path, key, address string
		want               int
	}{
		{"/", "key-free", "203.0.113.1", 20},
		{"/", "key-pro", "203.0.113.1", 30},
		{"/", "made up", "203.0.113.1", 10},
		{"/", "made up too", "203.0.113.1", 0},
		{"/login", "", "203.0.113.2", 5},
		{"/login", "", "203.0.113.3", 5},
	} {
		passed := 0
		for i := range 30 {
			forwarded := fmt.Sprintf("198.51.100.%d, %s", i, c.address) // the client's own claim, then the proxy's
			if testbed.Send(http.MethodPost, server.URL+c.path, "", "X-Api-Key", c.key, "X-Forwarded-For", forwarded).Status == http.StatusNoContent {
				passed++
			}
		}
		if passed != c.want {
			t.Errorf("%+v: %d passed", c, passed)
		}
	}
}
