// Package strictjson encodes Go values as JSON without losing any part of them.
package strictjson

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"fmt"
	"reflect"
	"strings"
	"sync"
	"unicode/utf8"
)

// Marshal is json.Marshal, but fails where that would silently drop an
// unexported field or replace bytes of a string. A field tagged `json:"-"` is
// left out on purpose.
func Marshal(v any) ([]byte, error) {
	if v == nil {
		return []byte("null"), nil
	}
	// An addressable copy, so that a MarshalJSON with a pointer receiver counts.
	value := reflect.New(reflect.TypeOf(v))
	value.Elem().Set(reflect.ValueOf(v))
	data, err := json.Marshal(value.Interface())
	if err != nil {
		return nil, err
	}
	return data, check(value.Elem())
}

// shape is what check needs to know of a type.
type shape struct {
	marshals, pointerMarshals bool
	fields                    []int
	dropped                   error
	// promoted is an embedded field whose marshaler may speak for its siblings, or nil.
	promoted []int
}

var shapes sync.Map // reflect.Type to *shape

func shapeOf(t reflect.Type) *shape {
	if known, ok := shapes.Load(t); ok {
		return known.(*shape)
	}
	s := &shape{marshals: marshals(t), pointerMarshals: marshals(reflect.PointerTo(t))}
	if t.Kind() == reflect.Struct {
		for f := range t.Fields() {
			switch {
			case f.Tag.Get("json") == "-" || f.Name == "_":
			case f.IsExported() || f.Anonymous && isStruct(f.Type):
				s.fields = append(s.fields, f.Index[0])
			case s.dropped == nil:
				s.dropped = fmt.Errorf("JSON would drop the unexported field %s.%s: export it, or tag it `json:\"-\"`", t, f.Name)
			}
			if f.Anonymous && f.IsExported() && t.NumField() > 1 && marshals(reflect.PointerTo(f.Type)) {
				s.promoted = f.Index
			}
		}
		s.dropped = cmp.Or(s.dropped, findClash(t, map[string]bool{}, map[reflect.Type]bool{}))
	}
	shapes.Store(t, s)
	return s
}

// findClash looks for two fields with one JSON name, of which at most one is kept.
func findClash(t reflect.Type, names map[string]bool, seen map[reflect.Type]bool) (err error) {
	if t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if seen[t] {
		return fmt.Errorf("JSON would drop the fields of %s, which is embedded twice", t)
	}
	seen[t] = true
	for f := range t.Fields() {
		name, _, _ := strings.Cut(f.Tag.Get("json"), ",")
		switch key := cmp.Or(name, f.Name); {
		case f.Tag.Get("json") == "-":
		case f.Anonymous && name == "" && isStruct(f.Type):
			err = cmp.Or(err, findClash(f.Type, names, seen))
		case !f.IsExported():
		case names[key]:
			return fmt.Errorf("JSON would drop %s.%s or another field named %q: give one a tag", t, f.Name, key)
		default:
			names[key] = true
		}
	}
	return err
}

// checkPromoted fails if v's JSON is only that of its embedded field.
func checkPromoted(v reflect.Value, field []int) error {
	if field == nil || !v.CanInterface() {
		return nil
	}
	addressable := reflect.New(v.Type())
	addressable.Elem().Set(v)
	v = addressable.Elem()
	whole, _ := json.Marshal(v.Addr().Interface()) // it has just succeeded
	if part, err := json.Marshal(v.FieldByIndex(field).Addr().Interface()); err == nil && bytes.Equal(whole, part) {
		return fmt.Errorf("JSON would drop every field of %s but the embedded %s: name that field", v.Type(), v.Type().FieldByIndex(field).Name)
	}
	return nil
}

func marshals(t reflect.Type) bool {
	return t.Implements(reflect.TypeFor[json.Marshaler]()) || t.Implements(reflect.TypeFor[encoding.TextMarshaler]())
}

func isStruct(t reflect.Type) bool {
	return t.Kind() == reflect.Struct || t.Kind() == reflect.Pointer && t.Elem().Kind() == reflect.Struct
}

// check walks what json.Marshal has just walked, so it meets no cycle.
func check(v reflect.Value) error {
	if !v.IsValid() {
		return nil
	}
	s := shapeOf(v.Type())
	if s.marshals || s.pointerMarshals && v.CanAddr() {
		return checkPromoted(v, s.promoted)
	}
	err := s.dropped
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return fmt.Errorf("JSON would alter a %s that is not UTF-8: use []byte", v.Type())
		}
	case reflect.Pointer, reflect.Interface:
		return check(v.Elem())
	case reflect.Struct:
		for i := 0; i < len(s.fields) && err == nil; i++ {
			err = check(v.Field(s.fields[i]))
		}
	case reflect.Slice, reflect.Array:
		for i := 0; i < v.Len() && err == nil && v.Type().Elem().Kind() != reflect.Uint8; i++ {
			err = check(v.Index(i))
		}
	case reflect.Map:
		for entry := v.MapRange(); err == nil && entry.Next(); {
			if err = check(entry.Key()); err == nil {
				err = check(entry.Value())
			}
		}
	default:
	}
	return err
}
