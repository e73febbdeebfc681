package exchange

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"reflect"
	"runtime/debug"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/leveret/leveret/amqp"
)

var seedFlag = flag.Uint64("seed", 0, "seed of the random tests; 0 picks one")

func newRand(t *testing.T) *rand.Rand {
	seed := *seedFlag
	if seed == 0 {
		seed = rand.Uint64()
	}
	t.Logf("replay with -seed %d", seed)
	return rand.New(rand.NewPCG(seed, 0))
}

func pick[T any](r *rand.Rand, from ...T) T { return from[r.IntN(len(from))] }

// fields builds a table from names and values in turn.
func fields(pairs ...any) amqp.Table {
	var t amqp.Table
	for pair := range slices.Chunk(pairs, 2) {
		t = append(t, amqp.Field{Name: pair[0].(string), Value: pair[1]})
	}
	return t
}

func newTable(t testing.TB, kind string, args ...any) *Table[string] {
	t.Helper()
	table, err := New[string](kind, fields(args...))
	if err != nil {
		t.Fatal(err)
	}
	return table
}

// handle has all that Unbind needs.
type handle struct {
	Handle
	key, queue string
}

func (h *handle) unbind(table *Table[string]) { table.Unbind(&h.Handle, h.key, h.queue) }

func bind(t testing.TB, table *Table[string], queue, key string, args ...any) *handle {
	t.Helper()
	b := &handle{key: key, queue: queue}
	if err := table.Bind(&b.Handle, key, fields(args...), queue, queue); err != nil {
		t.Fatal(err)
	}
	return b
}

func withKeys(keys ...string) *Message {
	m := &Message{}
	for _, key := range keys {
		m.Keys = append(m.Keys, []byte(key))
	}
	return m
}

func withHeaders(pairs ...any) *Message {
	m := withKeys("")
	m.Properties = &amqp.Properties{Present: amqp.HasHeaders, Headers: fields(pairs...).Append(nil)}
	return m
}

// route returns the destinations of m, sorted, with any repeats.
func route(table *Table[string], m *Message) string {
	out := table.Match(m, nil)
	slices.Sort(out)
	return strings.Join(out, " ")
}

// A trial is one random binding, with a naive matcher for it.
type trial struct {
	key     string
	args    []any
	matches func(*Message) int
}

// checkAgainstModel binds, unbinds and routes at random, and wants each binding
// to match exactly as often as its naive matcher says.
func checkAgainstModel(t *testing.T, r *rand.Rand, kind string, newTrial func() trial, newMessage func() *Message) {
	type bound struct {
		trial
		queue  string
		handle *handle
	}
	table := newTable(t, kind)
	var live []bound
	for step := range 5000 {
		if i := r.IntN(60); i < len(live) {
			live[i].handle.unbind(table)
			live = slices.Delete(live, i, i+1)
		} else {
			b := bound{trial: newTrial(), queue: fmt.Sprint("q", step)}
			b.handle = bind(t, table, b.queue, b.key, b.args...)
			live = append(live, b)
		}
		m := newMessage()
		got := table.Match(m, nil)
		for _, b := range live {
			before := len(got)
			got = slices.DeleteFunc(got, func(q string) bool { return q == b.queue })
			if n, want := before-len(got), b.matches(m); n != want {
				t.Fatalf("binding %q %v matched %q %+v %d times, want %d", b.key, b.args, m.Keys, m.Properties, n, want)
			}
		}
		if len(got) > 0 {
			t.Fatalf("%v matched after unbinding", got)
		}
	}
	for _, b := range live {
		b.handle.unbind(table)
	}
	wantEmpty(t, table, kind)
}

func wantEmpty(t *testing.T, table *Table[string], kind string) {
	t.Helper()
	if !reflect.DeepEqual(table, newTable(t, kind)) {
		t.Errorf("%s: a table without bindings still holds %+v", kind, table.matcher)
	}
}

func TestDirectAgainstModel(t *testing.T) {
	r := newRand(t)
	key := func() string { return pick(r, "", "a", "A", "a.b", "*", "#") }
	checkAgainstModel(t, r, "direct", func() trial {
		bound := key()
		return trial{key: bound, matches: func(m *Message) (n int) {
			for _, k := range m.Keys {
				if string(k) == bound {
					n++
				}
			}
			return n
		}}
	}, func() *Message { return withKeys(key(), key()) })
}

func TestFanoutAgainstModel(t *testing.T) {
	checkAgainstModel(t, newRand(t), "fanout",
		func() trial { return trial{key: "ignored", matches: func(*Message) int { return 1 }} },
		func() *Message { return withKeys("a", "b") })
}

func TestBagShrinks(t *testing.T) {
	var b bag[int]
	positions := make([]position, 1000)
	for i := range positions {
		b.add(i, &positions[i])
	}
	for i := range 999 {
		b.remove(&positions[i])
	}
	if cap(b) > 8 || b[positions[999]].item != 999 {
		t.Errorf("the bag holds %v, with room for %d", b, cap(b))
	}
}

func wantRefusal(t *testing.T, err error, start string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), "PRECONDITION_FAILED - "+start) {
		t.Errorf("got %v, want a failed precondition that starts %q", err, start)
	}
}

func TestNewRefuses(t *testing.T) {
	for _, tc := range []struct {
		kind string
		args amqp.Table
		want string
	}{
		{"t", nil, "unknown exchange type 't'"},
		{"Direct", nil, "unknown exchange type 'Direct'"},
		{"x-consistent-hash", fields("hash-property", "foo"), "Unsupported property: foo"},
		{"x-consistent-hash", fields("hash-property", true), "invalid arg 'hash-property'"},
		{"x-consistent-hash", fields("hash-header", int32(1)), "invalid arg 'hash-header'"},
		{"x-consistent-hash", fields("hash-header", "h", "hash-property", "timestamp"),
			"hash-header and hash-property are mutually exclusive"},
	} {
		_, err := New[string](tc.kind, tc.args)
		wantRefusal(t, err, tc.want)
	}
}

func TestBindRefuses(t *testing.T) {
	for _, tc := range []struct {
		kind, key string
		args      amqp.Table
		want      string
	}{
		{"headers", "", fields("a", "b", "x-match", "foo"), `Invalid x-match field value <<"foo">>; expected all, any,`},
		{"headers", "", fields("x-match", int32(1)), "Invalid x-match field type signedint (value 1); expected longstr"},
		{"headers", "", fields("x-match", nil), "Invalid x-match field type void (value undefined)"},
		{"headers", "", fields("x-match", []byte("all")), `Invalid x-match field type binary (value <<"all">>)`},
		{"x-consistent-hash", "", nil, "The binding key must be an integer: <<>>"},
		{"x-consistent-hash", "1.5", nil, `The binding key must be an integer: <<"1.5">>`},
		{"x-consistent-hash", "0", nil, "The binding key must be greater than 0"},
		{"x-consistent-hash", "-99999999999999999999", nil, "The binding key must be greater than 0"},
		{"x-consistent-hash", "99999999999999999999", nil, "The binding key must be at most"},
		{"x-local-random", "k", nil, "Non empty binding 'k' key not permitted"},
	} {
		table := newTable(t, tc.kind)
		err := table.Bind(new(Handle), tc.key, tc.args, "q", "q")
		wantRefusal(t, err, tc.want)
		wantEmpty(t, table, tc.kind)
	}
}

// workloads has a loaded table of each type. Binding i leads to queue i.
var workloads = []struct {
	name, kind string
	bindings   int
	binding    func(i int) (key string, args []any)
	message    *Message
	keysDecide bool
}{
	{"direct", "direct", 2000, func(i int) (string, []any) { return fmt.Sprint("order", i), nil },
		withKeys("order57"), true},
	{"fanout", "fanout", 10, constantKey(""), withKeys(""), true},
	{"topic", "topic", 2000, func(i int) (string, []any) {
		form := []string{"region%d.*.order%d", "region%d.#.order%d", "*.shop%d.order%d"}[i%3]
		return fmt.Sprintf(form, i/3%10, i/3), nil
	}, withKeys("region7.shop7.order57"), true},
	{"headers-all", "headers", 1000, headerBindings("all"),
		withHeaders("trace", "4bf92f35", "type", "order", "shop", int32(57)), false},
	{"headers-any", "headers", 1000, headerBindings("any"),
		withHeaders("trace", "4bf92f35", "type", "refund", "shop", int32(57)), false},
	{"consistent-hash-10", "x-consistent-hash", 10, constantKey("1"), withKeys("order57"), true},
	{"consistent-hash-200", "x-consistent-hash", 200, constantKey("1"), withKeys("order57"), true},
	{"modulus-hash", "x-modulus-hash", 10, constantKey(""), withKeys("order57"), true},
	{"random", "x-random", 10, constantKey(""), withKeys(""), false},
	{"local-random", "x-local-random", 10, constantKey(""), withKeys(""), false},
}

func constantKey(key string) func(int) (string, []any) {
	return func(int) (string, []any) { return key, nil }
}

func headerBindings(mode string) func(int) (string, []any) {
	return func(i int) (string, []any) {
		return "", []any{"x-match", mode, "type", "order", "shop", int32(i)}
	}
}

func load(t testing.TB, kind string, n int, binding func(int) (string, []any)) (*Table[string], []*handle) {
	table := newTable(t, kind)
	var handles []*handle
	for i := range n {
		key, args := binding(i)
		handles = append(handles, bind(t, table, fmt.Sprint("q", i), key, args...))
	}
	return table, handles
}

func TestEveryType(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.name, func(t *testing.T) {
			table, handles := load(t, w.kind, w.bindings, w.binding)
			if got := table.KeysDecide(); got != w.keysDecide {
				t.Errorf("KeysDecide() = %t", got)
			}

			var readers sync.WaitGroup
			for range 4 {
				readers.Go(func() {
					if out := table.Match(w.message, []string{"kept"}); len(out) < 2 || out[0] != "kept" {
						t.Errorf("Match did not append: %v", out)
					}
				})
			}
			readers.Wait()

			var out []string
			// The race detector makes a pool drop some of what it is given.
			if n := testing.AllocsPerRun(1000, func() {
				out = table.Match(&Message{Keys: w.message.Keys, Properties: w.message.Properties}, out[:0])
			}); n > 0 && (!raceDetector() || w.kind != "headers") {
				t.Errorf("Match allocates %v times", n)
			}

			for _, b := range handles {
				b.unbind(table)
			}
			wantEmpty(t, table, w.kind)
			if got := route(table, w.message); got != "" {
				t.Errorf("an empty table matched %s", got)
			}
		})
	}
}

func raceDetector() bool {
	info, ok := debug.ReadBuildInfo()
	return ok && slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func BenchmarkMatch(b *testing.B) {
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			table, _ := load(b, w.kind, w.bindings, w.binding)
			var out []string
			b.ReportAllocs()
			for b.Loop() {
				out = table.Match(w.message, out[:0])
			}
		})
	}
}
