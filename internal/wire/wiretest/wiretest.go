// Package wiretest holds stored types to their shapes. Package wire goes by the
// names of Go fields and passes over unknown ones, so after a renaming an older
// record would open without complaint and without that field.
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

const shapesFile = "testdata/stored.txt"

// WantShapes compares the types with the package's list of what is stored.
func WantShapes(t *testing.T, types map[string]reflect.Type) {
	text, err := os.ReadFile(shapesFile)
	if err != nil {
		t.Fatal(err)
	}
	stored := strings.FieldsFunc(string(text), func(r rune) bool { return r == '\n' || r == '\r' })
	var now []string
	for name, kind := range types {
		now = appendShape(append(now, name), name, kind)
	}
	slices.Sort(now)
	for _, line := range stored {
		if !slices.Contains(now, line) {
			t.Errorf("stores hold this, which would no longer be read: %s", line)
		}
	}
	for _, line := range now {
		if !slices.Contains(stored, line) {
			t.Errorf("add to %s: %s", shapesFile, line)
		}
	}
}

func appendShape(lines []string, path string, t reflect.Type) []string {
	switch kind := t.Kind(); {
	case t.Implements(reflect.TypeFor[encoding.BinaryMarshaler]()), kind == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return append(lines, path+" bytes")
	case kind == reflect.Pointer:
		return appendShape(lines, path, t.Elem())
	case kind == reflect.Slice, kind == reflect.Array:
		return appendShape(lines, path+"[]", t.Elem())
	case kind == reflect.Map:
		return appendShape(lines, path+"["+t.Key().Kind().String()+"]", t.Elem())
	case kind == reflect.Struct:
		return appendFields(lines, path, t)
	}
	return append(lines, path+" "+t.Kind().String())
}

func appendFields(lines []string, path string, t reflect.Type) []string {
	marker, _ := t.FieldByName("_")
	byPlace, count := strings.Contains(marker.Tag.Get("cbor"), "toarray"), 0
	for _, f := range reflect.VisibleFields(t) {
		key, _, _ := strings.Cut(cmp.Or(f.Tag.Get("cbor"), f.Tag.Get("json")), ",")
		if !f.IsExported() || key == "-" || f.Anonymous && f.Type.Kind() == reflect.Struct {
			continue
		}
		if key = cmp.Or(key, f.Name); byPlace {
			key = fmt.Sprint(count, ":", key)
		}
		lines, count = appendShape(lines, path+"."+key, f.Type), count+1
	}
	if byPlace { // an array of another length is refused
		lines = append(lines, fmt.Sprintf("%s has %d fields", path, count))
	}
	return lines
}
