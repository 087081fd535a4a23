package web

import (
	"io"
	"reflect"
	"strings"
)

// No exported call tells an empty body of unknown length from one that earlier
// middleware consumed, so these name the fields of net/http that do: those that
// lead to a body's source, and those that stay zero until it has had data.
var (
	leadsOn = map[string]string{"maxBytesReader": "r", "expectContinueReader": "readCloser", "body": "src", "http2requestBody": "stream"}
	hadData = map[string]string{"chunkedReader": "buf", "http2stream": "bodyBytes"}
)

// wasEmpty reports whether a body that is at its end never had a byte, if that is known.
func wasEmpty(body io.Reader) (empty, known bool) {
	v := reflect.Indirect(reflect.ValueOf(body))
	for v.Kind() == reflect.Struct && strings.HasPrefix(v.Type().PkgPath(), "net/http") {
		if mark := v.FieldByName(hadData[v.Type().Name()]); mark.IsValid() {
			return mark.IsZero(), true
		}
		if v = v.FieldByName(leadsOn[v.Type().Name()]); v.Kind() == reflect.Interface {
			v = v.Elem()
		}
		v = reflect.Indirect(v)
	}
	return false, false
}
