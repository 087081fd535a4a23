package web

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/hex"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"slices"
	"strings"
	"testing"
)

func FuzzKey(f *testing.F) {
	for _, seed := range []string{`abc`, `"a\"b\\"`, `"a", a`, `a,b`, `"a"x`, `"\n"`, ` `} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		key, ok := parseKey([]string{text})
		if ok && (key == "" || len(key) > maxKeyBytes) {
			t.Fatalf("%q gave the key %q", text, key)
		}
		if twice, okTwice := parseKey([]string{text, text}); twice != key || okTwice != ok {
			t.Fatalf("%q gave %q once and %q twice", text, key, twice)
		}
		quoted := `"` + strings.NewReplacer(`\`, `\\`, `"`, `\"`).Replace(text) + `"`
		if key, ok := parseKey([]string{quoted + "," + quoted}); ok != (text != "" && len(text) <= maxKeyBytes) || ok && key != text {
			t.Fatalf("%s gave %q, %t", quoted, key, ok)
		}
	})
}

func trusting(entries ...string) *proxies {
	p := new(proxies)
	for _, entry := range entries {
		p.add(entry)
	}
	return p
}

func TestForwardedAddresses(t *testing.T) {
	p := trusting(" 10.0.0.0/8", "::ffff:192.168.0.0/112", "FD00::1", "unix")
	for _, c := range []struct{ peer, header, want string }{
		{"203.0.113.1:80", "198.51.100.1", "203.0.113.1"},
		{"10.0.0.1:80", "", "10.0.0.1"},
		{"10.0.0.1:80", "198.51.100.1,203.0.113.1:9 , ,192.168.1.1", "203.0.113.1"},
		{"10.0.0.1:80", "198.51.100.1, junk, 10.0.0.2", "10.0.0.2"},
		{"[fd00::1%eth0]:80", `for=198.51.100.1, proto=https; For="[2001:DB8::7]:4711"`, "2001:db8::/64"},
		{"[::ffff:10.0.0.1]:80", "::ffff:203.0.113.1", "203.0.113.1"},
		{"10.0.0.1:80", `for="x, for=203.0.113.1;host="a\",for=198.51.100.1;for=198.51.100.2\\"`, "203.0.113.1"},
		{"10.0.0.1:80", `host="a;for=198.51.100.1";for=203.0.113.1`, "203.0.113.1"},
		{"10.0.0.1:80", "2001:db8:1:2:3:4:5:6:46532", "2001:db8:1:2::/64"},
		{"[64:ff9b::203.0.113.1]:80", "", "203.0.113.1"},
		{"@", "203.0.113.1", "203.0.113.1"},
		{"@", "", "unix"},
	} {
		if got := string(appendAddress(nil, p.client(parseAddress(c.peer), []string{c.header}))); got != c.want {
			t.Errorf("%+v gave %s", c, got)
		}
	}
	if p.add("10.0.0.0/33") || p.add("proxy.internal") {
		t.Error("a bad entry was accepted")
	}
}

func FuzzForwarded(f *testing.F) {
	for _, seed := range []string{"10.0.0.1, 198.51.100.1", `for="[::1]:1";by=x`, ",,", "fe80::1%,"} {
		f.Add(seed)
	}
	p, proxy, client := trusting("10.0.0.0/8"), netip.MustParseAddr("10.0.0.1"), netip.MustParseAddr("203.0.113.1")
	f.Fuzz(func(t *testing.T, claimed string) {
		if got := p.client(proxy, []string{claimed, claimed + ", 203.0.113.1, 10.0.0.2"}); got != client {
			t.Fatalf("by claiming %q, the client passed for %s", claimed, got)
		}
		got := p.client(proxy, []string{claimed})
		if key := string(appendAddress(nil, got)); !got.IsValid() || got.Is4In6() || got.Zone() != "" || !looksLikeAddress(key) {
			t.Fatalf("%q gave %s, with the key %q", claimed, got, key)
		}
	})
}

func sampleAnswer() []byte {
	before := []field{{"Link", "outer"}, {"Server", "outer"}, {"Request-Id", "1"}}
	after := []field{{"Link", "outer"}, {"Link", "own"}, {"request-id", "1"}, {"tag", "a"}, {"Set-Cookie", "id=1"}}
	return append(appendHead(nil, http.StatusCreated, before, after), "ok"...)
}

func FuzzAnswer(f *testing.F) {
	f.Add(string(sampleAnswer()))
	f.Fuzz(func(t *testing.T, stored string) {
		a, err := decodeAnswer(stored)
		if err != nil {
			return
		}
		w := httptest.NewRecorder()
		if a.writeTo(w, field{}); w.Code != a.status || stored[:2]+a.edits+"\x00"+a.body != stored {
			t.Fatalf("%q gave %+v", stored, a)
		}
	})
}

// These are format version 1. Stores hold them, or digests of them: never change one.
func TestGolden(t *testing.T) {
	if got, want := string(sampleAnswer()), "\x00\xc9\x02\x04Link\x03own\x01\x03Tag\x01a\x03\x06Server\x00\x00ok"; got != want {
		t.Errorf("an answer is %q, want %q", got, want)
	}
	state := &tls.ConnectionState{PeerCertificates: []*x509.Certificate{{Raw: []byte("cert")}}}
	fields := []field{{"x-api-key", "a"}, {"Api-Key", "b"}, {"X-Auth-Token", "c"}, {"X-Access-Token", "d"}, {"Cookie", `z="1"; y=2`}}
	const common = "Ch\x06a.testt\x04cert0\x01a1\x01b2\x01c3\x01d"
	for want, fields := range map[string][]field{
		common + "c\x03y=2c\x03z=1":  fields,
		common + "s\x06bearera\x01T": append(slices.Clip(fields), field{"Authorization", "Bearer T"}),
	} {
		if got := appendCredentials(nil, &request{fields: fields}, "A.test:443", state); string(got) != want {
			t.Errorf("credentials are %s, want %q", hex.Dump(got), want)
		}
	}
}
