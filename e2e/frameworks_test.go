package e2e

import (
	"net/http"
	"path/filepath"
	"testing"

	"github.com/onceguard/onceguard/examples/payments/service"
	"github.com/onceguard/onceguard/internal/testbed"
)

func TestAKeyReplaysThroughEveryFramework(t *testing.T) {
	store, urls := testbed.StartRedis(t, "redis8").URL(), map[string]string{}
	for _, framework := range service.Frameworks() {
		n := node{Framework: framework, Store: store, Ledger: filepath.Join(t.TempDir(), "ledger"), Limit: 1000}
		urls[framework] = "http://" + n.start(t).Addr + "/charge?b=%C3%A9&a=1"
	}
	part := func(disposition, content string) string {
		return "--x\r\nContent-Disposition: form-data; " + disposition + "\r\n\r\n" + content + "\r\n"
	}
	for contentType, body := range map[string]string{
		"application/json":                  `{"amount":500}`,
		"application/x-www-form-urlencoded": "b=2&a=1",
		"multipart/form-data; boundary=x":   part(`name="b"; filename="dir/é.txt"`, "file") + part(`name="b"`, "2") + part("name=a", "1") + "--x--\r\n",
	} {
		for origin, url := range urls {
			send := func(url string) testbed.Reply {
				return testbed.Send(http.MethodPost, url, body, "Idempotency-Key", origin+contentType, "Content-Type", contentType, "Cookie", `z="1";a=2; bare`)
			}
			first := send(url)
			for framework, url := range urls {
				if got := send(url); !got.Replayed() || got.Status != http.StatusCreated || got.Body != first.Body || got.Header.Get("Content-Type") != "application/json" {
					t.Errorf("%s: %s gave %+v, and then %s gave %+v", contentType, origin, first, framework, got)
				}
			}
		}
	}
}
