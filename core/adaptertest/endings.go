package adaptertest

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"net/http"

	"github.com/onceguard/onceguard/core/idempotency"
)

var errDeclined = errors.New("declined")

func fails(err error) Handler { return func(*Exchange) error { return err } }

func panics(*Exchange) error { panic("the handler's own") }

// keeping calls Keep with the framework's own context, if that is one.
func keeping(next Handler) Handler {
	return func(x *Exchange) error {
		ctx := x.Own
		if ctx == nil {
			ctx = x.Context
		}
		if err := idempotency.Keep(ctx); err != nil {
			return err
		}
		return next(x)
	}
}

func releasing(next Handler) Handler {
	return func(x *Exchange) error {
		idempotency.Release(x.Context)
		return next(x)
	}
}

// ends checks that the handler's first answer has the given status, and leaves the key as outcome says.
func (r *rig[C, M]) ends(name string, handler Handler, status int, outcome idempotency.Outcome, configure ...func(*idempotency.Config)) {
	r.rule(fmt.Sprintf("%s is %s", name, outcome), func(r *rig[C, M]) {
		for _, change := range configure {
			change(&r.config)
		}
		r.serve(r.once(handler), r.Recover, r.guard(nil))
		first := r.post()
		if status != 0 {
			first.isFresh(status)
		}
		switch outcome {
		case idempotency.OutcomeFinished:
			r.isFinished(first)
		case idempotency.OutcomeFreed:
			r.isFreed()
		default:
			r.post(jsonBody("{}")).isReused()
			r.isAbandoned()
		}
	})
}

func endingCases[C, M any](r *rig[C, M]) {
	const finished, freed, abandoned = idempotency.OutcomeFinished, idempotency.OutcomeFreed, idempotency.OutcomeAbandoned
	for outcome, statuses := range map[idempotency.Outcome][]int{
		finished:  {200, 202, 204, 303, 400, 402, 409, 422},
		freed:     {401, 403, 404, 405, 425, 429, 500, 501, 503},
		abandoned: {408, 502, 504},
	} {
		for _, status := range statuses {
			handler := answers(status)
			if status == http.StatusNoContent {
				handler = func(x *Exchange) error { return x.Send(status, nil) }
			}
			r.ends(fmt.Sprint("answering ", status), handler, status, outcome)
			if r.StatusError != nil && status >= 400 {
				r.ends(fmt.Sprint("returning ", status), fails(r.StatusError(status)), status, outcome)
			}
		}
	}
	keepFailures := func(c *idempotency.Config) { c.KeepFailures = true }
	r.ends("writing nothing", fails(nil), 200, finished)
	r.ends("a panic", panics, 500, freed)
	r.ends("an error", fails(errDeclined), 0, freed)
	r.ends("a panic after a success", func(x *Exchange) error { return errors.Join(r.charge(x), panics(x)) }, 0, abandoned)
	r.ends("a panic after a redirect", func(x *Exchange) error { return errors.Join(answers(303)(x), panics(x)) }, 0, abandoned)
	r.ends("500 after Keep", keeping(answers(500)), 500, finished)
	r.ends("401 after Keep", keeping(answers(401)), 401, finished)
	r.ends("504 after Keep", keeping(answers(504)), 504, abandoned)
	r.ends("a panic after Keep", keeping(panics), 500, abandoned)
	r.ends("504 after Release", releasing(answers(504)), 504, freed)
	r.ends("500 after Keep and Release", keeping(releasing(answers(500))), 500, freed)
	r.ends("500 with KeepFailures", answers(500), 500, finished, keepFailures)
	r.ends("401 with KeepFailures", answers(401), 401, freed, keepFailures)
	r.ends("a panic with KeepFailures", panics, 500, abandoned, keepFailures)
	if r.Errors != nil {
		r.ends("an error after Keep", keeping(fails(errDeclined)), 0, abandoned)
		_, unencodable := json.Marshal(math.NaN())
		r.ends("an answer that cannot be encoded", fails(unencodable), 0, abandoned)
		r.ends("a timeout error", fails(fmt.Errorf("charging: %w", context.DeadlineExceeded)), 0, abandoned)
	}
	if r.StatusError != nil {
		r.ends("returning 500 after Keep", keeping(fails(r.StatusError(500))), 500, finished)
	}
	r.rule("Keep works under a context made from the framework's own", func(r *rig[C, M]) {
		r.serve(keeping(answers(http.StatusInternalServerError)), r.Middleware(func(x *Exchange) bool {
			if x.Own != nil {
				x.SetContext(context.WithoutCancel(x.Own))
			}
			return true
		}), r.guard(nil))
		r.isFinished(r.post().is(http.StatusInternalServerError))
	})
	r.rule("the provider key is the same on every attempt", func(r *rig[C, M]) {
		r.serve(func(x *Exchange) error {
			return x.Send(http.StatusInternalServerError, []byte(idempotency.ProviderKey(x.Context)))
		})
		first := r.post().body
		if again, other := r.post().body, r.post(key("L")).body; len(first) != 32 || again != first || other == first {
			r.t.Errorf("got %q, then %q, and %q for another key", first, again, other)
		}
	})
	r.rule("RerunAbandoned resumes", func(r *rig[C, M]) {
		r.config.RerunAbandoned = true
		r.serve(func(x *Exchange) error {
			if !idempotency.Resuming(x.Context) {
				return answers(http.StatusGatewayTimeout)(x)
			}
			return r.charge(x)
		})
		r.post().is(http.StatusGatewayTimeout)
		second := r.post().isFresh(http.StatusCreated)
		r.post().replays(second)
	})
}
