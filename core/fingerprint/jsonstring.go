package fingerprint

import (
	"encoding/binary"
	"encoding/hex"
	"math/bits"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// special flags the bytes of word that a string cannot copy blindly: quotes,
// backslashes, controls and those beyond ASCII. Only the lowest flag is exact.
func special(word uint64) uint64 {
	const ones, highs = 0x0101010101010101, 0x8080808080808080
	return ((word ^ ones*'"' - ones) | (word ^ ones*'\\' - ones) | (word - ones*' ') | word) & highs
}

// jsonString starts after the opening quote.
func jsonString(in []byte, i int, out []byte) ([]byte, int) {
	out = append(out, '"')
	for {
		// Eight bytes at a time: write them all, then keep the plain ones.
		for len(in)-i >= 8 {
			word := binary.LittleEndian.Uint64(in[i:])
			out = binary.LittleEndian.AppendUint64(out, word)
			if flags := special(word); flags != 0 {
				plain := bits.TrailingZeros64(flags) / 8
				out, i = out[:len(out)-8+plain], i+plain
				break
			}
			i += 8
		}
		if i == len(in) {
			return out, bad
		}
		switch c := in[i]; {
		case c == '"':
			return append(out, 0xFF), i + 1
		case c == '\\':
			if out, i = escape(in, i+1, out); i < 0 {
				return out, bad
			}
		case c < ' ':
			return out, bad
		case c < utf8.RuneSelf:
			out, i = append(out, c), i+1
		default:
			start := i
			for i < len(in) && in[i] >= utf8.RuneSelf {
				i++
			}
			if !utf8.Valid(in[start:i]) {
				return out, bad
			}
			out = append(out, in[start:i]...)
		}
	}
}

// escape starts after the backslash.
func escape(in []byte, i int, out []byte) ([]byte, int) {
	if i == len(in) {
		return out, bad
	}
	if short := strings.IndexByte(`"\/bfnrt`, in[i]); short >= 0 {
		return append(out, "\"\\/\b\f\n\r\t"[short]), i + 1
	}
	r := codeUnit(in[i-1:])
	i += 5
	if utf16.IsSurrogate(r) {
		if r = utf16.DecodeRune(r, codeUnit(in[i:])); r == utf8.RuneError {
			return out, bad
		}
		i += 6
	}
	if r < 0 {
		return out, bad
	}
	return utf8.AppendRune(out, r), i
}

// codeUnit reads \uXXXX.
func codeUnit(in []byte) rune {
	var unit [2]byte
	if len(in) < 6 || in[0] != '\\' || in[1] != 'u' {
		return bad
	}
	if _, err := hex.Decode(unit[:], in[2:6]); err != nil {
		return bad
	}
	return rune(binary.BigEndian.Uint16(unit[:]))
}
