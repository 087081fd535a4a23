package web

import (
	"net/http"
	"reflect"
)

var redirectType = reflect.TypeOf(http.RedirectHandler("/", http.StatusTemporaryRedirect))

// Redirect returns the handler with which next, if it is a ServeMux, would
// redirect a keyed request, as from "//charge" to "/charge"; or else nil. Call
// that unguarded: it has no effect, and its client comes back with the same key
// and another path.
func (m *Idempotency[C]) Redirect(next http.Handler, r *http.Request) http.Handler {
	mux, ok := next.(*http.ServeMux)
	if !ok || !m.concerns(&request{header: r.Header}) {
		return nil
	}
	if handler, _ := mux.Handler(r); reflect.TypeOf(handler) == redirectType {
		return handler
	}
	return nil
}
