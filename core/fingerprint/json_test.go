package fingerprint

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"math/big"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode/utf16"
	"unicode/utf8"
)

// meaning is the slow, obvious reference: equal for texts that mean the same,
// and an error for those that are hashed as they are.
func meaning(data []byte) (string, error) {
	data = bytes.TrimPrefix(data, byteOrderMark)
	if !json.Valid(data) || !utf8.Valid(data) {
		return "", errors.New("malformed")
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	return nextMeaning(decoder, data, 1)
}

func nextMeaning(decoder *json.Decoder, data []byte, depth int) (string, error) {
	start := decoder.InputOffset()
	token, err := decoder.Token()
	switch token := token.(type) {
	case json.Number:
		return numberMeaning(string(token))
	case string:
		text := strings.ToLower(strings.ReplaceAll(string(data[start:decoder.InputOffset()]), `\\`, ""))
		if strings.Count(token, "\uFFFD") != strings.Count(text, "\uFFFD")+strings.Count(text, `\ufffd`) {
			return "", errors.New("lone surrogate")
		}
		return fmt.Sprintf("%q", token), nil
	case json.Delim:
		var items []string
		names := map[string]bool{}
		for decoder.More() && err == nil {
			var name, value string
			if token == '{' {
				if name, err = nextMeaning(decoder, data, depth); err != nil || names[name] {
					return "", errors.New("bad or repeated name")
				}
				names[name] = true
			}
			value, err = nextMeaning(decoder, data, depth+1)
			items = append(items, name+":"+value)
		}
		if _, end := decoder.Token(); err != nil || end != nil || depth > maxDepth {
			return "", errors.New("too deep, or bad inside")
		}
		if token == '{' {
			slices.Sort(items)
		}
		return token.String() + strings.Join(items, ",") + ")", nil
	}
	return fmt.Sprint(token), err
}

func numberMeaning(text string) (string, error) {
	mantissa, written, _ := strings.Cut(strings.ToLower(text)+"e0", "e")
	written, _, _ = strings.Cut(written, "e")
	whole, fraction, _ := strings.Cut(mantissa, ".")
	digits, _ := new(big.Int).SetString(whole+fraction, 10)
	exponent, _ := new(big.Int).SetString(written, 10)
	if len(new(big.Int).Abs(exponent).String()) > 18 {
		return "", errors.New("huge exponent")
	}
	if digits.Sign() == 0 {
		return "0", nil
	}
	short := strings.TrimRight(digits.String(), "0")
	return fmt.Sprint(short, "e", exponent.Int64()+int64(len(digits.String())-len(short)-len(fraction))), nil
}

// agree checks the fingerprints of two texts against the reference.
func agree(t *testing.T, a, b []byte) (equal bool) {
	t.Helper()
	meaningA, errA := meaning(a)
	meaningB, errB := meaning(b)
	want := bytes.Equal(a, b) || errA == nil && errB == nil && meaningA == meaningB
	if got := JSON(a) == JSON(b); got != want {
		t.Fatalf("equal is %t, want %t, for\n%.300q\n%.300q", got, want, a, b)
	}
	return want
}

// spell writes the value that shape draws, in a way that style draws.
func spell(shape, style *rand.Rand, depth int) string {
	space := func() string { return []string{"", "", " ", "\r\n\t"}[style.IntN(4)] }
	kind := shape.IntN(7)
	if depth == 0 {
		kind %= 4
	}
	switch kind {
	case 0:
		return []string{"null", "true", "false"}[shape.IntN(3)]
	case 1, 2:
		n := []string{"1", "-1", "15", "9007199254740992", "9007199254740993"}[shape.IntN(5)]
		return fmt.Sprintf([]string{"%s0", "%s0.00", "%se1", "%s000E-02", "%s.0e+1"}[style.IntN(5)], n)
	case 3:
		return spellString(shape, style, "")
	}
	items := make([]string, shape.IntN([]int{3, 5, 40}[shape.IntN(3)]))
	for i := range items {
		if kind > 4 {
			items[i] = space() + spellString(shape, style, fmt.Sprint(i)) + space() + ":"
		}
		items[i] += space() + spell(shape, style, depth-1) + space()
	}
	if kind == 4 {
		return "[" + strings.Join(items, ",") + space() + "]"
	}
	style.Shuffle(len(items), func(i, j int) { items[i], items[j] = items[j], items[i] })
	return "{" + strings.Join(items, ",") + space() + "}"
}

func spellString(shape, style *rand.Rand, suffix string) string {
	var out strings.Builder
	for _, r := range []string{"", "a", "é", "a long shared prefix ", "\"\\\n/\x00", "😀"}[shape.IntN(6)] + suffix {
		if r >= ' ' && r != '"' && r != '\\' && style.IntN(5) > 0 {
			out.WriteRune(r)
			continue
		}
		for _, unit := range utf16.AppendRune(nil, r) {
			fmt.Fprintf(&out, []string{`\u%04x`, `\u%04X`}[style.IntN(2)], unit)
		}
	}
	return `"` + out.String() + `"`
}

func TestJSONFollowsTheReference(t *testing.T) {
	style := rand.New(rand.NewPCG(1, 2))
	for seed := range uint64(1500) {
		a := []byte(spell(rand.New(rand.NewPCG(seed, 0)), style, 2))
		b := []byte(spell(rand.New(rand.NewPCG(seed, 0)), style, 2))
		if !agree(t, a, b) {
			t.Fatalf("seed %d: two spellings differ", seed)
		}
		const edits = `01-.e"\,:[]{}a `
		b[style.IntN(len(b))] = edits[style.IntN(len(edits))]
		agree(t, a, b)
	}
}

func nested(depth int) string { return strings.Repeat("[", depth) + strings.Repeat("]", depth) }

var jsonPairs = []struct {
	a, b  string
	equal bool
}{
	{`{"a":1,"b":2}`, `{ "b": 2, "a": 1.0 }`, true},
	{`[0,-0,0.0e9,100,0.10]`, `[0,0,0,1e2,1e-1]`, true},
	{`"\/\n"`, `"/\u000a"`, true},
	{`1e999999999999999999`, `10e999999999999999998`, true},
	{nested(1000), nested(1000) + " ", true},
	{"\uFEFF{}", "{}", true},
	{nested(1001), nested(1001) + " ", false},
	{`{"a":1,"a":2}`, `{"a":1, "a":2}`, false},
	{`9007199254740992`, `9007199254740993`, false},
	{`0.1`, `0.10000000000000000001`, false},
	{`[1,2]`, `[2,1]`, false},
	{`["a","b"]`, `["a\"b"]`, false},
	{`[[],[1]]`, `[[[]],1]`, false},
	{`"\ud800"`, `"\ufffd"`, false},
	{"\"\xff\"", "\"\xfe\"", false},
	{`"é"`, `"e\u0301"`, false},
	{`1e9999999999999999999`, `1e9999999999999999998`, false},
	{`{"a":1,}`, `{"a":1}`, false},
	{`01`, `1`, false},
	{``, ` `, false},
}

func TestJSONPairs(t *testing.T) {
	for _, p := range jsonPairs {
		if agree(t, []byte(p.a), []byte(p.b)) != p.equal {
			t.Errorf("%.50q and %.50q: equal is not %t", p.a, p.b, p.equal)
		}
	}
}

func FuzzJSON(f *testing.F) {
	for _, p := range jsonPairs {
		f.Add([]byte(p.a), []byte(p.b))
	}
	f.Fuzz(func(t *testing.T, a, b []byte) {
		sent := bytes.Clone(a)
		agree(t, a, b)
		agree(t, a, append(bytes.Clone(a), ' '))
		var indented bytes.Buffer
		if len(a) < 500 && json.Indent(&indented, a, "", " ") == nil {
			agree(t, a, indented.Bytes())
		}
		if !bytes.Equal(a, sent) {
			t.Fatal("the input was changed")
		}
	})
}
