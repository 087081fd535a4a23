package web

import (
	"bytes"
	"context"
	"crypto/tls"
	"errors"
	"io"
	"mime/multipart"
	"net"
	"net/http"
	"sync"
	"syscall"

	"github.com/onceguard/onceguard/core/idempotency"
)

// Buffered describes an exchange whose request and response are objects in
// memory. fasthttp's types have these methods. Whatever they return is valid
// only during the request, and whatever they are given is copied.
type Buffered struct {
	// Conn is a *fasthttp.RequestCtx.
	Conn interface {
		Method() []byte
		RequestURI() []byte
		Conn() net.Conn
		RemoteAddr() net.Addr
		TLSConnectionState() *tls.ConnectionState
		Hijacked() bool
		SetConnectionClose()
		UserValue(key any) any
		SetUserValue(key, value any)
	}
	// Request is a *fasthttp.Request.
	Request interface {
		Body() []byte
		BodyStream() io.Reader
		SetBodyStream(body io.Reader, size int)
		MultipartForm() (*multipart.Form, error)
	}
	// RequestHeader is a *fasthttp.RequestHeader.
	RequestHeader interface {
		Host() []byte
		ContentLength() int
		MultipartFormBoundary() []byte
		Peek(name string) []byte
		VisitAll(visit func(name, value []byte))
	}
	// Response is a *fasthttp.Response.
	Response interface {
		StatusCode() int
		SetStatusCode(status int)
		Body() []byte
		SetBodyString(body string)
		IsBodyStream() bool
	}
	// ResponseHeader is a *fasthttp.ResponseHeader.
	ResponseHeader interface {
		Peek(name string) []byte
		SetCanonical(name, value []byte)
		Add(name, value string)
		Del(name string)
		VisitAll(visit func(name, value []byte))
	}
}

// Framework is what the rules need of a framework on the buffered model.
type Framework[C any] struct {
	// Exchange describes c's request and response.
	Exchange func(c C) Buffered
	// Method returns the method that the request is routed by, which middleware
	// may have overridden.
	Method func(c C) string
	// Next calls the rest of the chain.
	Next func(c C) error
	// Context and SetContext reach the context that handlers pass on.
	Context    func(c C) context.Context
	SetContext func(c C, ctx context.Context)
	// Status returns the status that err stands for, or 0.
	Status func(err error) int
	// Render writes err as the response.
	Render func(c C, err error) error
	// CutOff reports whether timeout middleware inside the guard answered for
	// the handler, which may still be using c. It is not asked if the chain
	// returned after the run's own deadline.
	CutOff func(run context.Context, c C, err error) bool
	// Refused reports whether the server has refused the request, and runs the
	// middleware without the handler. It is nil if the server never does so.
	Refused func(c C) bool
}

// bufferedSource reads a buffered exchange. It is pooled, with its visitors
// bound once, so that a request allocates nothing to get at its headers.
type bufferedSource struct {
	Buffered
	ctx      context.Context
	streamed []byte // the body, if it came as a stream
	quota    quota

	fields []field // the request's, then the response's before and after the handler
	copies []byte
	buf    []byte
	visit  func(name, value []byte)
	copy   func(name, value []byte)
}

var bufferedSources = sync.Pool{New: func() any {
	s := new(bufferedSource)
	s.visit = func(name, value []byte) { s.fields = append(s.fields, field{borrow(name), borrow(value)}) }
	s.copy = func(name, value []byte) {
		at := len(s.copies)
		s.copies = append(append(s.copies, name...), value...)
		s.visit(s.copies[at:at+len(name)], s.copies[at+len(name):])
	}
	return s
}}

func newBufferedSource() *bufferedSource { return bufferedSources.Get().(*bufferedSource) }

func (s *bufferedSource) release() {
	s.ctx, s.streamed, s.fields, s.copies = nil, nil, s.fields[:0], s.copies[:0]
	if cap(s.buf) > 1<<20 {
		s.buf = nil
	}
	bufferedSources.Put(s)
}

// requestFields walks the headers, since a look-up by name misses repeated
// lines, and those in another letter case on a server that keeps the case.
func (s *bufferedSource) requestFields() []field {
	s.RequestHeader.VisitAll(s.visit)
	return s.fields
}

func (s *bufferedSource) responseFields(visit func(name, value []byte)) []field {
	start := len(s.fields)
	s.ResponseHeader.VisitAll(visit)
	return s.fields[start:]
}

func (s *bufferedSource) context() context.Context { return s.ctx }

// run looks at the connection first, since middleware can replace the context.
func (s *bufferedSource) run() *idempotency.Run {
	if run, ok := s.Conn.UserValue(idempotency.ContextKey).(*idempotency.Run); ok {
		return run
	}
	return idempotency.FromContext(s.ctx)
}

func (s *bufferedSource) origin() (target, host string, state *tls.ConnectionState) {
	return borrow(s.Conn.RequestURI()), borrow(s.RequestHeader.Host()), s.Conn.TLSConnectionState()
}

func (s *bufferedSource) body(limit int) ([]byte, *refusal) {
	stream := s.Request.BodyStream()
	if stream == nil {
		return s.heldBody(limit)
	}
	declared, contentType := s.RequestHeader.ContentLength(), borrow(s.RequestHeader.Peek("Content-Type"))
	body, err := readBody(stream, declared, limit)
	short := len(body) < declared || len(body) == 0 && declared == chunked && contentType != ""
	if err == nil && !short {
		s.streamed = body
		s.rewind()
		return body, nil
	}
	s.Conn.SetConnectionClose() // what is left of the body must not be read as a request
	if _, over := errors.AsType[*http.MaxBytesError](err); over {
		return nil, tooLarge
	}
	if err == nil {
		// Earlier middleware may have read the stream, and kept a form.
		if form, err := s.Request.MultipartForm(); err == nil {
			return encodeMultipart(form, contentType, limit)
		}
		if len(body) == 0 {
			return nil, bodyConsumed
		}
	}
	return nil, unreadable
}

// heldBody returns a body that the server has read. Of a multipart form it keeps
// only the parts, and if it cannot join them again it gives an error's text,
// which is the same for every payload.
func (s *bufferedSource) heldBody(limit int) ([]byte, *refusal) {
	body := s.Request.Body()
	if !bytes.HasPrefix(body, []byte("--")) && len(s.RequestHeader.MultipartFormBoundary()) > 0 &&
		len(s.RequestHeader.Peek("Content-Encoding")) == 0 {
		if form, err := s.Request.MultipartForm(); err == nil {
			return encodeMultipart(form, borrow(s.RequestHeader.Peek("Content-Type")), limit)
		}
	}
	if len(body) > limit {
		return nil, tooLarge
	}
	return body, nil
}

// chunked is the ContentLength of a body that declares none.
const chunked = -1

func (s *bufferedSource) rewind() {
	if s.streamed != nil {
		s.Request.SetBodyStream(bytes.NewReader(s.streamed), len(s.streamed))
	}
}

func (s *bufferedSource) set(f field) { s.ResponseHeader.SetCanonical(lend(f.name), lend(f.value)) }

// send is [answer.writeTo] for this model.
func (s *bufferedSource) send(a answer, extra field) {
	var op byte
	var f field
	// Setting would replace only the first line, and deleting can reorder the others.
	for rest := a.edits; rest != ""; {
		if op, f, rest = nextEdit(rest); op != editAdd && f.name != "Content-Type" || op == editDelete {
			s.ResponseHeader.Del(f.name)
		}
	}
	for rest := a.edits; rest != ""; {
		switch op, f, rest = nextEdit(rest); op {
		case editSet:
			s.set(f)
		case editAdd:
			s.ResponseHeader.Add(f.name, f.value)
		}
	}
	if extra.name != "" {
		s.set(extra)
	}
	s.Response.SetStatusCode(a.status)
	s.Response.SetBodyString(a.body)
}

// dropped reports whether the handler has closed the connection and left no
// body, so that what its client got cannot be told.
func (s *bufferedSource) dropped() bool {
	if s.Response.IsBodyStream() || len(s.Response.Body()) > 0 {
		return false
	}
	conn := s.Conn.Conn()
	if secure, ok := conn.(*tls.Conn); ok {
		conn = secure.NetConn()
	}
	socket, ok := conn.(syscall.Conn)
	if !ok {
		return false
	}
	raw, err := socket.SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

// discard takes back an answer that was not committed, with its headers.
func (s *bufferedSource) discard(before []field) {
	for _, f := range s.responseFields(s.copy) {
		s.ResponseHeader.Del(f.name)
	}
	for _, f := range before {
		s.ResponseHeader.Add(f.name, f.value)
	}
	s.Response.SetStatusCode(http.StatusInternalServerError)
	s.Response.SetBodyString("")
}
