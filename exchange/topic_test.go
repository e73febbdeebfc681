package exchange

import (
	"strings"
	"testing"
)

func TestTopicRules(t *testing.T) {
	for _, tc := range []struct {
		rule, pattern, key string
		want               bool
	}{
		{"star takes a word", "order.*", "order.paid", true},
		{"star needs a word", "order.*", "order", false},
		{"star takes only one", "order.*", "order.paid.eu", false},
		{"hash may take nothing", "order.#", "order", true},
		{"hash may take several", "a.#.z", "a.b.z.z", true},
		{"hashes in a row", "#.#", "a.b", true},
		{"hash matches the empty key", "#", "", true},
		{"the empty pattern matches the empty key", "", "", true},
		{"the empty key has no word", "*", "", false},
		{"an empty word counts", "a.*.b", "a..b", true},
		{"a dot is two empty words", "*.*", ".", true},
		{"a trailing dot adds a word", "a", "a.", false},
		{"a wildcard inside a word is literal", "a*", "ab", false},
		{"a wildcard in a key is literal", "a.b", "a.*", false},
		{"case counts", "a", "A", false},
	} {
		table := newTable(t, "topic")
		bind(t, table, "q", tc.pattern)
		if got := route(table, withKeys(tc.key)) == "q"; got != tc.want {
			t.Errorf("%s: %q matches %q = %t", tc.rule, tc.pattern, tc.key, got)
		}
	}
}

func words(s string) []string {
	if s == "" {
		return nil
	}
	return strings.Split(s, ".")
}

func naiveTopic(pattern, key []string) bool {
	switch {
	case len(pattern) == 0:
		return len(key) == 0
	case pattern[0] == "#":
		return naiveTopic(pattern[1:], key) || len(key) > 0 && naiveTopic(pattern, key[1:])
	}
	return len(key) > 0 && (pattern[0] == "*" || pattern[0] == key[0]) && naiveTopic(pattern[1:], key[1:])
}

func TestTopicAgainstModel(t *testing.T) {
	r := newRand(t)
	dotted := func(most int, from ...string) string {
		parts := make([]string, r.IntN(most+1))
		for i := range parts {
			parts[i] = pick(r, from...)
		}
		return strings.Join(parts, ".")
	}
	key := func() string { return dotted(8, "a", "a", "a", "bb", "bb", "", "*", "#") }
	checkAgainstModel(t, r, "topic", func() trial {
		pattern := dotted(6, "a", "a", "bb", "", "*", "#", "#")
		return trial{key: pattern, matches: func(m *Message) (n int) {
			for _, k := range m.Keys {
				if naiveTopic(words(pattern), words(string(k))) {
					n++
				}
			}
			return n
		}}
	}, func() *Message { return withKeys(key(), key()) })
}

// A backtracking matcher would never finish this test.
func TestTopicIsNotExponential(t *testing.T) {
	table := newTable(t, "topic")
	for _, unit := range []string{"#.", "#.*.", "#.a.", "#.#.#.a.", "*.#.a.a."} {
		pattern := strings.Repeat(unit, 250/len(unit))
		bind(t, table, "yes", pattern+"a")
		bind(t, table, "no", pattern+"b")
	}
	if got := route(table, withKeys(strings.Repeat("a.", 1000)+"a")); got != "yes yes yes yes yes" {
		t.Errorf("matched %s", got)
	}
}
