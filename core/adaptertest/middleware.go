package adaptertest

import (
	"fmt"
	"net/http"
	"strings"
	"time"

	"github.com/onceguard/onceguard/core/web"
)

// bothSides runs a case with the middleware inside the guard, and then outside.
func (r *rig[C, M]) bothSides(name string, middleware M, handler func(*rig[C, M]) Handler, check func(r *rig[C, M], inside bool)) {
	r.rule(name+" inside", func(r *rig[C, M]) {
		r.serve(handler(r), r.guard(nil), middleware)
		check(r, true)
	})
	r.rule(name+" outside", func(r *rig[C, M]) {
		r.serve(handler(r), middleware, r.guard(nil))
		check(r, false)
	})
}

func middlewareCases[C, M any](r *rig[C, M]) {
	first := func(h Handler) func(*rig[C, M]) Handler { return func(r *rig[C, M]) Handler { return r.once(h) } }
	r.bothSides("recovery", r.Recover, first(panics), func(r *rig[C, M], _ bool) {
		r.post().is(http.StatusInternalServerError)
		r.isFreed()
	})
	r.bothSides("CORS", r.CORS, first(answers(http.StatusCreated)), func(r *rig[C, M], _ bool) {
		origin := header("Origin", "https://shop.test")
		answer := r.post(origin).is(http.StatusCreated).has("Access-Control-Allow-Origin", "*")
		r.post(origin).replays(answer).has("Access-Control-Allow-Origin", "*").has("Vary", answer.header["Vary"]...)
	})
	if r.Errors != nil {
		r.bothSides("an error renderer", r.Errors(), first(fails(errDeclined)), func(r *rig[C, M], inside bool) {
			if answer := r.post().is(http.StatusUnprocessableEntity); inside {
				r.isFinished(answer)
			} else {
				r.isFreed()
			}
		})
	}
	r.rule("authentication inside the guard does not use up the key", func(r *rig[C, M]) {
		r.serve(r.charge, r.guard(nil), r.Middleware(func(x *Exchange) bool {
			return x.Header("Authorization") != "" || x.Send(http.StatusUnauthorized, []byte("{}")) != nil
		}))
		r.post().is(http.StatusUnauthorized)
		r.post(header("Authorization", "a")).isFresh(http.StatusCreated)
	})
	innerGuardCases(r)
	gzipCases(r)
	timeoutCases(r)
}

func innerGuardCases[C, M any](r *rig[C, M]) {
	r.rule("an inner guard's refusal for now does not use up the outer key", func(r *rig[C, M]) {
		started, finish := make(chan struct{}), make(chan struct{})
		r.serve(r.once(func(*Exchange) error {
			close(started)
			<-finish
			return errDeclined
		}), r.guard(nil), r.guard(&web.IdempotencyOptions[C]{Key: func(C) string { return "order" }}))
		other := r.later(key("L"))
		await(r.t, "the handler", started)
		func() {
			defer close(finish)
			r.post().isInProgress()
		}()
		await(r.t, "the first answer", other)
		r.isFreed()
	})
}

func gzipCases[C, M any](r *rig[C, M]) {
	text, accept := `"`+strings.Repeat("compress me ", 500)+`"`, header("Accept-Encoding", "gzip")
	plain := func(*rig[C, M]) Handler {
		return func(x *Exchange) error { return x.Send(http.StatusCreated, []byte(text)) }
	}
	r.bothSides("gzip", r.Gzip, plain, func(r *rig[C, M], inside bool) {
		answer := r.post(accept).says(text).has("Content-Encoding", "gzip")
		r.post(accept).replays(answer).has("Content-Encoding", "gzip")
		if again := r.post().replays(answer); !inside {
			again.has("Content-Encoding")
		}
		answer = r.post(key("L")).says(text).has("Content-Encoding")
		r.post(key("L"), accept).replays(answer)
	})
	if r.Errors != nil {
		r.rule("gzip inside does not turn an error into an answer", func(r *rig[C, M]) {
			r.serve(r.once(fails(errDeclined)), r.Errors(), r.guard(nil), r.Gzip)
			r.post(accept)
			r.isFreed()
		})
	}
	r.rule("a handler may compress by itself", func(r *rig[C, M]) {
		r.serve(func(x *Exchange) error {
			x.AddHeader("Content-Encoding", "gzip")
			return x.Send(http.StatusCreated, gzipped(text))
		})
		r.isFinished(r.post().says(text))
	})
}

func timeoutCases[C, M any](r *rig[C, M]) {
	const timeout = 40 * time.Millisecond
	for i, middleware := range r.Timeouts {
		for name, then := range map[string]Handler{
			"answers late":   answers(http.StatusCreated),
			"answers 500":    answers(http.StatusInternalServerError),
			"writes nothing": fails(nil),
			"fails":          func(x *Exchange) error { return x.Context.Err() },
		} {
			slow := func(*rig[C, M]) Handler {
				return func(x *Exchange) error {
					<-x.Context.Done()
					time.Sleep(timeout) // so that the middleware answers first, if it will
					return then(x)
				}
			}
			r.bothSides(fmt.Sprintf("timeout %d, over a handler that %s,", i, name), middleware(timeout), slow, func(r *rig[C, M], _ bool) {
				r.post()
				r.ended()
				if retry := r.post(); retry.status == http.StatusCreated && name == "answers late" {
					retry.has("Idempotent-Replay", "true").says(`{"said":"so"}`)
					r.ran(1)
				} else {
					r.isAbandoned()
				}
			})
		}
		r.bothSides(fmt.Sprintf("timeout %d, not reached,", i), middleware(patience), func(r *rig[C, M]) Handler {
			return r.once(answers(http.StatusServiceUnavailable))
		}, func(r *rig[C, M], _ bool) {
			r.post().is(http.StatusServiceUnavailable)
			answer := r.post().isFresh(http.StatusCreated)
			r.post().replays(answer)
		})
	}
}
