package amqp

import (
	"bytes"
	"reflect"
	"slices"
	"testing"
)

func TestRawValues(t *testing.T) {
	for _, tc := range valueExamples {
		v, ok := RawTable(wire("01'j' 'V' 01'k'" + tc.encoded)).Get("k")
		if got := v.Decode(); !ok || !reflect.DeepEqual(got, tc.value) {
			t.Errorf("%s: Decode = %#v, found %t", tc.typeName, got, ok)
		}
		if got, ok := v.Integer(); got != tc.integer || ok != (tc.integer != 0) {
			t.Errorf("%s: Integer = %d, %t, want %d", tc.typeName, got, ok, tc.integer)
		}
		text, isText := tc.value.(string)
		if got, ok := v.Text(); string(got) != text || ok != isText {
			t.Errorf("%s: Text = %q, %t", tc.typeName, got, ok)
		}
		elements, _ := tc.value.([]any)
		if got := slices.Collect(v.Elements()); !slices.EqualFunc(got, elements, func(v RawValue, want any) bool {
			return reflect.DeepEqual(v.Decode(), want)
		}) {
			t.Errorf("%s: Elements = %v, want %v", tc.typeName, got, elements)
		}
	}
}

func TestRawTableGet(t *testing.T) {
	table := RawTable(wire("01'a' 'S'00000001'1' 01'a' 'V' 01'n' 'F'" + oneFieldWire))
	if got, ok := table.Get("a"); !ok || !reflect.DeepEqual(got, RawValue{'S', []byte("1")}) {
		t.Errorf("a repeated name gave %v, %t, want the first value, with no length", got, ok)
	}
	if got, ok := table.Get("k"); ok {
		t.Errorf("a name in a nested table gave %v", got)
	}
}

func TestAppendWithout(t *testing.T) {
	// Decoding and encoding again would change both of the fields that stay.
	const kept1, kept2 = "01'a' 'L'0000000000000001 ", "01'c' 't'02 "
	table := RawTable(wire("01'b' 'V'" + kept1 + "01'd' 'V' 01'b' 't'01" + kept2))
	if got, want := table.AppendWithout(wire("ff"), "b", "d", "z"), wire("ff"+kept1+kept2); !bytes.Equal(got, want) {
		t.Errorf("got % x, want % x", got, want)
	}
	if got := table.AppendWithout(nil); !bytes.Equal(got, table) {
		t.Errorf("with no names: got % x, want % x", got, table)
	}
}

func TestRawTableEndsAtAMalformedField(t *testing.T) {
	table := RawTable(wire("01'a' 'V' 01'b' '?' 01'c' 'V'"))
	var names []string
	for name := range table.All() {
		names = append(names, string(name))
	}
	if !slices.Equal(names, []string{"a"}) {
		t.Errorf("All gave %q, want only a", names)
	}
	if got, want := table.AppendWithout(nil), wire("01'a' 'V'"); !bytes.Equal(got, want) {
		t.Errorf("AppendWithout gave % x, want % x", got, want)
	}
}

func TestMalformedRawValueIsNothing(t *testing.T) {
	for _, v := range []RawValue{{}, {'l', wire("01")}, {'b', wire("0102")}, {'D', nil}, {'F', wire("05")}, {'A', wire("'I'00")}} {
		_, isInteger := v.Integer()
		if got, elements := v.Decode(), slices.Collect(v.Elements()); got != nil || isInteger || len(elements) > 0 {
			t.Errorf("%v: Decode = %v, integer %t, elements %v", v, got, isInteger, elements)
		}
	}
}
