package conformance

import (
	"slices"
	"strings"
	"testing"
)

func TestDirectAndFanout(t *testing.T) {
	t.Parallel()
	run(t, "direct matches the whole key", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct")
		a1, a2, empty, hash := c.boundQueue(x, "a"), c.boundQueue(x, "a"), c.boundQueue(x, ""), c.boundQueue(x, "#")
		for _, key := range []string{"a", "A", "a.b", "", "#"} {
			c.publish(x, key, text("key "+key))
		}
		c.wantBodies(a1, "key a")
		c.wantBodies(a2, "key a")
		c.wantBodies(empty, "key ")
		c.wantBodies(hash, "key #")
	})
	run(t, "fanout ignores the key", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("fanout")
		queues := []string{c.boundQueue(x, "a"), c.boundQueue(x, "")}
		c.publish(x, "other", text("m"))
		for _, q := range queues {
			d := c.take(q, "m")
			equal(t, "exchange and key", []string{d.Exchange, d.RoutingKey}, []string{x, "other"})
		}
	})
}

func TestBindings(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"direct", "fanout", "topic", "headers"} {
		run(t, kind+"/binding twice is one binding", func(t *testing.T) {
			c := connect(t)
			x := c.exchange(kind)
			q := c.boundQueue(x, "k")
			c.bind(q, x, "k")
			c.publish(x, "k", text("bound"))
			must(t, c.QueueUnbind(q, "k", x, nil))
			must(t, c.QueueUnbind(q, "k", x, nil))
			c.publish(x, "k", text("unbound"))
			c.wantBodies(q, "bound")
		})
		run(t, kind+"/arguments tell bindings apart", func(t *testing.T) {
			c, one, two := connect(t), table{"a": "1", "b": "2", "c": "3"}, table{"a": "1"}
			x := c.exchange(kind)
			q := c.boundQueue(x, "k", one)
			c.bind(q, x, "k", two)
			c.publish(x, "k", withHeaders("both", one))
			must(t, c.QueueUnbind(q, "k", x, nil))
			must(t, c.QueueUnbind(q, "k", x, two))
			c.publish(x, "k", withHeaders("one", one))
			must(t, c.QueueUnbind(q, "k", x, one))
			c.publish(x, "k", withHeaders("none", one))
			c.wantBodies(q, "both", "one")
		})
		run(t, kind+"/go with their queue", func(t *testing.T) {
			c := connect(t)
			x := c.exchange(kind)
			q := c.boundQueue(x, "k")
			c.publish(x, "k", text("old"))
			must(t, second(c.QueueDelete(q, false, false, false)))
			must(t, c.declare(q))
			c.publish(x, "k", text("new"))
			c.wantBodies(q)
		})
	}
}

func TestTopic(t *testing.T) {
	t.Parallel()
	keys := []string{"", ".", "a", "A", "b", "a.", ".a", "a.b", "a.c", "a..b", "a.x.b", "a.x.y.b", "a*", "ab", "*", "#"}
	// One exchange has all the patterns, so that they share whatever index it keeps.
	patterns := map[string][]string{
		"":      {""},
		"#":     keys,
		"#.#":   keys,
		"*":     {"a", "A", "b", "a*", "ab", "*", "#"},
		"*.*":   {".", "a.", ".a", "a.b", "a.c"},
		"*.#":   keys[1:],
		"#.*":   keys[1:],
		".":     {"."},
		"a":     {"a"},
		"a.":    {"a."},
		"a.b":   {"a.b"},
		"a.*":   {"a.", "a.b", "a.c"},
		"a.#":   {"a", "a.", "a.b", "a.c", "a..b", "a.x.b", "a.x.y.b"},
		"#.b":   {"b", "a.b", "a..b", "a.x.b", "a.x.y.b"},
		"a.*.b": {"a..b", "a.x.b"},
		"a.#.b": {"a.b", "a..b", "a.x.b", "a.x.y.b"},
		"#.x.#": {"a.x.b", "a.x.y.b"},
		"a*":    {"a*"},
		"a#":    nil,
	}
	run(t, "patterns", func(t *testing.T) {
		c := connect(t)
		x, queues := c.exchange("topic"), map[string]string{}
		for pattern := range patterns {
			queues[pattern] = c.boundQueue(x, pattern)
		}
		for _, key := range keys {
			c.publish(x, key, text(key))
		}
		for pattern, want := range patterns {
			if got := c.drain(queues[pattern]); !slices.Equal(got, want) {
				t.Errorf("%q matched %q, want %q", pattern, got, want)
			}
		}
	})
	run(t, "overlapping patterns give one copy and unbind apart", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("topic")
		q := c.boundQueue(x, "a.#")
		c.bind(q, x, "a.*")
		c.bind(q, x, "a.*.c")
		c.publish(x, "a.b", text("once"))
		must(t, c.QueueUnbind(q, "a.#", x, nil))
		must(t, c.QueueUnbind(q, "a.*", x, nil))
		c.publish(x, "a.b", text("unbound"))
		c.publish(x, "a.b.c", text("deeper"))
		c.wantBodies(q, "once", "deeper")
	})
	run(t, "many hashes match quickly", func(t *testing.T) {
		differs(t, "RabbitMQ tries every way to place the hashes")
		c := connect(t)
		x := c.exchange("topic")
		q := c.boundQueue(x, strings.Repeat("#.a.", 30)+"z")
		c.publish(x, strings.Repeat("a.", 100)+"y", text("no"))
		c.publish(x, strings.Repeat("a.", 100)+"z", text("yes"))
		c.wantBodies(q, "yes")
	})
}

func TestHeadersExchange(t *testing.T) {
	t.Parallel()
	ab := table{"a": "1", "b": "2"}
	mode := func(m string, pairs ...table) table { return with(append(pairs, table{"x-match": m})...) }
	for _, tc := range []struct {
		rule             string
		binding, headers table
		want             bool
	}{
		{"all is the default", ab, table{"a": "1"}, false},
		{"all allows more headers", ab, with(ab, table{"c": "3"}), true},
		{"all needs every value", mode("all", ab), table{"a": "1", "b": "3"}, false},
		{"all of no pairs", mode("all"), nil, true},
		{"no arguments", nil, ab, true},
		{"no headers", ab, nil, false},
		{"any needs one", mode("any", ab), table{"a": "9", "b": "2"}, true},
		{"any with none right", mode("any", ab), table{"a": "2", "c": "1"}, false},
		{"any of no pairs", mode("any"), ab, false},
		{"all skips x- pairs", mode("all", ab, table{"x-k": "1"}), ab, true},
		{"any skips x- pairs", mode("any", table{"x-k": "1"}), table{"x-k": "1"}, false},
		{"all-with-x needs x- pairs", mode("all-with-x", ab, table{"x-k": "1"}), ab, false},
		{"all-with-x matches", mode("all-with-x", ab, table{"x-k": "1"}), with(ab, table{"x-k": "1"}), true},
		{"any-with-x counts x- pairs", mode("any-with-x", ab, table{"x-k": "1"}), table{"x-k": "1"}, true},
		{"any-with-x skips x-match itself", mode("any-with-x", ab), table{"x-match": "any-with-x"}, false},
		{"integers match across widths", table{"n": int8(7)}, table{"n": int64(7)}, true},
		{"integers match across signs", table{"n": uint16(7)}, table{"n": int32(7)}, true},
		{"an integer is no string", table{"n": 7}, table{"n": "7"}, false},
		{"floats match across widths", table{"n": float32(1.5)}, table{"n": 1.5}, true},
		{"booleans match", table{"f": false}, table{"f": false}, true},
		{"a boolean is no integer", table{"f": true}, table{"f": 1}, false},
		{"bytes match a string", table{"s": "text"}, table{"s": []byte("text")}, true},
		{"void asks for presence", table{"a": nil}, ab, true},
		{"void is not absence", table{"c": nil}, ab, false},
		{"void under any", mode("any", table{"a": nil, "c": "3"}), ab, true},
		{"names have a case", table{"A": "1"}, ab, false},
	} {
		run(t, tc.rule, func(t *testing.T) {
			c := connect(t)
			x := c.exchange("headers")
			q := c.boundQueue(x, "binding key", tc.binding)
			c.publish(x, "another key", withHeaders("m", tc.headers))
			equal(t, "routed", len(c.drain(q)) == 1, tc.want)
		})
	}
	for name, value := range map[string]any{"value": "most", "type": 1} {
		run(t, "x-match of an unknown "+name, func(t *testing.T) {
			c := connect(t)
			c.refused(c.QueueBind(c.queue(), "", c.exchange("headers"), false, table{"x-match": value}),
				channelError(406, queueBind, "Invalid x-match field "+name))
		})
	}
}

func TestExchangeToExchange(t *testing.T) {
	t.Parallel()
	run(t, "each hop applies its own rule", func(t *testing.T) {
		c := connect(t)
		front, back := c.exchange("topic"), c.exchange("direct")
		must(t, c.ExchangeBind(back, "a.*", front, false, nil))
		q := c.boundQueue(back, "a.b")
		c.bind(q, back, "z.b")
		for _, key := range []string{"a.c", "z.b", "a.b"} {
			c.publish(front, key, text(key))
		}
		d := c.take(q, "a.b")
		equal(t, "exchange and key", []string{d.Exchange, d.RoutingKey}, []string{front, "a.b"})
		must(t, c.ExchangeUnbind(back, "a.*", front, false, nil))
		c.publish(front, "a.b", text("unbound"))
		c.wantBodies(q)
	})
	run(t, "cycles and diamonds give one copy", func(t *testing.T) {
		c := connect(t)
		exchanges, q := []string{c.exchange("fanout"), c.exchange("topic"), c.exchange("direct")}, c.queue()
		for _, source := range exchanges {
			c.bind(q, source, "k")
			for _, destination := range exchanges {
				must(t, c.ExchangeBind(destination, "k", source, false, nil))
			}
		}
		for _, x := range exchanges {
			c.publish(x, "k", text(x))
		}
		c.wantBodies(q, exchanges...)
	})
}

func TestAlternateExchange(t *testing.T) {
	t.Parallel()
	alternate := func(x string) table { return table{"alternate-exchange": x} }
	run(t, "takes only what is unroutable, along a chain", func(t *testing.T) {
		c := connect(t)
		last := c.exchange("fanout")
		middle := c.exchange("direct", alternate(last))
		x := c.exchange("direct", alternate(middle))
		a, b, rest := c.boundQueue(x, "a"), c.boundQueue(middle, "b"), c.boundQueue(last, "")
		for _, key := range []string{"a", "b", "c"} {
			equal(t, "returned", c.returned(x, key, text(key)), false)
		}
		c.wantBodies(a, "a")
		c.wantBodies(b, "b")
		d := c.take(rest, "c")
		equal(t, "exchange and key", []string{d.Exchange, d.RoutingKey}, []string{x, "c"})
		c.wantBodies(rest)
	})
	run(t, "may be missing, and come later", func(t *testing.T) {
		c, later := connect(t), exchangeName(t)
		x := c.exchange("direct", alternate(later))
		equal(t, "returned", c.returned(x, "k", text("early")), true)
		must(t, c.ExchangeDeclare(later, "fanout", true, false, true, false, nil))
		q := c.boundQueue(later, "")
		c.publish(x, "k", text("late"))
		c.wantBodies(q, "late")
	})
	run(t, "with an empty name is none", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		equal(t, "returned", c.returned(c.exchange("direct", alternate("")), q, text("m")), true)
		c.wantBodies(q)
	})
	run(t, "may form a cycle", func(t *testing.T) {
		c, a := connect(t), exchangeName(t)
		must(t, c.ExchangeDeclare(a, "direct", true, false, false, false, alternate(c.exchange("direct", alternate(a)))))
		equal(t, "returned", c.returned(a, "k", text("m")), true)
	})
	run(t, "is not used when a binding leads to a dead end", func(t *testing.T) {
		c := connect(t)
		spare := c.exchange("fanout")
		q, x := c.boundQueue(spare, ""), c.exchange("direct", alternate(spare))
		must(t, c.ExchangeBind(c.exchange("direct"), "k", x, false, nil))
		equal(t, "returned", c.returned(x, "k", text("m")), true)
		c.wantBodies(q)
	})
	run(t, "of an inner exchange is used although another route matched", func(t *testing.T) {
		c := connect(t)
		spare, x := c.exchange("fanout"), c.exchange("fanout")
		must(t, c.ExchangeBind(c.exchange("direct", alternate(spare)), "", x, false, nil))
		direct, rest := c.boundQueue(x, ""), c.boundQueue(spare, "")
		c.publish(x, "k", text("m"))
		c.wantBodies(direct, "m")
		c.wantBodies(rest, "m")
	})
}

func TestSenderSelectedDistribution(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"direct", "topic"} {
		run(t, kind, func(t *testing.T) {
			c := connect(t)
			x := c.exchange(kind)
			all := c.boundQueue(x, "main")
			c.bind(all, x, "cc")
			c.bind(all, x, "bcc")
			queues, other := []string{all, c.boundQueue(x, "cc"), c.boundQueue(x, "bcc")}, c.boundQueue(x, "other")
			c.publish(x, "main", withHeaders("m", table{"CC": []any{"cc", "main"}, "BCC": []any{"bcc"}, "k": "v"}))
			for _, q := range queues {
				d := c.take(q, "m")
				equal(t, "routing key", d.RoutingKey, "main")
				equal(t, "headers", d.Headers, table{"CC": []any{"cc", "main"}, "k": "v"})
				c.wantBodies(q)
			}
			c.wantBodies(other)
		})
	}
	run(t, "the default exchange, skipping what is not a string", func(t *testing.T) {
		c := connect(t)
		a, b := c.queue(), c.queue()
		c.publish("", unique("queue"), withHeaders("m", table{"CC": []any{7, a, a}, "BCC": []any{b}}))
		c.wantBodies(a, "m")
		c.wantBodies(b, "m")
	})
	run(t, "lower case is an ordinary header", func(t *testing.T) {
		c := connect(t)
		q, other := c.queue(), c.queue()
		headers := table{"cc": []any{other}, "bcc": other}
		c.publish("", q, withHeaders("m", headers))
		equal(t, "headers", c.get(q).Headers, headers)
		c.wantBodies(other)
	})
	for _, header := range []string{"CC", "BCC"} {
		run(t, header+" must be an array", func(t *testing.T) {
			c := connect(t)
			c.refused(c.send("", c.queue(), withHeaders("m", table{header: "key"})), channelError(406, basicPublish, "invalid message"))
		})
	}
}
