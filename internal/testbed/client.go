package testbed

import (
	"context"
	"encoding/json"
	"io"
	"net/http"
	"strings"
	"time"
)

// Reply is an HTTP answer. If none came, Status is 0 and Body says why.
type Reply struct {
	Status int
	Header http.Header
	Body   string
}

// Replayed reports whether the answer is marked as a replay.
func (r Reply) Replayed() bool { return r.Header.Get("Idempotent-Replay") == "true" }

// Code returns a refusal's code.
func (r Reply) Code() string {
	var problem struct{ Code string }
	_ = json.Unmarshal([]byte(r.Body), &problem) // any other answer has no code
	return problem.Code
}

var client = &http.Client{Timeout: 15 * time.Second, Transport: &http.Transport{MaxIdleConnsPerHost: 256}}

// Send sends a JSON body once, with headers given as names and values.
func Send(method, url, body string, headers ...string) Reply {
	req, err := http.NewRequestWithContext(context.Background(), method, url, strings.NewReader(body))
	if err != nil {
		return Reply{Body: err.Error()}
	}
	req.GetBody = nil // or the transport would re-send a keyed request by itself
	req.Header.Set("Content-Type", "application/json")
	for i := 0; i < len(headers); i += 2 {
		req.Header.Set(headers[i], headers[i+1])
	}
	resp, err := client.Do(req)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	defer resp.Body.Close()
	answer, err := io.ReadAll(resp.Body)
	if err != nil {
		return Reply{Body: err.Error()}
	}
	return Reply{resp.StatusCode, resp.Header, string(answer)}
}
