package exchange

import (
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
)

func TestHeadersRules(t *testing.T) {
	type pairs = []any
	for _, tc := range []struct {
		rule            string
		binding, header pairs
		want            bool
	}{
		{"all is the default", pairs{"a", "1", "b", "2"}, pairs{"a", "1"}, false},
		{"further headers do no harm", pairs{"a", "1"}, pairs{"a", "1", "b", "2"}, true},
		{"any needs one", pairs{"x-match", "any", "a", "1", "b", "2"}, pairs{"b", "2"}, true},
		{"all of nothing holds", pairs{"x-match", "all"}, nil, true},
		{"any of nothing fails", pairs{"x-match", "any"}, pairs{"a", "1"}, false},
		{"all skips x- names", pairs{"x-a", "1"}, nil, true},
		{"any skips x- names", pairs{"x-match", "any", "x-a", "1"}, pairs{"x-a", "1"}, false},
		{"all-with-x does not", pairs{"x-match", "all-with-x", "x-a", "1"}, nil, false},
		{"any-with-x does not", pairs{"x-match", "any-with-x", "x-a", "1"}, pairs{"x-a", "1"}, true},
		{"x-match is no condition", pairs{"x-match", "any-with-x"}, pairs{"x-match", "any-with-x"}, false},
		{"void takes any value", pairs{"a", nil}, pairs{"a", []any{true}}, true},
		{"void takes void", pairs{"a", nil}, pairs{"a", nil}, true},
		{"void needs the header", pairs{"a", nil}, pairs{"b", "1"}, false},
		{"a void header is no wildcard", pairs{"a", ""}, pairs{"a", nil}, false},
		{"integer width is ignored", pairs{"a", int8(-1)}, pairs{"a", int64(-1)}, true},
		{"sign is not", pairs{"a", int8(-1)}, pairs{"a", uint8(255)}, false},
		{"float width is ignored", pairs{"a", float32(0.5)}, pairs{"a", 0.5}, true},
		{"rounding is not", pairs{"a", float32(0.1)}, pairs{"a", 0.1}, false},
		{"an integer is no float", pairs{"a", int32(0)}, pairs{"a", 0.0}, false},
		{"an integer is no string", pairs{"a", int32(1)}, pairs{"a", "1"}, false},
		{"an integer is no boolean", pairs{"a", int8(1)}, pairs{"a", true}, false},
		{"bytes equal a string", pairs{"a", []byte("v")}, pairs{"a", "v"}, true},
		{"timestamps match", pairs{"a", amqp.Timestamp(1)}, pairs{"a", amqp.Timestamp(1)}, true},
		{"tables match", pairs{"a", fields("b", "c")}, pairs{"a", fields("b", "c")}, true},
		{"width counts in an array", pairs{"a", []any{int8(1)}}, pairs{"a", []any{int64(1)}}, false},
		{"the last of a repeated header counts", pairs{"a", "1"}, pairs{"a", "1", "a", "2"}, false},
		{"CC is a header", pairs{"CC", nil}, pairs{"CC", []any{"k"}}, true},
		{"BCC is not", pairs{"BCC", nil}, pairs{"BCC", []any{"k"}}, false},
	} {
		table := newTable(t, "headers")
		bind(t, table, "q", "ignored", tc.binding...)
		if got := route(table, withHeaders(tc.header...)) == "q"; got != tc.want {
			t.Errorf("%s: %v matches %v = %t", tc.rule, tc.binding, tc.header, got)
		}
	}
}

func naiveHeaders(mode string, conditions, sent amqp.Table) bool {
	widen := func(v any) any {
		if n, ok := amqp.Integer(v); ok {
			return n
		}
		return v
	}
	have := map[string]any{}
	for _, f := range sent {
		have[f.Name] = widen(f.Value)
	}
	var held, failed bool
	for _, c := range conditions {
		if strings.HasPrefix(c.Name, "x-") && !strings.HasSuffix(mode, "-with-x") {
			continue
		}
		if v, ok := have[c.Name]; ok && (c.Value == nil || v == widen(c.Value)) {
			held = true
		} else {
			failed = true
		}
	}
	if strings.HasPrefix(mode, "all") {
		return !failed
	}
	return held
}

func TestHeadersAgainstModel(t *testing.T) {
	r := newRand(t)
	pairs := func(most int) (p []any) {
		for range r.IntN(most + 1) {
			p = append(p, pick(r, "a", "b", "c", "x-a", "x-b", "rare"+string(rune('a'+r.IntN(9)))),
				pick[any](r, nil, "1", int8(1), int64(1), int32(2), true))
		}
		return p
	}
	var sent []any
	checkAgainstModel(t, r, "headers", func() trial {
		mode, conditions := pick(r, "all", "any", "all-with-x", "any-with-x"), pairs(3)
		return trial{args: append(conditions, "x-match", mode), matches: func(*Message) int {
			if naiveHeaders(mode, fields(conditions...), fields(sent...)) {
				return 1
			}
			return 0
		}}
	}, func() *Message {
		sent = pairs(6)
		return withHeaders(sent...)
	})
}

func TestHeadersAvoidASharedCondition(t *testing.T) {
	table, _ := load(t, "headers", 1000, headerBindings("all"))
	for name, c := range table.matcher.(*headers[string]).byName {
		for want, filed := range c.byValue.bags {
			if len(filed) > 2 {
				t.Errorf("%d bindings are filed under %s = %v", len(filed), name, want)
			}
		}
	}
}
