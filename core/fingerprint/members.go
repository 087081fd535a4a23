package fingerprint

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// member locates a name and its value in the canonical form.
type member struct {
	prefix              uint64 // the name's first bytes, which settle nearly every comparison
	start, nameEnd, end int
}

const memberSize = 32

// foldAbove is the size above which a collection is replaced by its hash. Each
// byte is then moved a bounded number of times, however deep the nesting.
const foldAbove = 512

func newMember(out []byte, start, nameEnd int) member {
	var prefix uint64
	if size := nameEnd - start; cap(out)-start >= 8 {
		prefix = binary.BigEndian.Uint64(out[start : start+8])
		if size < 8 {
			prefix &^= 1<<(64-8*uint(size)) - 1
		}
	} else {
		var padded [8]byte
		copy(padded[:], out[start:nameEnd])
		prefix = binary.BigEndian.Uint64(padded[:])
	}
	return member{prefix: prefix, start: start, nameEnd: nameEnd}
}

func compareNames(out []byte, a, b *member) int {
	if a.prefix != b.prefix {
		return cmp.Compare(a.prefix, b.prefix)
	}
	return bytes.Compare(out[a.start:a.nameEnd], out[b.start:b.nameEnd])
}

// sortMembers orders members by name, keeping the order of equal names, and
// reports whether any moved.
func sortMembers(out []byte, members []member) (moved bool) {
	if len(members) > 24 {
		slices.SortFunc(members, func(a, b member) int {
			if order := compareNames(out, &a, &b); order != 0 {
				return order
			}
			return a.start - b.start
		})
		return true
	}
	// Most objects are small, and this loop sorts those twice as fast.
	for i := 1; i < len(members); i++ {
		m, j := members[i], i
		for ; j > 0 && m.prefix <= members[j-1].prefix; j-- {
			if m.prefix == members[j-1].prefix && compareNames(out, &m, &members[j-1]) >= 0 {
				break
			}
			members[j] = members[j-1]
		}
		if j != i {
			members[j], moved = m, true
		}
	}
	return moved
}

// closeCollection ends the collection that opens at out[start], whose members
// are h.members[first:]. It reports whether their names are distinct.
func (h *hasher) closeCollection(out []byte, start, first int) (_ []byte, distinct bool) {
	members := h.members[first:]
	h.members = h.members[:first]
	moved := sortMembers(out, members)
	distinct = true
	for i := 1; i < len(members); i++ {
		if members[i-1].prefix == members[i].prefix && compareNames(out, &members[i-1], &members[i]) == 0 {
			distinct = false
		}
	}
	if moved {
		h.spare = append(h.spare[:0], out[start:]...)
		at := start + 1
		for i := range members {
			at += copy(out[at:], h.spare[members[i].start-start:members[i].end-start])
		}
	}
	out = append(out, '}')
	if len(out)-start > foldAbove {
		sum := sha256.Sum256(out[start:])
		out = append(append(out[:start], 'H'), sum[:]...)
	}
	return out, distinct
}
