package explain

import (
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

func (v Verdict) check(t *testing.T, what, kind, reason string) {
	t.Helper()
	if v.Matched != (kind == "match") || v.NearMiss != (kind == "near") || !strings.Contains(v.Reason, reason) {
		t.Errorf("%s: got %+v, want a %s and %q", what, v, kind, reason)
	}
}

func TestReasonsForKeys(t *testing.T) {
	for _, tc := range [][5]string{
		{"direct", "capture", "capture", "match", "is the binding's"},
		{"direct", "Capture", "capture", "near", `The key "Capture" differs from "capture" only in case.`},
		{"direct", "capture\n", "capture", "near", `"capture\n" differs from "capture" only in white space`},
		{"direct", "order_paid", "order.paid", "near", "separators"},
		{"direct", "catpure", "capture", "near", "by one letter"},
		{"direct", "orders", "order", "near", "by one letter"},
		{"direct", "order.paid", "order.*", "near", "on a topic exchange"},
		{"direct", "shard-1", "shard-2", "miss", "is not"},
		{"direct", "us", "uk", "miss", "is not"},
		{"topic", "order", "order.#", "match", "fits"},
		{"topic", "Order.paid", "order.*", "near", "only in case"},
		{"topic", "order_paid", "order.*", "near", "separators"},
		{"topic", "orders", "order*", "near", "only as whole words"},
		{"topic", "order.*", "order.paid", "near", "only in a binding"},
		{"topic", "orders.paid", "order.#", "near", "by one letter"},
		{"topic", "order.eu.paid", "order.*", "near", "one word too many"},
		{"topic", "order", "order.*", "near", "one word too few"},
		{"topic", "order.refunded", "*.paid", "miss", `word 2 is "refunded", not "paid"`},
		{"topic", "a.b.c.d", "a.*", "miss", "is 4, not 2"},
		{"topic", "a.b", "#.paid", "miss", "does not fit"},
	} {
		judge := judgeFor(vhost.Waypoint{Routing: tc[0]}, [][]byte{[]byte(tc[1])})
		judge(vhost.Candidate{Binding: vhost.Binding{Key: tc[2]}}).check(t, strings.Join(tc[:3], " "), tc[3], tc[4])
	}
}

func table(pairs ...any) (t amqp.Table) {
	for i := 0; i < len(pairs); i += 2 {
		t = append(t, amqp.Field{Name: pairs[i].(string), Value: pairs[i+1]})
	}
	return t
}

func TestReasonsForHeaders(t *testing.T) {
	set := newHeaderSet(table("format", "PDF", "pages", "3", "size", int8(1), "Content_Type", "a").Append(nil))
	for _, tc := range []struct {
		arguments    amqp.Table
		kind, reason string
	}{
		{table("size", int64(1), "format", nil), "match", `"size" is 1; "format" is "PDF"`},
		{table("x-tenant", "a"), "match", `"x-tenant" is ignored`},
		{table("x-match", "all-with-x", "x-tenant", "a"), "miss", `"x-tenant" is missing`},
		{table("x-match", "any"), "miss", "has none"},
		{table("x-match", "any", "colour", "red", "size", int32(1)), "match", "One condition is enough"},
		{table("format", "pdf"), "near", "only in case"},
		{table("pages", int64(3)), "near", `"3", not the long 3`},
		{table("content-type", "a"), "near", `is spelled "Content_Type"`},
		{table("size", int64(1), "format", "zip"), "near", `"format" is "PDF", not "zip"`},
		{table("size", int64(2), "format", "zip"), "miss", `"size" is 1, not 2`},
	} {
		set.judge(vhost.Candidate{Binding: vhost.Binding{Arguments: tc.arguments}}).check(t, tc.reason, tc.kind, tc.reason)
	}
}
