package exchange

import (
	"fmt"
	"math"
	"math/big"
	"strconv"
	"strings"
	"testing"

	"github.com/cespare/xxhash/v2"

	"github.com/leveret/leveret/amqp"
)

// owners returns the queue of each of the keys "0" to n-1.
func owners(table *Table[string], n int) []string {
	var out []string
	for i := range n {
		out = table.Match(withKeys(strconv.Itoa(i)), out)
	}
	return out
}

func TestShares(t *testing.T) {
	const keys = 50_000
	for _, tc := range []struct {
		rule, kind string
		bindings   string // queue:key
		want       map[string]float64
	}{
		{"shares follow weights", "x-consistent-hash", "a:1 b:+2 c:07", map[string]float64{"a": .1, "b": .2, "c": .7}},
		{"a small share", "x-consistent-hash", "a:1 b:99", map[string]float64{"a": .01, "b": .99}},
		{"huge weights", "x-consistent-hash", "a:3000000000000000000 b:9000000000000000000 c:1",
			map[string]float64{"a": .25, "b": .75, "c": 0}},
		{"a queue's heaviest binding counts", "x-consistent-hash", "a:1 a:3 a:2 b:1", map[string]float64{"a": .75, "b": .25}},
		{"a share a binding", "x-modulus-hash", "a:x a:y a:z b:9", map[string]float64{"a": .75, "b": .25}},
		{"a share a binding", "x-random", "a:x a:y a:z b:9", map[string]float64{"a": .75, "b": .25}},
		{"a share a binding", "x-local-random", "a: b:", map[string]float64{"a": .5, "b": .5}},
	} {
		table := newTable(t, tc.kind)
		for binding := range strings.FieldsSeq(tc.bindings) {
			queue, key, _ := strings.Cut(binding, ":")
			bind(t, table, queue, key)
		}
		got := map[string]float64{}
		for _, queue := range owners(table, keys) {
			got[queue]++
		}
		for queue, share := range tc.want {
			// Six standard deviations: chance fails this once in 500 million runs.
			if math.Abs(got[queue]-keys*share) > 6*math.Sqrt(keys*share*(1-share)) {
				t.Errorf("%s: %s: %s got %v of %d keys, want a share of %v", tc.kind, tc.rule, queue, got[queue], keys, share)
			}
		}
	}
}

func TestHashHistoryDoesNotMatter(t *testing.T) {
	const keys = 300
	r := newRand(t)
	for _, kind := range []string{"x-consistent-hash", "x-modulus-hash"} {
		type binding struct{ queue, key string }
		table, live := newTable(t, kind), map[binding]*handle{}
		bind(t, table, "lasting", "2")
		before := owners(table, keys)
		for range 200 {
			b := binding{fmt.Sprint("q", r.IntN(8)), pick(r, "1", "2", "5")}
			bound, unbinding := live[b]
			if unbinding {
				bound.unbind(table)
				delete(live, b)
			} else {
				live[b] = bind(t, table, b.queue, b.key)
			}
			restarted := newTable(t, kind)
			for b := range live {
				bind(t, restarted, b.queue, b.key)
			}
			bind(t, restarted, "lasting", "2")

			after := owners(table, keys)
			for key, owner := range owners(restarted, keys) {
				from, to := before[key], after[key]
				if owner != to {
					t.Fatalf("%s: key %d goes to %s, but to %s after a restart", kind, key, to, owner)
				}
				if from != to && (unbinding && from != b.queue || !unbinding && to != b.queue) {
					t.Fatalf("%s: a change to %s moved key %d from %s to %s", kind, b.queue, key, from, to)
				}
			}
			before = after
		}
	}
}

func TestWinnerAgainstModel(t *testing.T) {
	r := newRand(t)
	for range 2000 {
		var candidates bag[candidate[string]]
		var want string
		var least *big.Rat
		hash := r.Uint64()
		for i := range 1 + r.IntN(20) {
			name := fmt.Sprint("q", i)
			c := newCandidate(name, pick(r, 1, 1, 2, 10, 1+r.Uint64N(math.MaxInt64)>>r.IntN(64)), name)
			candidates.add(c, new(position))
			score := new(big.Rat).SetUint64(distance(mix(mix(hash) ^ c.seed)))
			score.Quo(score, new(big.Rat).SetUint64(c.weight))
			if least == nil || score.Cmp(least) < 0 {
				want, least = name, score
			}
		}
		if got := appendWinner(nil, candidates, hash); got[0] != want {
			t.Fatalf("hash %#x went to %s, want %s", hash, got, want)
		}
	}
}

func TestDistance(t *testing.T) {
	r := newRand(t)
	draws := []uint64{0, 1, 1<<63 - 1, 1 << 63, math.MaxUint64}
	for range 10_000 {
		draws = append(draws, r.Uint64()>>r.IntN(64), ^(r.Uint64() >> r.IntN(64)))
	}
	for _, draw := range draws {
		want := -math.Log1p(-float64(draw) / (1 << 64))
		if draw >= 1<<63 {
			want = -math.Log(float64(^draw|1) / (1 << 64))
		}
		want *= 1 << (64 - wholeBits)
		if got := distance(draw); got < draw>>wholeBits || math.Abs(float64(got)-want) > 1+want/1000 {
			t.Fatalf("distance(%#x) = %d, want %.0f", draw, got, want)
		}
	}
}

// If this test fails, an upgrade would move keys between users' queues: change
// the code, never the figures.
func TestHashesArePinned(t *testing.T) {
	text := strconv.Itoa
	property := func(p amqp.Properties) *Message { return &Message{Keys: withKeys("").Keys, Properties: &p} }
	header := func(v any) *Message { return withHeaders("other", "x", "h", v) }
	byHeader := []any{"hash-header", "h"}
	const byKey, byNumber = "accacadcccbb a0d0f0cb15801b49", "abddcabbbddc 05572a0c1d3ffef8"
	for _, tc := range []struct {
		rule, kind string
		args       []any
		message    func(i int) *Message
		want       string // the first owners, then a digest of them all
	}{
		{"routing key", "x-consistent-hash", nil, func(i int) *Message { return withKeys(text(i)) }, byKey},
		{"CC is ignored", "x-consistent-hash", nil, func(i int) *Message { return withKeys(text(i), "cc") }, byKey},
		{"string header", "x-consistent-hash", byHeader, func(i int) *Message { return header(text(i)) }, byKey},
		{"bytes header", "x-consistent-hash", byHeader, func(i int) *Message { return header([]byte(text(i))) }, byKey},
		{"short header", "x-consistent-hash", byHeader, func(i int) *Message { return header(int16(i)) }, byNumber},
		{"long header", "x-consistent-hash", byHeader, func(i int) *Message { return header(int64(i)) }, byNumber},
		{"float header", "x-consistent-hash", byHeader, func(i int) *Message { return header(float32(i)) }, "aaabbdbbccdc ca1796acba2d42b2"},
		{"array header", "x-consistent-hash", byHeader, func(i int) *Message { return header([]any{text(i)}) }, "bdadccadbdcc 1adf933a11811faa"},
		{"missing header", "x-consistent-hash", byHeader, func(i int) *Message { return withKeys(text(i)) }, "aaaaaaaaaaaa 4058b6ee9f5a309d"},
		{"message id", "x-consistent-hash", []any{"hash-property", "message_id"}, func(i int) *Message {
			return property(amqp.Properties{Present: amqp.HasMessageID, MessageID: []byte(text(i))})
		}, byKey},
		{"correlation id", "x-consistent-hash", []any{"hash-property", "correlation_id"}, func(i int) *Message {
			return property(amqp.Properties{Present: amqp.HasCorrelationID, CorrelationID: []byte(text(i))})
		}, byKey},
		{"timestamp", "x-consistent-hash", []any{"hash-property", "timestamp"}, func(i int) *Message {
			return property(amqp.Properties{Present: amqp.HasTimestamp, Timestamp: uint64(i)})
		}, byNumber},
		{"modulus", "x-modulus-hash", nil, func(i int) *Message { return withKeys(text(i)) }, "abaacadcccbb 671dcd935bc67e2a"},
		{"modulus hashes CC", "x-modulus-hash", nil, func(i int) *Message { return withKeys("k", text(i)) }, "badddbdbcabd 8f3beb439f1727dc"},
	} {
		table := newTable(t, tc.kind, tc.args...)
		for i, queue := range []string{"a", "b", "c", "d"} {
			bind(t, table, queue, text(i+1))
		}
		if got := table.KeysDecide(); got != (tc.args == nil) {
			t.Errorf("%s: KeysDecide() = %t", tc.rule, got)
		}
		var out []string
		for i := range 10_000 {
			out = table.Match(tc.message(i), out)
		}
		all := strings.Join(out, "")
		if got := fmt.Sprintf("%s %016x", all[:12], xxhash.Sum64String(all)); got != tc.want {
			t.Errorf("%s: got %q, want %q", tc.rule, got, tc.want)
		}
	}
}
