package fingerprint

import (
	"bytes"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"slices"

	"github.com/onceguard/onceguard/core/internal/formdata"
)

// The canonical form of a form is that of an object whose members are
//
//	name length(4) name value length(4) value
//
// in the order of their first two fields; one name's values stay in order. In a
// multipart form, the name starts with F for a file and V otherwise, and a
// file's value starts with its file name and its media type.

// A form with more fields or parts is hashed as it is, since sorting them would
// take many times the body's memory. Go's own parsers accept far fewer.
const (
	maxFields = 100_000
	maxParts  = 10_000
)

// form adds a URL-encoded form, or adds nothing and reports that it is malformed.
func (h *hasher) form(data []byte) bool {
	fields := bytes.Count(data, []byte("&")) + 1
	// Servers disagree on whether a semicolon separates fields.
	if fields > maxFields || bytes.IndexByte(data, ';') >= 0 {
		return false
	}
	h.members = slices.Grow(h.members[:0], fields)
	out := append(slices.Grow(h.out, len(data)+8*fields+2), '{')
	for field := range bytes.SplitSeq(data, []byte("&")) {
		if len(field) == 0 {
			continue
		}
		name, value, _ := bytes.Cut(field, []byte("="))
		start := len(out)
		var nameOK, valueOK bool
		out, nameOK = appendUnescaped(out, name)
		m := newMember(out, start, len(out))
		if out, valueOK = appendUnescaped(out, value); !nameOK || !valueOK {
			h.members = h.members[:0]
			return false
		}
		m.end = len(out)
		h.members = append(h.members, m)
	}
	h.out, _ = h.closeCollection(out, len(h.out), 0)
	return true
}

// looksLikeJSON reports whether a form is likely to be JSON, which curl -d sends
// as one. A handler that decodes it so does not read "+" as a space.
func looksLikeJSON(data []byte) bool {
	data = bytes.TrimLeft(data, "\uFEFF \t\r\n")
	return len(data) > 0 && (data[0] == '{' || data[0] == '[')
}

// appendUnescaped adds decoded text, with its length in front.
func appendUnescaped(out, text []byte) (_ []byte, ok bool) {
	start := len(out)
	out = append(out, 0, 0, 0, 0)
	for i := 0; i < len(text); i++ {
		c := text[i]
		switch c {
		case '+':
			c = ' '
		case '%':
			var decoded [1]byte
			if len(text)-i < 3 {
				return out, false
			}
			if _, err := hex.Decode(decoded[:], text[i+1:i+3]); err != nil {
				return out, false
			}
			c, i = decoded[0], i+2
		}
		out = append(out, c)
	}
	binary.BigEndian.PutUint32(out[start:], uint32(len(out)-start-4))
	return out, true
}

func appendSized(out []byte, text string) []byte {
	return append(binary.BigEndian.AppendUint32(out, uint32(len(text))), text...)
}

// multipart adds a multipart form, or adds nothing and reports that it is
// malformed. It looks only at what survives a server's parsing of the form,
// since some servers keep nothing else.
func (h *hasher) multipart(contentType string, data []byte) bool {
	parts := multipart.NewReader(bytes.NewReader(data), formdata.Boundary(contentType))
	out := append(slices.Grow(h.out, len(data)+bytes.MinRead), '{')
	for {
		part, err := parts.NextPart()
		if err == io.EOF { //nolint:errorlint // A form that is cut short gives a wrapped EOF.
			h.out, _ = h.closeCollection(out, len(h.out), 0)
			return true
		}
		if err == nil {
			out, err = h.appendPart(out, part)
		}
		if err != nil || len(h.members) > maxParts {
			return false
		}
	}
}

func (h *hasher) appendPart(out []byte, part *multipart.Part) ([]byte, error) {
	disposition, params, err := mime.ParseMediaType(part.Header.Get("Content-Disposition"))
	if _, named := params["name"]; err != nil || disposition != "form-data" || !named {
		return nil, errors.New("a part has no name")
	}
	start, kind := len(out), "V"
	if params["filename"] != "" {
		kind = "F"
	}
	out = appendSized(out, kind+params["name"])
	m := newMember(out, start, len(out))
	out = append(out, 0, 0, 0, 0)
	if kind == "F" {
		out = appendSized(appendSized(out, params["filename"]), mediaTypeOf(part.Header.Get("Content-Type")))
	}
	content := bytes.NewBuffer(out)
	if _, err := content.ReadFrom(part); err != nil {
		return nil, err
	}
	out = content.Bytes()
	m.end = len(out)
	binary.BigEndian.PutUint32(out[m.nameEnd:], uint32(m.end-m.nameEnd-4))
	h.members = append(h.members, m)
	return out, nil
}
