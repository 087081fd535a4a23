package web

import (
	"net/http"
	"strings"
	"unsafe"
)

// field is one header line.
type field struct{ name, value string }

// request is what the rules read, in either model. It is a struct and not an
// interface so that reading it allocates nothing.
type request struct {
	method string
	header http.Header // of net/http, or
	fields []field     // of a buffered request, in any letter case
}

// values returns the lines of a header, using buf if it must gather them. The
// name is canonical.
func (r *request) values(name string, buf []string) []string {
	if r.header != nil {
		return r.header[name]
	}
	for i := range r.fields {
		if sameName(r.fields[i].name, name) {
			buf = append(buf, r.fields[i].value)
		}
	}
	return buf
}

// get returns a header's lines as one list.
func (r *request) get(name string) string {
	var buf [2]string
	return strings.Join(r.values(name, buf[:0]), ",")
}

func sameName(a, b string) bool { return len(a) == len(b) && (a == b || strings.EqualFold(a, b)) }

// splitTarget returns the path and query of a request target in any form.
func splitTarget(target string) (path, query string) {
	path, query, _ = strings.Cut(target, "?")
	if !strings.HasPrefix(path, "/") {
		if _, rest, absolute := strings.Cut(path, "://"); absolute {
			_, rest, _ = strings.Cut(rest, "/")
			path = "/" + rest
		}
	}
	return path, query
}

// isToken reports whether s can be a method or a header's name.
func isToken(s string) bool {
	return s != "" && !strings.ContainsFunc(s, func(r rune) bool {
		return r <= ' ' || r > '~' || strings.ContainsRune(`"(),/:;<=>?@[\]{}`, r)
	})
}

// borrow views b as a string, for as long as b is left alone.
func borrow(b []byte) string {
	return unsafe.String(unsafe.SliceData(b), len(b)) //nolint:gosec // Callers keep to the lifetime above.
}

// lend views s as bytes that nobody writes to.
func lend(s string) []byte {
	return unsafe.Slice(unsafe.StringData(s), len(s)) //nolint:gosec // Only for callees that copy.
}
