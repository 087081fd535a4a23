package web

import (
	"crypto/tls"
	"encoding/binary"
	"slices"
	"strings"
)

// The position of each name is part of the stored format.
var tokenHeaders = [...]string{"X-Api-Key", "Api-Key", "X-Auth-Token", "X-Access-Token"}

// appendCredentials adds what identifies the caller of an unscoped request, in
// a form that is the same on every framework.
func appendCredentials(out []byte, r *request, host string, state *tls.ConnectionState) []byte {
	add := func(tag byte, value string) {
		if value != "" {
			out = append(binary.AppendUvarint(append(out, tag), uint64(len(value))), value...)
		}
	}
	out = append(out, 'C')
	add('h', strings.ToLower(hostName(host)))
	if state != nil && len(state.PeerCertificates) > 0 {
		add('t', borrow(state.PeerCertificates[0].Raw))
	}
	var buf [2]string
	for i, name := range &tokenHeaders {
		for _, value := range r.values(name, buf[:0]) {
			add('0'+byte(i), trimSpace(value))
		}
	}
	unauthorized := len(out)
	for _, value := range r.values("Authorization", buf[:0]) {
		if scheme, secret, ok := strings.Cut(trimSpace(value), " "); ok {
			add('s', strings.ToLower(scheme))
			value = secret
		}
		add('a', trimSpace(value))
	}
	if len(out) == unauthorized {
		for _, c := range cookies(r.values("Cookie", buf[:0])) {
			add('c', c.name+"="+c.value)
		}
	}
	return out
}

func hostName(host string) string {
	if colon := strings.LastIndexByte(host, ':'); colon > strings.LastIndexByte(host, ']') {
		host = host[:colon]
	}
	return strings.TrimSuffix(host, ".")
}

// cookies returns cookies by name. One name's cookies stay in order, since a
// server takes the first or the last. Unlike http.ParseCookie it drops nothing
// that some other parser might accept.
func cookies(lines []string) (all []field) {
	for _, line := range lines {
		for cookie := range strings.SplitSeq(line, ";") {
			name, value, _ := strings.Cut(cookie, "=")
			if c := (field{trimSpace(name), strings.Trim(trimSpace(value), `"`)}); c != (field{}) {
				all = append(all, c)
			}
		}
	}
	slices.SortStableFunc(all, func(a, b field) int { return strings.Compare(a.name, b.name) })
	return all
}
