package conformance

import (
	"fmt"
	"strings"
	"testing"
)

// queueCalls are the methods that name a queue.
var queueCalls = []struct {
	name   string
	method method
	call   func(c *client, q string) error
}{
	{"passive declare", queueDeclare, (*client).findQueue},
	{"bind", queueBind, func(c *client, q string) error { return c.QueueBind(q, "k", "amq.direct", false, nil) }},
	{"consume", basicConsume, func(c *client, q string) error { return second(c.Consume(q, "", false, false, false, false, nil)) }},
	{"get", basicGet, func(c *client, q string) error { _, _, err := c.Get(q, false); return err }},
	{"purge", queuePurge, func(c *client, q string) error { return second(c.QueuePurge(q, false)) }},
}

func TestMissingQueue(t *testing.T) {
	t.Parallel()
	for _, tc := range queueCalls {
		run(t, tc.name, func(t *testing.T) {
			c, q := connect(t), unique("queue")
			c.refused(tc.call(c, q), channelError(404, tc.method, "no "+theQueue(q)))
		})
	}
	run(t, "delete and unbind succeed", func(t *testing.T) {
		c, q := connect(t), unique("queue")
		n, err := c.QueueDelete(q, true, true, false)
		must(t, err)
		equal(t, "messages deleted", n, 0)
		must(t, c.QueueUnbind(q, "k", "amq.direct", nil))
	})
}

func TestQueueDeclare(t *testing.T) {
	t.Parallel()
	for flags := range 8 {
		durable, autoDelete, exclusive := flags&1 != 0, flags&2 != 0, flags&4 != 0
		run(t, fmt.Sprintf("durable %t, auto-delete %t, exclusive %t", durable, autoDelete, exclusive), func(t *testing.T) {
			c, name := connect(t), queueName(t)
			for messages := range 2 {
				q, err := c.QueueDeclare(name, durable, autoDelete, exclusive, false, nil)
				must(t, err)
				equal(t, "declare-ok", []any{q.Name, q.Messages, q.Consumers}, []any{name, messages, 0})
				c.fill(name, "m")
			}
			c.wantBodies(name, "m", "m")
		})
	}
	run(t, "server-named", func(t *testing.T) {
		c, seen := connect(t), map[string]bool{}
		for range 3 {
			q, err := c.QueueDeclare("", false, false, true, false, nil)
			must(t, err)
			if !strings.HasPrefix(q.Name, "amq.gen-") || seen[q.Name] {
				t.Fatalf("name %q after %v, want a new one that begins amq.gen-", q.Name, seen)
			}
			seen[q.Name] = true
			c.fill(q.Name, "m")
			c.wantBodies(q.Name, "m")
		}
	})
	run(t, "a new amq. name", func(t *testing.T) {
		c, name := connect(t), "amq."+unique("queue")
		c.refused(c.declare(name), channelError(403, queueDeclare, "queue name '"+name+"' contains reserved prefix 'amq.*'"))
	})
	run(t, "a name of 255 bytes and any characters", func(t *testing.T) {
		c, name := connect(t), unique("queue")+" /%#*.\x00ü兔"
		name = tidyQueue(t, name+strings.Repeat("n", 255-len(name)))
		must(t, c.declare(name))
		c.fill(name, "m")
		c.wantBodies(name, "m")
	})
	run(t, "CR and LF are removed from the name", func(t *testing.T) {
		c, name := connect(t), queueName(t)
		q, err := c.QueueDeclare("\n"+name+"\r\n", true, false, false, false, nil)
		must(t, err)
		equal(t, "name", q.Name, name)
	})
	onBothTypes(t, "counts ready messages and consumers", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.fill(q, "a", "b", "c")
		must(t, c.Qos(1, 0, false))
		c.consume(q).want("a")
		c.awaitReady(q, 2)
		c.awaitConsumers(q, 1)
	})
	run(t, "passive ignores all but the name", func(t *testing.T) {
		c := connect(t)
		must(t, second(c.QueueDeclarePassive(c.queue(), false, true, true, false, table{"x-message-ttl": "never"})))
	})
	run(t, "by many connections at once makes one queue", func(t *testing.T) {
		q, errs := queueName(t), make(chan error)
		clients := []*client{connect(t), connect(t), connect(t), connect(t)}
		for _, c := range clients {
			go func() {
				err := c.declare(q)
				if err == nil {
					err = c.send("", q, text("m"))
				}
				errs <- err
			}()
		}
		for range clients {
			must(t, receive(t, errs, "a declaration"))
		}
		clients[0].wantBodies(q, "m", "m", "m", "m")
	})
}

func TestQueueEquivalence(t *testing.T) {
	t.Parallel()
	inequivalent := func(arg, q, detail string) closure {
		return channelError(406, queueDeclare, fmt.Sprintf("inequivalent arg '%s' for %s: %s", arg, theQueue(q), detail))
	}
	run(t, "durable", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.refused(second(c.QueueDeclare(q, false, false, false, false, nil)), inequivalent("durable", q, "received 'false' but current is 'true'"))
	})
	run(t, "auto_delete", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.refused(second(c.QueueDeclare(q, true, true, false, false, nil)), inequivalent("auto_delete", q, "received 'true' but current is 'false'"))
	})
	for _, tc := range []struct {
		arg               string
		current, received any
		base              table
		detail            string
	}{
		{"x-message-ttl", int32(60000), nil, nil, "received none but current is the value '60000' of type 'signedint'"},
		{"x-message-ttl", nil, int64(60000), nil, "received the value '60000' of type 'long' but current is none"},
		{"x-message-ttl", 60000, 1000, nil, "received '1000' but current is '60000'"},
		{"x-expires", 60000, 70000, nil, "received '70000' but current is '60000'"},
		{"x-max-length", 1, 2, nil, "received '2' but current is '1'"},
		{"x-max-length-bytes", 1, 2, nil, "received '2' but current is '1'"},
		{"x-max-priority", 1, 2, nil, "received '2' but current is '1'"},
		{"x-overflow", "drop-head", "reject-publish", nil, "received 'reject-publish' but current is 'drop-head'"},
		{"x-dead-letter-exchange", "a", nil, nil, "received none but current is the value 'a' of type 'longstr'"},
		{"x-dead-letter-routing-key", "a", "b", table{"x-dead-letter-exchange": ""}, "received 'b' but current is 'a'"},
		{"x-single-active-consumer", true, false, nil, "received 'false' but current is 'true'"},
		{"x-queue-mode", "lazy", nil, nil, "received none but current is the value 'lazy' of type 'longstr'"},
		{"x-queue-type", "classic", "quorum", nil, "received 'quorum' but current is 'classic'"},
		{"x-queue-type", "quorum", nil, nil, "received "},
		{"x-delivery-limit", 1, 2, quorum, "received '2' but current is '1'"},
		{"x-dead-letter-strategy", "at-most-once", "at-least-once", quorum, "received 'at-least-once' but current is 'at-most-once'"},
	} {
		run(t, fmt.Sprintf("%s from %v to %v", tc.arg, tc.current, tc.received), func(t *testing.T) {
			args := func(value any) table {
				if value == nil {
					return tc.base
				}
				return with(tc.base, table{tc.arg: value})
			}
			c := connect(t)
			q := c.queue(args(tc.current))
			must(t, c.declare(q, args(tc.current)))
			c.refused(c.declare(q, args(tc.received)), inequivalent(tc.arg, q, tc.detail))
		})
	}
	for name, declarations := range map[string][]table{
		"integer width":      {{"x-max-length": int8(9)}, {"x-max-length": uint8(9)}, {"x-max-length": int16(9)}, {"x-max-length": uint32(9)}, {"x-max-length": int64(9)}},
		"unknown arguments":  {{"x-colour": "red"}, {"x-colour": 1, "size": 2}, nil},
		"x-ha-policy":        {{"x-ha-policy": "all"}, nil},
		"classic, then none": {classic, nil},
		"none, then classic": {nil, classic},
	} {
		run(t, "ignores "+name, func(t *testing.T) {
			c, q := connect(t), queueName(t)
			for _, args := range declarations {
				must(t, c.declare(q, args))
			}
		})
	}
}

func TestLastDeclaredQueue(t *testing.T) {
	t.Parallel()
	for _, tc := range queueCalls[1:] {
		run(t, "none yet/"+tc.name, func(t *testing.T) {
			c := connect(t)
			c.channel().queue() // another channel's does not count
			c.refused(tc.call(c, ""), channelError(404, tc.method, "no previously declared queue"))
		})
	}
	run(t, "stands for an empty name", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct")
		c.queue()
		q := c.queue()
		c.bind("", x, "k")
		c.bind("", x, "")
		c.publish(x, "k", text("by key"))
		c.publish(x, "", text("by the empty key"))
		c.publish(x, q, text("by name"), text("purged"))
		c.take("", "by key")
		c.take("", "by name")
		purged, err := c.QueuePurge("", false)
		must(t, err)
		equal(t, "purged", purged, 1)
		must(t, c.QueueUnbind("", "", x, nil))
		c.publish(x, q, text("unbound"))
		c.fill(q, "consumed")
		c.consume("").want("consumed")
		must(t, second(c.QueueDelete("", false, false, false)))
		shared.awaitNoQueue(t, q)
	})
	run(t, "is set by a passive declare", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.queue()
		c.fill(q, "m")
		c.inspect(q)
		c.take("", "m")
	})
}

func TestExclusiveQueue(t *testing.T) {
	t.Parallel()
	exclusive := func(c *client) string {
		q := unique("queue")
		must(c.t, second(c.QueueDeclare(q, true, false, true, false, nil)))
		return q
	}
	locked := func(m method, q string) closure {
		return channelError(405, m, "cannot obtain exclusive access to locked "+theQueue(q))
	}
	for _, tc := range queueCalls {
		run(t, "locks out "+tc.name, func(t *testing.T) {
			owner, other := connect(t), connect(t)
			q := exclusive(owner)
			other.refused(tc.call(other, q), locked(tc.method, q))
			must(t, tc.call(owner.channel(), q))
		})
	}
	run(t, "locks out declare", func(t *testing.T) {
		c, q := connect(t), exclusive(connect(t))
		c.refused(second(c.QueueDeclare(q, true, false, true, false, nil)), locked(queueDeclare, q))
	})
	run(t, "locks out unbind", func(t *testing.T) {
		owner, c := connect(t), connect(t)
		q := exclusive(owner)
		owner.bind(q, "amq.direct", q)
		c.refused(c.QueueUnbind(q, q, "amq.direct", nil), locked(queueUnbind, q))
	})
	run(t, "locks out delete", func(t *testing.T) {
		c, q := connect(t), exclusive(connect(t))
		c.refused(second(c.QueueDelete(q, false, false, false)), locked(queueDelete, q))
	})
	run(t, "cannot be made of a shared queue", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.refused(second(c.QueueDeclare(q, true, false, true, false, nil)), locked(queueDeclare, q))
	})
	run(t, "cannot be made shared by its owner", func(t *testing.T) {
		c := connect(t)
		q := exclusive(c)
		c.refused(c.declare(q), locked(queueDeclare, q))
	})
	run(t, "takes anyone's publishes and outlives its channel", func(t *testing.T) {
		c := connect(t)
		q := exclusive(c)
		must(t, c.Close())
		connect(t).fill(q, "m")
		c.channel().wantBodies(q, "m")
	})
	run(t, "is gone by close-ok", func(t *testing.T) {
		owner, next := connect(t), connect(t)
		q := exclusive(owner)
		must(t, owner.conn.Close())
		next.refused(next.findQueue(q), channelError(404, queueDeclare, "no "+theQueue(q)))
	})
	run(t, "goes with a cut socket", func(t *testing.T) {
		c := connect(t)
		q := exclusive(c)
		must(t, c.tap.Close())
		shared.awaitNoQueue(t, q)
	})
}

func TestAutoDeleteQueue(t *testing.T) {
	t.Parallel()
	autoDelete := func(c *client) string {
		q := queueName(c.t)
		must(c.t, second(c.QueueDeclare(q, false, true, false, false, nil)))
		return q
	}
	for name, leave := range map[string]func(*client, consumer) error{
		"cancel":           func(c *client, s consumer) error { return c.Cancel(s.tag, false) },
		"channel close":    func(c *client, _ consumer) error { return c.Close() },
		"connection close": func(c *client, _ consumer) error { return c.conn.Close() },
		"cut socket":       func(c *client, _ consumer) error { return c.tap.Close() },
	} {
		run(t, "goes with its last consumer/"+name, func(t *testing.T) {
			first, last := connect(t), connect(t)
			q := autoDelete(first)
			one, two := first.consume(q), last.consume(q)
			must(t, leave(first, one))
			last.awaitConsumers(q, 1)
			last.fill(q, "unacknowledged")
			two.want("unacknowledged")
			must(t, leave(last, two))
			shared.awaitNoQueue(t, q)
		})
	}
	run(t, "stays until it has had a consumer", func(t *testing.T) {
		c := connect(t)
		q := autoDelete(c)
		c.fill(q, "m")
		c.take(q, "m")
		must(t, c.conn.Close())
		connect(t).wantBodies(q, "m")
	})
}

func TestPurge(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "removes ready messages only", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.fill(q, "held", "b", "c")
		held := c.take(q, "held")
		for _, want := range []int{2, 0} {
			n, err := c.QueuePurge(q, false)
			must(t, err)
			equal(t, "purged", n, want)
		}
		must(t, held.Reject(true))
		c.awaitReady(q, 1)
		c.fill(q, "new")
		c.wantBodies(q, "held", "new")
	})
}

func TestQueueDelete(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "counts the messages, which do not come back", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.fill(q, "a", "b")
		n, err := c.QueueDelete(q, false, false, false)
		must(t, err)
		equal(t, "messages deleted", n, 2)
		must(t, c.declare(q, kind))
		c.wantBodies(q)
	})
	run(t, "if-empty", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "m")
		c.refused(second(c.QueueDelete(q, false, true, false)), channelError(406, queueDelete, theQueue(q)+" not empty"))
		c = c.channel()
		c.take(q, "m") // unacknowledged, which counts as empty
		must(t, second(c.QueueDelete(q, false, true, false)))
		shared.awaitNoQueue(t, q)
	})
	run(t, "if-unused", func(t *testing.T) {
		c := connect(t)
		q, other := c.queue(), c.channel()
		s := c.consume(q)
		other.refused(second(other.QueueDelete(q, true, false, false)), channelError(406, queueDelete, theQueue(q)+" in use"))
		must(t, c.Cancel(s.tag, false))
		must(t, second(c.QueueDelete(q, true, false, false)))
		shared.awaitNoQueue(t, q)
	})
	run(t, "leaves deliveries that can be settled, but not into a namesake", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "a", "b")
		a, b := c.get(q), c.get(q)
		must(t, second(c.QueueDelete(q, false, false, false)))
		must(t, c.declare(q))
		c.fill(q, "new 1", "new 2")
		must(t, a.Ack(false))
		must(t, b.Reject(true))
		c.wantBodies(q, "new 1", "new 2")
	})
}
