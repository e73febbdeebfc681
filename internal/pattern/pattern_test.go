package pattern

import (
	"strings"
	"testing"
)

func TestMatches(t *testing.T) {
	for _, tc := range []struct{ pattern, yes, no string }{
		{`^orders\.`, "orders.new", "old.orders.new"},
		{`^(?!amq\.).*`, "orders", "amq.gen-1"},
		{`^((?!tmp|test).)*$`, "orders", "my.test.1"},
		{`.*(?<!\.dlq)$`, "orders", "orders.dlq"},
		{`^(a+)+$`, "aaa", strings.Repeat("a", 200) + "!"},
	} {
		if match, err := Compile(tc.pattern); err != nil || !match(tc.yes) || match(tc.no) {
			t.Errorf("%s does not tell %q from %q: %v", tc.pattern, tc.yes, tc.no, err)
		}
	}
}

func TestCostlyPatternsAreRefused(t *testing.T) {
	for pattern, want := range map[string]string{
		`(`:                         "not a regular expression",
		`(?=.)(()|a){2000000000}x`:  "invalid repeat count",
		`(?=.)((()|a){1000}){1000}`: "too large",
		`^(?=a)(.*)*X$`:             "too long to match",
		`(?=a).*.*.*.*.*X`:          "too long to match",
	} {
		if _, err := Compile(pattern); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", pattern, err, want)
		}
	}
}
