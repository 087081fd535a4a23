package idempotency

import (
	"crypto/aes"
	"crypto/cipher"
	"encoding/binary"
	"errors"
	"fmt"
	"sync"

	"github.com/onceguard/onceguard/core/driver"
)

// A finished record's body starts with one of these.
const (
	bodyPlain  = 0 // the result
	bodySealed = 1 // nonce(12), the encrypted result, tag(16)
	bodyLost   = 2 // the note(2)
)

// sealer turns results into record bodies and back. With no keys it does not encrypt.
type sealer []cipher.AEAD

func newSealer(keys [][]byte) (sealer, error) {
	s := make(sealer, len(keys))
	for i, key := range keys {
		block, err := aes.NewCipher(key)
		if err == nil {
			s[i], err = cipher.NewGCMWithRandomNonce(block)
		}
		if err != nil {
			return nil, fmt.Errorf("idempotency: Config.EncryptionKeys[%d]: %w", i, err)
		}
	}
	return s, nil
}

// binding ties a sealed result to its key, payload and caller, so that it
// cannot be moved to another record.
func binding(step *driver.Step) []byte {
	bound := append(append(make([]byte, 0, 56), step.Key[:]...), step.Fingerprint[:]...)
	return binary.BigEndian.AppendUint64(bound, step.Caller)
}

func (s sealer) seal(body []byte, step *driver.Step, result Result) []byte {
	switch {
	case result.Lost || len(result.Data) > driver.MaxBody:
		return appendLost(body, result.Note)
	case len(s) == 0:
		return append(append(body, bodyPlain), result.Data...)
	}
	return s[0].Seal(append(body, bodySealed), nil, result.Data, binding(step))
}

func appendLost(body []byte, note uint16) []byte {
	return binary.BigEndian.AppendUint16(append(body, bodyLost), note)
}

// open returns the result, or the note if the result was not kept.
func (s sealer) open(step *driver.Step, body string) (result string, note uint16, err error) {
	switch {
	case body == "":
	case body[0] == bodyPlain:
		return body[1:], 0, nil
	case body[0] == bodyLost && len(body) == 3:
		return "", binary.BigEndian.Uint16([]byte(body[1:])), ErrNotReplayable
	case body[0] == bodySealed:
		sealed, bound := []byte(body[1:]), binding(step)
		for _, key := range s {
			if plain, err := key.Open(nil, nil, sealed, bound); err == nil {
				return string(plain), 0, nil
			}
		}
		return "", 0, errors.New("none of Config.EncryptionKeys opens the result")
	}
	return "", 0, driver.ErrUnreadable
}

var buffers = sync.Pool{New: func() any { return new([]byte) }}

func putBuffer(buf *[]byte) {
	if cap(*buf) <= 1<<20 {
		buffers.Put(buf)
	}
}
