package amqp

import (
	"fmt"
	"reflect"
	"slices"
	"testing"
)

var malformedTables = []struct{ rule, fields, cause string }{
	{"name past the end", "05'k'", "truncated"},
	{"no value", "01'k'", "truncated"},
	{"string of 4 GiB", "01'k' 'S' ffffffff", "truncated"},
	{"array of 4 GiB", "01'k' 'A' ffffffff 'V'", "truncated"},
	{"value that runs out of its table", "01'k' 'F' 00000003 01'n' 't' 00'V'", "truncated"},
	{"value that runs out of its array", "01'k' 'A' 00000001 't' 00'V'", "truncated"},
	{"the specification's short integer", "01'k' 'U' 0001", "unknown field type 'U'"},
	{"unknown type after a good field", "01'k' 'V' 01'n' 00", `unknown field type '\x00'`},
	{"unknown type deep inside", "01'k' 'A' 00000008 'F' 00000003 01'n' '?'", "unknown field type '?'"},
}

func TestParseTableRefuses(t *testing.T) {
	for _, tc := range malformedTables {
		_, err := ParseTable(wire(tc.fields))
		wantError(t, tc.rule, err, FrameError, tc.cause)
	}
	for _, tc := range valueExamples {
		field := wire("01'k'" + tc.encoded)
		for n := 1; n < len(field); n++ {
			_, err := ParseTable(field[:n])
			wantError(t, fmt.Sprintf("%s cut to %d bytes", tc.typeName, n), err, FrameError, "truncated")
		}
	}
}

func TestNestingIsLimited(t *testing.T) {
	for kind, wrap := range map[string]func(any) any{
		"tables": func(v any) any { return Table{{"k", v}} },
		"arrays": func(v any) any { return []any{v} },
	} {
		var v any
		for range MaxNesting - 1 {
			v = wrap(v)
		}
		deepest := Table{{"k", v}}
		if got, err := ParseTable(deepest.Append(nil)); !reflect.DeepEqual(got, deepest) {
			t.Errorf("%s at the limit did not come back: %v", kind, err)
		}
		if raw, _ := RawTable(deepest.Append(nil)).Get("k"); !reflect.DeepEqual(raw.Decode(), v) {
			t.Errorf("%s at the limit did not come back from Decode", kind)
		}
		tooDeep := AppendField(nil, "k", wrap(v))
		_, err := ParseTable(tooDeep)
		wantError(t, kind+" past the limit", err, FrameError, "limit of 1024")
		if raw, _ := tooDeep.Get("k"); raw.Decode() != nil {
			t.Errorf("%s past the limit were decoded", kind)
		}
	}
}

func TestTableGet(t *testing.T) {
	table := Table{{"a", "first"}, {"void", nil}, {"a", "second"}}
	for name, want := range map[string]any{"a": "first", "void": nil, "missing": nil} {
		if got, ok := table.Get(name); got != want || ok != (name != "missing") {
			t.Errorf("Get(%q) = %v, %t", name, got, ok)
		}
	}
}

func TestTableEditsAreCopies(t *testing.T) {
	original := Table{{"c", "1"}, {"b", "2"}, {"a", "3"}, {"b", "4"}}
	for _, tc := range []struct {
		rule string
		edit func(Table) Table
		want Table
	}{
		{"With adds at the end", func(t Table) Table { return t.With("d", nil) }, append(slices.Clone(original), Field{"d", nil})},
		{"With replaces the first and drops the rest", func(t Table) Table { return t.With("b", nil) }, Table{{"c", "1"}, {"b", nil}, {"a", "3"}}},
		{"Without drops every match", func(t Table) Table { return t.Without("b") }, Table{{"c", "1"}, {"a", "3"}}},
		{"Without a missing name", func(t Table) Table { return t.Without("z") }, original},
		{"Sorted is stable", Table.Sorted, Table{{"a", "3"}, {"b", "2"}, {"b", "4"}, {"c", "1"}}},
	} {
		backing := append(slices.Clone(original), Field{"spare", nil})
		before := slices.Clone(backing)
		got := tc.edit(backing[:len(original)])
		if !reflect.DeepEqual(got, tc.want) {
			t.Errorf("%s: got %v, want %v", tc.rule, got, tc.want)
		}
		clear(got)
		if !reflect.DeepEqual(backing, before) {
			t.Errorf("%s: the receiver became %v", tc.rule, backing)
		}
	}
}
