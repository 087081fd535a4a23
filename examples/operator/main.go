// Operator settles an HTTP key whose outcome is unknown. Take the key's id from
// the log, look its provider key up downstream, and then say what happened:
//
//	go run ./examples/operator STORE-URL ID                    shows the state and the provider key
//	go run ./examples/operator STORE-URL ID charged '{"id":1}' retries now replay this as a 201
//	go run ./examples/operator STORE-URL ID not-charged        retries now run
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"net/http"
	"os"

	"github.com/onceguard/onceguard/core/idempotency"
	"github.com/onceguard/onceguard/core/web"
	"github.com/onceguard/onceguard/examples/payments/service"
)

var errUsage = errors.New("usage: operator STORE-URL ID [charged JSON | not-charged]")

func settle(ctx context.Context, guard *idempotency.Guard, idText string, finding ...string) (status idempotency.Status, err error) {
	id, err := idempotency.ParseID(idText)
	if err == nil {
		status, err = guard.Inspect(ctx, id)
	}
	switch {
	case err != nil || len(finding) == 0:
		return status, err
	case status.State != idempotency.StateAbandoned:
		return status, fmt.Errorf("the key is %s, so there is nothing to settle", status.State)
	case len(finding) == 1 && finding[0] == "not-charged":
		err = guard.Forget(ctx, id)
	case len(finding) == 2 && finding[0] == "charged":
		var answer []byte
		if answer, err = web.EncodeAnswer(http.StatusCreated, http.Header{"Content-Type": {"application/json"}}, []byte(finding[1])); err == nil {
			err = guard.Resolve(ctx, id, answer)
		}
	default:
		err = errUsage
	}
	if err != nil {
		return status, err
	}
	return guard.Inspect(ctx, id)
}

func run(ctx context.Context, args []string) error {
	if len(args) < 2 {
		return errUsage
	}
	store, closeStore, err := service.OpenStore(ctx, args[0])
	if err != nil {
		return err
	}
	defer closeStore()
	// Give it the service's own TTL and encryption keys.
	guard, err := idempotency.New(idempotency.Config{Store: store})
	if err != nil {
		return err
	}
	status, err := settle(ctx, guard, args[1], args[2:]...)
	if err == nil {
		fmt.Println(status.State, status.ProviderKey)
	}
	return err
}

func main() {
	if err := run(context.Background(), os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}
