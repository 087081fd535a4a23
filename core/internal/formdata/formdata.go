// Package formdata reads and writes multipart forms with any boundary that a
// server accepts, which is more than package multipart does.
package formdata

import (
	"bytes"
	"errors"
	"io"
	"mime"
	"mime/multipart"
	"strings"
)

// Boundary returns a form's boundary, even one that lacks the quotes it needs.
func Boundary(contentType string) string {
	if _, params, err := mime.ParseMediaType(contentType); err == nil {
		return params["boundary"]
	}
	_, rest, _ := strings.Cut(contentType, "boundary=")
	rest, _, _ = strings.Cut(rest, ";")
	return strings.Trim(rest, `"`)
}

// Encode turns a parsed form back into a body of the given type.
func Encode(form *multipart.Form, contentType string) (_ []byte, err error) {
	var body bytes.Buffer
	w := multipart.NewWriter(&body)
	for name, values := range form.Value {
		for _, value := range values {
			err = errors.Join(err, w.WriteField(name, value))
		}
	}
	for _, files := range form.File {
		for _, file := range files {
			err = errors.Join(err, copyFile(w, file))
		}
	}
	if err := errors.Join(err, w.Close()); err != nil {
		return nil, err
	}
	// SetBoundary would refuse some that clients send, such as "*****".
	return bytes.ReplaceAll(body.Bytes(), []byte(w.Boundary()), []byte(Boundary(contentType))), nil
}

func copyFile(w *multipart.Writer, file *multipart.FileHeader) error {
	part, err := w.CreatePart(file.Header)
	if err != nil {
		return err
	}
	content, err := file.Open()
	if err != nil {
		return err
	}
	_, err = io.Copy(part, content)
	return errors.Join(err, content.Close())
}
