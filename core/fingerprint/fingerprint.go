// Package fingerprint hashes payloads so that two which are equal in meaning
// hash alike, and two which differ never do.
//
// Fingerprints are stored with idempotency keys, so they never change between
// releases.
package fingerprint

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"
	"hash"
	"reflect"
	"sync"

	"github.com/onceguard/onceguard/core/internal/strictjson"
)

// Sum is a SHA-256 fingerprint. The zero Sum stands for no payload.
type Sum [32]byte

// String returns the sum in hexadecimal.
func (s Sum) String() string { return hex.EncodeToString(s[:]) }

// Bytes fingerprints data exactly as it is.
func Bytes(data []byte) Sum {
	h := newHasher('B')
	return h.finish(h.raw(data))
}

// JSON fingerprints a JSON text. Member order, white space, escapes, a
// byte-order mark and the spelling of numbers are ignored; every digit counts.
// Text that is malformed, repeats a name, nests deeper than 1,000 or has an
// exponent of more than 18 digits is hashed as it is. JSON does not allocate.
func JSON(data []byte) Sum {
	h := newHasher('J')
	return h.finish(h.json(data))
}

// Of fingerprints a Go value as its type's name and its JSON. A pointer counts
// as the value it points to. It fails, naming the field, if JSON would silently
// drop an unexported one.
func Of(v any) (Sum, error) {
	data, err := strictjson.Marshal(v)
	if err != nil {
		return Sum{}, fmt.Errorf("fingerprint: %w", err)
	}
	t := reflect.TypeOf(v)
	for t != nil && t.Kind() == reflect.Pointer && t.Name() == "" {
		t = t.Elem()
	}
	h := newHasher('V')
	h.part(fmt.Sprint(t))
	return h.finish(h.json(data)), nil
}

// hasher builds a payload's canonical form in out, and hashes it in one call.
type hasher struct {
	out     []byte
	spare   []byte   // where members are put in order
	members []member // of the objects that are open, innermost last
	digest  hash.Hash
	sum     Sum
}

var hashers = sync.Pool{New: func() any { return &hasher{digest: sha256.New()} }}

// maxPooled keeps one huge body from pinning its buffers for ever.
const maxPooled = 16 << 20

func newHasher(kind byte) *hasher {
	h := hashers.Get().(*hasher)
	h.out, h.members = append(h.out[:0], kind), h.members[:0]
	return h
}

// part adds a string with its length in front, so that parts cannot run together.
func (h *hasher) part(s string) {
	h.out = append(binary.AppendUvarint(h.out, uint64(len(s))), s...)
}

// raw marks what follows as uninterpreted, and returns it for finish.
func (h *hasher) raw(data []byte) (tail []byte) {
	h.out = append(h.out, 'r')
	return data
}

// finish hashes the canonical form and then tail, and releases h.
func (h *hasher) finish(tail []byte) Sum {
	h.digest.Reset()
	h.digest.Write(h.out)
	if len(tail) > 0 {
		h.digest.Write(tail)
	}
	sum := Sum(h.digest.Sum(h.sum[:0]))
	if cap(h.out)+cap(h.spare)+cap(h.members)*memberSize <= maxPooled {
		hashers.Put(h)
	}
	return sum
}
