// Package service is the payments demo: one handler, on any framework and any store.
package service

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
)

// Handler answers a request's body with JSON, on any framework.
type Handler func(ctx context.Context, contentType string, body []byte) (status int, answer []byte)

// Charge makes up a charge. It takes the amount from JSON, a form or a multipart form.
func Charge(_ context.Context, contentType string, body []byte) (status int, answer []byte) {
	amount, err := strconv.ParseInt(strings.TrimSpace(amountIn(contentType, body)), 10, 64)
	if err != nil || amount <= 0 {
		return http.StatusBadRequest, []byte(`{"error":"send a positive whole amount, as UTF-8 JSON or a form"}` + "\n")
	}
	return http.StatusCreated, fmt.Appendf(nil, `{"chargeId":"ch_%s","amount":%d}`+"\n", rand.Text(), amount)
}

func amountIn(contentType string, body []byte) string {
	// JSON is tried whatever the type says, since curl -d calls everything a form.
	var charge struct{ Amount json.Number }
	if json.Unmarshal(bytes.TrimPrefix(body, []byte("\uFEFF")), &charge) == nil {
		return charge.Amount.String()
	}
	form := http.Request{Method: http.MethodPost, Header: http.Header{"Content-Type": {contentType}}, Body: io.NopCloser(bytes.NewReader(body))}
	return form.PostFormValue("amount")
}
