package fingerprint

import (
	"net/url"
	"strings"
)

// Request is the part of an HTTP request that says what it asks for.
type Request struct {
	Method          string
	Path, Query     string // as sent, still percent-encoded
	ContentType     string
	ContentEncoding string
	Body            []byte
}

// Sum fingerprints the request. A JSON body counts as in [JSON]. In a query, a
// form or a multipart form, the order of different names is ignored, as are
// percent-encoding and the boundary. Any other body, and one that is compressed
// or malformed, is hashed as it is.
func (r *Request) Sum() Sum {
	h := newHasher('R')
	h.part(r.Method)
	h.part(canonicalPath(r.Path))
	if r.Query == "" {
		h.out = append(h.out, '{', '}')
	} else if !h.form([]byte(r.Query)) {
		h.raw(nil)
		h.part(r.Query)
	}
	mediaType := mediaTypeOf(r.ContentType)
	encoding := strings.ToLower(strings.TrimSpace(r.ContentEncoding))
	if encoding == "identity" {
		encoding = ""
	}
	h.part(mediaType)
	h.part(encoding)
	switch {
	case encoding != "":
	case mediaType == "application/json" || strings.HasSuffix(mediaType, "+json"):
		return h.finish(h.json(r.Body))
	case mediaType == "application/x-www-form-urlencoded" && !looksLikeJSON(r.Body) && h.form(r.Body),
		mediaType == "multipart/form-data" && h.multipart(r.ContentType, r.Body):
		return h.finish(nil)
	}
	return h.finish(h.raw(r.Body))
}

func mediaTypeOf(contentType string) string {
	if contentType == "application/json" {
		return contentType
	}
	mediaType, _, _ := strings.Cut(contentType, ";")
	return strings.ToLower(strings.TrimSpace(mediaType))
}

// canonicalPath decodes every escape but those of "/" and "%", which would
// change the path's meaning.
func canonicalPath(path string) string {
	if !strings.Contains(path, "%") {
		return path
	}
	segments := strings.Split(path, "/")
	for i, segment := range segments {
		decoded, err := url.PathUnescape(segment)
		if err != nil {
			return path
		}
		segments[i] = strings.ReplaceAll(strings.ReplaceAll(decoded, "%", "%25"), "/", "%2F")
	}
	return strings.Join(segments, "/")
}
