package web

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/onceguard/onceguard/core/idempotency"
)

var (
	errPanicked = errors.New("the handler panicked")
	errCutOff   = errors.New("timeout middleware cut the handler off")
	errSilent   = errors.New("the handler wrote nothing after its context or connection ended")
)

// statusError is the cause of a failure that has only a status.
type statusError int

func (e statusError) Error() string { return fmt.Sprintf("the handler answered %d", int(e)) }

// endingOf says what a status means, and whether it finishes a key by itself.
// late says that a deadline inside the guard has passed.
func endingOf(status int, late bool) (ending idempotency.Ending, final bool) {
	switch status {
	case http.StatusRequestTimeout, http.StatusBadGateway, http.StatusGatewayTimeout:
		return idempotency.Timeout, false
	case http.StatusUnauthorized, http.StatusForbidden, http.StatusNotFound, http.StatusMethodNotAllowed,
		http.StatusTooEarly, http.StatusTooManyRequests:
		ending = idempotency.Refusal
	default:
		switch {
		case status == 0 || status >= 500 && status <= 599:
			ending = idempotency.Fault
		case status >= 400:
			return idempotency.Refusal, true
		default:
			return idempotency.Success, true
		}
	}
	if late {
		ending = idempotency.Timeout
	}
	return ending, false
}

// judge says how an answer with the given status ends a run, and whether it is stored.
func judge(run *idempotency.Run, status int, late bool, err error) (ending idempotency.Ending, stored bool) {
	ending, final := endingOf(status, late)
	final = final && (ending == idempotency.Success || !run.Postponed(uint16(status)))
	return ending, final || status != 0 && run.Keeps(ending, err)
}

// fail ends a run whose answer is not stored.
func fail(run *idempotency.Run, ending idempotency.Ending, status int, err error) {
	if err == nil {
		err = statusError(status)
	}
	run.Fail(ending, err)
}

func succeeds(status int) bool { return status >= 200 && status <= 399 }

// wasAnswering reports whether err comes from encoding an answer, which a
// handler does once its work is done.
func wasAnswering(err error) bool {
	_, badType := errors.AsType[*json.UnsupportedTypeError](err)
	_, badValue := errors.AsType[*json.UnsupportedValueError](err)
	_, badMarshaler := errors.AsType[*json.MarshalerError](err)
	return badType || badValue || badMarshaler
}

// misrendered reports whether an error handler has made a failure of an error
// that would have committed the run's transaction.
func misrendered(run *idempotency.Run, status int) (idempotency.Ending, bool) {
	ending, final := endingOf(status, false)
	return ending, !final && run.Transactional()
}

// expired reports whether ctx's deadline has passed. Its Err would not tell,
// since timeout middleware cancels the context as it returns.
func expired(ctx context.Context) bool {
	deadline, ok := ctx.Deadline()
	return ok && !time.Now().Before(deadline)
}

// afterContext is what outer middleware gets back: its own lifetime, with the
// values that inner middleware added.
type afterContext struct {
	context.Context
	values context.Context
}

func (c afterContext) Value(key any) any {
	if key == idempotency.ContextKey {
		return c.Context.Value(key)
	}
	return c.values.Value(key)
}

func restoreContext(outer, inner context.Context) context.Context {
	if _, untouched := inner.(*idempotency.Run); untouched {
		return outer
	}
	return afterContext{outer, context.WithoutCancel(inner)}
}
