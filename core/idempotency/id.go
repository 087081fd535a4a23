package idempotency

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"fmt"

	"github.com/onceguard/onceguard/core/driver"
	"github.com/onceguard/onceguard/core/fingerprint"
)

// Call names one operation and its payload.
type Call struct {
	// Op names the kind of operation, such as "charge". [Do] requires it, and
	// HTTP requests have the empty Op.
	Op string
	// Scope names whose key this is, such as an account.
	Scope string
	// Key is the same on every attempt. It is required.
	Key string
	// Fingerprint is that of the payload. With none, the key alone decides.
	Fingerprint fingerprint.Sum
	// Transactional promises that the run has no effects outside the store's
	// own transaction until it calls [Keep]. A crash then frees the key.
	Transactional bool
}

// ID is a key's name in the store and in logs. It reveals neither scope nor key.
type ID driver.Key

// String returns the ID as 32 hexadecimal digits.
func (id ID) String() string { return driver.Key(id).String() }

// ParseID reads what [ID.String] wrote.
func ParseID(s string) (ID, error) {
	raw, err := hex.DecodeString(s)
	if err != nil || len(raw) != len(ID{}) {
		return ID{}, fmt.Errorf("idempotency: an ID is 32 hexadecimal digits, got %q", s)
	}
	return ID(raw), nil
}

// ID returns the ID of call's key. For an HTTP request, leave Op empty.
func (g *Guard) ID(call Call) ID { return g.id(&call) }

func (g *Guard) id(call *Call) ID {
	var buf [192]byte
	text := buf[:0]
	for _, part := range [...]string{g.cfg.Name, call.Op, call.Scope} {
		text = append(binary.AppendUvarint(text, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(append(text, call.Key...))
	return ID(sum[:])
}

// callerOf digests credentials. The ID salts them, so that records do not show
// which keys share a caller.
func callerOf(id ID, credentials []byte) uint64 {
	if len(credentials) == 0 {
		return 0
	}
	var buf [256]byte
	sum := sha256.Sum256(append(append(buf[:0], id[:]...), credentials...))
	return binary.BigEndian.Uint64(sum[:])
}

func providerKey(key driver.Key, payload [32]byte) string {
	sum := sha256.Sum256(append(append([]byte("provider"), key[:]...), payload[:]...))
	return hex.EncodeToString(sum[:16])
}
