package web

import (
	"net/http"
	"runtime"
)

// http.TimeoutHandler answers 503 while its handler runs on, so that answer
// must not free the key. It usually has no Content-Type. Where middleware has
// set one, only the call stack tells it from a handler's own 503: it writes its
// own message with io.WriteString, and a handler's answer with Write.

// timeoutHandlerCalls returns the function that http.TimeoutHandler has called,
// if it is on the stack.
func timeoutHandlerCalls() (callee string) {
	var stack [64]uintptr
	frames := runtime.CallersFrames(stack[:runtime.Callers(2, stack[:])])
	for more := true; more; {
		var frame runtime.Frame
		if frame, more = frames.Next(); frame.Function == "net/http.(*timeoutHandler).ServeHTTP" {
			return callee
		}
		callee = frame.Function
	}
	return ""
}

func (r *Recorder) watchHeader() {
	r.timedOut = r.status == http.StatusServiceUnavailable && timeoutHandlerCalls() != ""
}

func (r *Recorder) watchWrite() {
	if r.timedOut && r.size == 0 {
		callee := timeoutHandlerCalls()
		r.timedOut = callee == "" || callee == "io.WriteString"
	}
}

func (r *Recorder) fromTimeoutHandler() bool {
	return r.timedOut || r.status == http.StatusServiceUnavailable && r.size > 0 && r.untyped
}
