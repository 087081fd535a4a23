package fingerprint

import (
	"bytes"
	"encoding/binary"
	"slices"
)

// The canonical form of JSON, in which every value shows where it ends:
//
//	null, true, false   n, t, f
//	string              " bytes 0xFF (which is never part of UTF-8)
//	number              + or -, digits with no zero at either end, e, the exponent as a varint
//	zero                0
//	array               [ values ]
//	object              { members in the order of their names' forms }
//	long object         H and the SHA-256 of the above
//
// Each parsing function takes the input, a position in it and the output, and
// returns the position after its value, or a negative one for bad input.
const (
	maxDepth = 1000
	bad      = -1
)

var byteOrderMark = []byte("\xEF\xBB\xBF")

// json adds data's canonical form, or returns data to be hashed as it is.
func (h *hasher) json(data []byte) (tail []byte) {
	text := bytes.TrimPrefix(data, byteOrderMark)
	out, i := h.value(text, 0, slices.Grow(h.out, len(text)+64), 0)
	if i < 0 || skipSpace(text, i) != len(text) {
		h.out = out[:len(h.out)]
		return h.raw(data)
	}
	h.out = out
	return nil
}

func skipSpace(in []byte, i int) int {
	for i < len(in) && in[i] <= ' ' && (in[i] == ' ' || in[i] == '\n' || in[i] == '\r' || in[i] == '\t') {
		i++
	}
	return i
}

func (h *hasher) value(in []byte, i int, out []byte, depth int) ([]byte, int) {
	if i = skipSpace(in, i); i == len(in) {
		return out, bad
	}
	switch in[i] {
	case '"':
		return jsonString(in, i+1, out)
	case '{':
		return h.object(in, i+1, out, depth+1)
	case '[':
		return h.array(in, i+1, out, depth+1)
	case 'n':
		return literal(in, i, out, "null")
	case 't':
		return literal(in, i, out, "true")
	case 'f':
		return literal(in, i, out, "false")
	}
	return number(in, i, out)
}

func literal(in []byte, i int, out []byte, word string) ([]byte, int) {
	if len(in)-i < len(word) || string(in[i:i+len(word)]) != word {
		return out, bad
	}
	return append(out, word[0]), i + len(word)
}

func (h *hasher) array(in []byte, i int, out []byte, depth int) ([]byte, int) {
	if i = skipSpace(in, i); i == len(in) || depth > maxDepth {
		return out, bad
	}
	out = append(out, '[')
	for more := in[i] != ']'; more; {
		if out, i = h.value(in, i, out, depth); i < 0 {
			return out, bad
		}
		if i = skipSpace(in, i); i == len(in) || in[i] != ',' && in[i] != ']' {
			return out, bad
		}
		if more = in[i] == ','; more {
			i++
		}
	}
	return append(out, ']'), i + 1
}

func (h *hasher) object(in []byte, i int, out []byte, depth int) ([]byte, int) {
	if i = skipSpace(in, i); i == len(in) || depth > maxDepth {
		return out, bad
	}
	start, first := len(out), len(h.members)
	out = append(out, '{')
	for more := in[i] != '}'; more; {
		if i = skipSpace(in, i); i == len(in) || in[i] != '"' {
			return out, bad
		}
		nameStart := len(out)
		if out, i = jsonString(in, i+1, out); i < 0 {
			return out, bad
		}
		nameEnd := len(out)
		if i = skipSpace(in, i); i == len(in) || in[i] != ':' {
			return out, bad
		}
		if out, i = h.value(in, i+1, out, depth); i < 0 {
			return out, bad
		}
		m := newMember(out, nameStart, nameEnd)
		m.end = len(out)
		h.members = append(h.members, m)
		if i = skipSpace(in, i); i == len(in) || in[i] != ',' && in[i] != '}' {
			return out, bad
		}
		if more = in[i] == ','; more {
			i++
		}
	}
	out, distinct := h.closeCollection(out, start, first)
	if !distinct {
		return out, bad
	}
	return out, i + 1
}

func skipDigits(in []byte, i int) int {
	for i < len(in) && in[i]-'0' <= 9 {
		i++
	}
	return i
}

// number works on the digits as text, so it rounds nothing and a huge exponent
// costs nothing.
func number(in []byte, i int, out []byte) ([]byte, int) {
	start, sign := len(out), byte('+')
	if in[i] == '-' {
		sign, i = '-', i+1
	}
	end := skipDigits(in, i)
	if end == i || in[i] == '0' && end > i+1 {
		return out, bad
	}
	out = append(out, sign)
	if in[i] != '0' {
		out = append(out, in[i:end]...)
	}
	var exponent int64
	if i = end; i < len(in) && in[i] == '.' {
		if end = skipDigits(in, i+1); end == i+1 {
			return out, bad
		}
		fraction := in[i+1 : end]
		exponent, i = -int64(len(fraction)), end
		if len(out) == start+1 {
			fraction = bytes.TrimLeft(fraction, "0")
		}
		out = append(out, fraction...)
	}
	if i < len(in) && in[i]|0x20 == 'e' {
		var written int64
		if written, i = jsonExponent(in, i+1); i < 0 {
			return out, bad
		}
		exponent += written
	}
	if len(out) == start+1 {
		return append(out[:start], '0'), i
	}
	for out[len(out)-1] == '0' {
		out, exponent = out[:len(out)-1], exponent+1
	}
	return binary.AppendVarint(append(out, 'e'), exponent), i
}

func jsonExponent(in []byte, i int) (exponent int64, end int) {
	sign := int64(1)
	if i < len(in) && (in[i] == '-' || in[i] == '+') {
		if in[i] == '-' {
			sign = -1
		}
		i++
	}
	end = skipDigits(in, i)
	digits := bytes.TrimLeft(in[i:end], "0")
	if end == i || len(digits) > 18 {
		return 0, bad
	}
	for _, digit := range digits {
		exponent = exponent*10 + int64(digit-'0')
	}
	return sign * exponent, end
}
