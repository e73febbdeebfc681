// Package wiretest holds stored and sent types to their shapes. Package wire
// goes by a field's tag, or else its Go name, and passes over unknown ones. So
// after a renaming, an older record or an older node's frame would be read
// without complaint and without that field.
package wiretest

import (
	"cmp"
	"encoding"
	"fmt"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
)

// WantShapes compares the types with the package's list of what is stored.
func WantShapes(t *testing.T, types map[string]reflect.Type) {
	compare(t, "testdata/stored.txt", shapesOf(types, true))
}

// WantFrames compares the types with the package's list of what is sent to other nodes.
func WantFrames(t *testing.T, types map[string]reflect.Type) {
	compare(t, "testdata/sent.txt", shapesOf(types, false))
}

func compare(t *testing.T, file string, now []string) {
	text, err := os.ReadFile(file)
	if err != nil {
		t.Fatal(err)
	}
	listed := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	for _, line := range listed {
		if !slices.Contains(now, line) {
			t.Errorf("%s has this, which would no longer be read: %s", file, line)
		}
	}
	for _, line := range now {
		if !slices.Contains(listed, line) {
			t.Errorf("add to %s: %s", file, line)
		}
	}
}

// shapes gathers one line for each value that a type can hold.
type shapes struct {
	lines []string
	// namesPlaces also lists the names of fields that are encoded by their place.
	namesPlaces bool
}

func shapesOf(types map[string]reflect.Type, namesPlaces bool) []string {
	s := shapes{namesPlaces: namesPlaces}
	for name, t := range types {
		s.lines = append(s.lines, name)
		s.add(name, t)
	}
	slices.Sort(s.lines)
	return s.lines
}

func (s *shapes) add(path string, t reflect.Type) {
	kind := t.Kind()
	isBytes := kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8
	switch {
	case isBytes || t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()):
		s.lines = append(s.lines, path+" bytes")
	case kind == reflect.Pointer:
		s.add(path, t.Elem())
	case kind == reflect.Slice || kind == reflect.Array:
		s.add(path+"[]", t.Elem())
	case kind == reflect.Map:
		s.add(path+"["+t.Key().Kind().String()+"]", t.Elem())
	case kind == reflect.Struct:
		s.addFields(path, t)
	default:
		s.lines = append(s.lines, path+" "+kind.String())
	}
}

func (s *shapes) addFields(path string, t reflect.Type) {
	marker, _ := t.FieldByName("_")
	byPlace := strings.Contains(marker.Tag.Get("cbor"), "toarray")
	count := 0
	for _, f := range reflect.VisibleFields(t) {
		key, _, _ := strings.Cut(cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json")), ",")
		isEmbedded := f.Anonymous && f.Type.Kind() == reflect.Struct
		if !f.IsExported() || key == "-" || isEmbedded {
			continue
		}
		key = cmp.Or(key, f.Name)
		if byPlace && s.namesPlaces {
			key = fmt.Sprint(count, ":", key)
		} else if byPlace {
			key = fmt.Sprint(count)
		}
		s.add(path+"."+key, f.Type)
		count++
	}
	if byPlace { // an array of another length is refused
		s.lines = append(s.lines, fmt.Sprintf("%s has %d fields", path, count))
	}
}
