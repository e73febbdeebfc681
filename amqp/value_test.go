package amqp

import (
	"bytes"
	"math"
	"reflect"
	"testing"
)

var valueExamples = []struct {
	typeName string
	value    any
	encoded  string
	integer  int64 // 0 for what is not an integer
}{
	{"void", nil, "'V'", 0},
	{"bool", true, "'t' 01", 0},
	{"bool", false, "'t' 00", 0},
	{"byte", int8(-2), "'b' fe", -2},
	{"unsignedbyte", uint8(254), "'B' fe", 254},
	{"short", int16(-2), "'s' fffe", -2},
	{"unsignedshort", uint16(65534), "'u' fffe", 65534},
	{"signedint", int32(-2), "'I' fffffffe", -2},
	{"unsignedint", uint32(1<<32 - 2), "'i' fffffffe", 1<<32 - 2},
	{"long", int64(-2), "'l' fffffffffffffffe", -2},
	{"float", float32(1.5), "'f' 3fc00000", 0},
	{"double", -2.5, "'d' c004000000000000", 0},
	{"decimal", Decimal{Scale: 2, Value: 314}, "'D' 02 0000013a", 0},
	{"timestamp", Timestamp(1 << 32), "'T' 0000000100000000", 0},
	{"longstr", "a\xff", "'S' 00000002 'a'ff", 0},
	{"binary", []byte{0, 1}, "'x' 00000002 0001", 0},
	{"binary", []byte{}, "'x' 00000000", 0},
	{"table", oneField, "'F'" + oneFieldWire, 0},
	{"table", Table(nil), "'F' 00000000", 0},
	{"array", []any{nil, []any{"a"}}, "'A' 0000000c 'V' 'A' 00000006 'S' 00000001'a'", 0},
	{"array", []any{}, "'A' 00000000", 0},
}

func TestValues(t *testing.T) {
	for _, tc := range valueExamples {
		table, encoded := Table{{"k", tc.value}}, wire("01'k'"+tc.encoded)
		if got := table.Append(nil); !bytes.Equal(got, encoded) {
			t.Errorf("%s: wrote % x, want % x", tc.typeName, got, encoded)
		}
		got, err := ParseTable(encoded)
		clear(encoded) // the result must not be a view
		if err != nil || !reflect.DeepEqual(got, table) {
			t.Errorf("%s: read %#v, %v, want %#v", tc.typeName, got, err, table)
		}
		if got := TypeName(tc.value); got != tc.typeName {
			t.Errorf("%s: TypeName = %q", tc.typeName, got)
		}
		if got, ok := Integer(tc.value); got != tc.integer || ok != (tc.integer != 0) {
			t.Errorf("%s: Integer = %d, %t, want %d", tc.typeName, got, ok, tc.integer)
		}
	}
}

func TestValuesThatAreReadButNeverWritten(t *testing.T) {
	got, err := ParseTable(wire("01'a' 'L'fffffffffffffffe 01'b' 't'02"))
	if want := (Table{{"a", int64(-2)}, {"b", true}}); err != nil || !reflect.DeepEqual(got, want) {
		t.Errorf("got %#v, %v, want %#v", got, err, want)
	}
}

func TestOtherGoTypesAreNotValues(t *testing.T) {
	for name, v := range map[string]any{"int": 1, "uint64": uint64(1), "[]string": []string{"a"}} {
		if !panics(func() { AppendField(nil, "k", v) }) {
			t.Errorf("%s was appended", name)
		}
		if got := TypeName(v); got != name {
			t.Errorf("%s: TypeName = %q", name, got)
		}
	}
}

func TestEqual(t *testing.T) {
	for _, tc := range []struct {
		rule string
		a, b any
		want bool
	}{
		{"integer width is ignored", uint8(7), int64(7), true},
		{"sign is not", int8(-1), uint8(255), false},
		{"float width is ignored", float32(1.5), 1.5, true},
		{"floats differ", 1.5, 2.5, false},
		{"NaN equals itself", math.NaN(), math.NaN(), true},
		{"an integer is not a float", int32(1), 1.0, false},
		{"an integer is not a string", int32(1), "1", false},
		{"an integer is not a timestamp", int64(1), Timestamp(1), false},
		{"a string is not binary", "a", []byte("a"), false},
		{"binaries differ", []byte("a"), []byte("b"), false},
		{"array order counts", []any{"a", "b"}, []any{"b", "a"}, false},
		{"table order does not", Table{{"a", "1"}, {"b", "2"}}, Table{{"b", "2"}, {"a", "1"}}, true},
		{"names count", Table{{"a", nil}}, Table{{"b", nil}}, false},
		{"values count", Table{{"a", "1"}}, Table{{"a", "2"}}, false},
		{"a void field is not a missing one", Table{{"a", nil}}, Table{}, false},
		{"a repeated name hides no other", Table{{"a", nil}, {"a", nil}}, Table{{"a", nil}, {"b", nil}}, false},
		{"nil and empty tables are the same", Table(nil), Table{}, true},
		{"the rules hold at depth", []any{Table{{"a", int8(1)}, {"b", nil}}}, []any{Table{{"b", nil}, {"a", int32(1)}}}, true},
	} {
		if Equal(tc.a, tc.b) != tc.want || Equal(tc.b, tc.a) != tc.want {
			t.Errorf("%s: Equal(%v, %v) is not %t both ways", tc.rule, tc.a, tc.b, tc.want)
		}
	}
	for _, tc := range valueExamples {
		if !Equal(tc.value, tc.value) || Equal(tc.value, "other") {
			t.Errorf("%s: %v should equal itself and not a string", tc.typeName, tc.value)
		}
	}
}
