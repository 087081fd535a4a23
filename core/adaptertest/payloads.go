package adaptertest

import (
	"bytes"
	"compress/gzip"
	"net/http"
	"strings"
)

func formBody(text string) change { return body("application/x-www-form-urlencoded", text) }

// multipartBody takes parts as "name=value" or "name:file=content".
func multipartBody(boundary string, parts ...string) change {
	var text strings.Builder
	for _, part := range parts {
		head, content, _ := strings.Cut(part, "=")
		name, file, isFile := strings.Cut(head, ":")
		text.WriteString("--" + boundary + "\r\nContent-Disposition: form-data; name=\"" + name + `"`)
		if isFile {
			text.WriteString(`; filename="` + file + "\"\r\nContent-Type: text/plain")
		}
		text.WriteString("\r\n\r\n" + content + "\r\n")
	}
	return body("multipart/form-data; boundary="+boundary, text.String()+"--"+boundary+"--\r\n")
}

func gzipped(text string) []byte {
	var out bytes.Buffer
	w := gzip.NewWriter(&out)
	_, _ = w.Write([]byte(text)) // a buffer cannot fail
	_ = w.Close()
	return out.Bytes()
}

func gzipBody(text string) change {
	return func(r *http.Request) {
		jsonBody(string(gzipped(text)))(r)
		r.Header.Set("Content-Encoding", "gzip")
	}
}

func payloadCases[C, M any](r *rig[C, M]) {
	upload := multipartBody("x", "a=1", "b=2", "b=3", "c=4", "f:one.txt=text")
	for _, c := range []struct {
		name         string
		first        change
		same, differ []change
	}{
		{"method and path", target("/a"), []change{target("/%61"), chunked}, []change{target("/b"), target("/a/"), method(http.MethodPut)}},
		{"query", target("/a?x=1&y=2&y=a+b"), []change{target("/a?y=2&y=a%20b&%78=1")}, []change{target("/a?x=1&y=a+b&y=2"), target("/a")}},
		{"media type", jsonBody("{}"), []change{body("Application/JSON ; charset=utf-8", "{}")}, []change{body("text/plain", "{}")}},
		{
			"JSON", jsonBody(`{"a":1,"b":"é"}`),
			[]change{jsonBody("{ \"b\": \"\\u00e9\",\r\n \"a\": 1.0 }\n"), jsonBody("\uFEFF" + `{"a":1e0,"b":"é"}`)},
			[]change{jsonBody(`{"a":"1","b":"é"}`), jsonBody(`{"a":1,"b":"e"}`), jsonBody("")},
		},
		{"long numbers", jsonBody(`{"amount":9007199254740992}`), nil, []change{jsonBody(`{"amount":9007199254740993}`)}},
		{"malformed JSON", jsonBody(`{"a":`), nil, []change{jsonBody(`{"a": `)}},
		{"forms", formBody("a=1&b=2&b=3"), []change{formBody("b=2&b=%33&a=1")}, []change{formBody("a=1&b=3&b=2")}},
		{
			"multipart forms", upload,
			[]change{multipartBody("other", "f:one.txt=text", "c=4", "b=2", "a=1", "b=3"), func(r *http.Request) { upload(r); chunked(r) }},
			[]change{
				multipartBody("x", "a=1", "b=3", "b=2", "c=4", "f:one.txt=text"),
				multipartBody("x", "a=1", "b=2", "b=3", "c=4", "f:two.txt=text"),
				multipartBody("x", "a=1", "b=2", "b=3", "c=4", "f:one.txt=texT"),
			},
		},
		{
			"boundaries that break the rules", multipartBody("*****", "a=1", "b=2", "c=3", "f:one.txt=text"),
			[]change{
				multipartBody(strings.Repeat("x", 71), "a=1", "b=2", "c=3", "f:one.txt=text"),
				multipartBody("----=_Part_0", "a=1", "b=2", "c=3", "f:one.txt=text"),
			},
			[]change{multipartBody("*****", "a=9", "b=2", "c=3", "f:one.txt=text")},
		},
		{"a field with an empty name", multipartBody("x", "=1", "a=2"), []change{multipartBody("y", "=1", "a=2")}, []change{multipartBody("x", "=1", "a=3")}},
		{"JSON sent as a form", formBody(` {"to":"a+b"}`), nil, []change{formBody(` {"to":"a b"}`)}},
		{"compressed bodies", gzipBody(`{"a":1}`), nil, []change{gzipBody(`{"a":2}`), jsonBody(`{"a":1}`)}},
	} {
		r.rule(c.name, func(r *rig[C, M]) {
			r.serve(r.charge)
			first := r.post(c.first).isFresh(http.StatusCreated)
			for _, other := range c.differ {
				r.post(other).isReused()
			}
			for _, same := range append(c.same, c.first, c.first, c.first) {
				r.post(same).replays(first)
			}
			r.ran(1)
		})
	}
	r.rule("the handler reads the bytes that were sent", func(r *rig[C, M]) {
		r.serve(func(x *Exchange) error { return x.Send(http.StatusOK, x.Body()) })
		sent := `{ "b": 1.0, "a": "` + strings.Repeat("x", 1<<20) + `" }`
		r.post(jsonBody(sent)).isFresh(http.StatusOK).says(sent)
		r.post(jsonBody(sent), chunked, key("L")).isFresh(http.StatusOK).says(sent)
	})
}
