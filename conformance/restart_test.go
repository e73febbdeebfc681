package conformance

import (
	"runtime"
	"strconv"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A node is a broker that a test can end and start again on the same folder.
type node struct {
	*process
	t   *testing.T
	dir string
	end func(*process) error
}

// acrossRestarts runs f once with a node that is stopped in good order, and
// once with a node that is killed.
func acrossRestarts(t *testing.T, name string, f func(t *testing.T, n *node, c *client)) {
	t.Helper()
	for how, end := range map[string]func(*process) error{"SIGTERM": (*process).stop, "SIGKILL": (*process).kill} {
		run(t, name+"/"+how, func(t *testing.T) {
			if how == "SIGTERM" && runtime.GOOS == "windows" {
				t.Skip("Windows cannot send a signal")
			}
			dir := t.TempDir()
			n := &node{startNode(t, dir), t, dir, end}
			f(t, n, n.connect(t))
		})
	}
}

// restart returns a client of the new process.
func (n *node) restart() *client {
	n.t.Helper()
	must(n.t, n.end(n.process))
	n.process = startNode(n.t, n.dir)
	return n.connect(n.t)
}

// sync makes lasting what the channel has done to a queue. Settling has no
// reply of its own, but a confirm follows a sync of all that came before it.
func (c *client) sync(queue string) {
	c.t.Helper()
	c.inspect(queue)
	c.fill(c.queue(), "sync")
}

func TestRestartTopology(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, "what is durable stays", func(t *testing.T, n *node, c *client) {
		spare, inner := c.exchange("fanout"), unique("exchange")
		front := c.exchange("topic", table{"alternate-exchange": spare})
		declareInner := func() error { return c.ExchangeDeclare(inner, "headers", true, true, true, false, nil) }
		must(t, declareInner())
		must(t, c.ExchangeBind(inner, "a.#", front, false, nil))
		args := table{"x-max-length": 2, "x-overflow": "reject-publish"}
		q, rest := c.queue(args), c.boundQueue(spare, "")
		c.bind(q, inner, "", table{"x-match": "any", "n": 1, "s": "v"})
		c.bind(q, "amq.direct", "k")

		n.restart()
		c = n.restart() // what one start has read, the next must find too
		must(t, c.findExchange(inner))
		must(t, declareInner())
		c.publish(front, "a.b", withHeaders("matched", table{"n": 1}), text("no headers"))
		c.publish(front, "z", text("alternate"))
		c.publish("amq.direct", "k", text("direct"))
		c.wantNack("", q, text("over the limit"))
		c.wantBodies(q, "matched", "direct")
		c.wantBodies(rest, "alternate")
		must(t, c.declare(q, args))
		c.refused(c.declare(q), channelError(406, queueDeclare, "inequivalent arg"))
	})
	acrossRestarts(t, "what is transient, exclusive or deleted is gone", func(t *testing.T, n *node, c *client) {
		transientX, deletedX, x := unique("exchange"), c.exchange("fanout"), c.exchange("fanout")
		must(t, c.ExchangeDeclare(transientX, "fanout", false, false, false, false, nil))
		transient, exclusive, deleted := unique("queue"), unique("queue"), c.queue()
		must(t, second(c.QueueDeclare(transient, false, false, false, false, nil)))
		must(t, second(c.QueueDeclare(exclusive, true, false, true, false, nil)))
		gone := []string{transient, exclusive, deleted}
		for _, q := range gone {
			c.bind(q, x, "")
		}
		c.publish(x, "", text("old"))
		kept := c.boundQueue(x, "")
		c.bind(kept, transientX, "")
		c.bind(kept, deletedX, "")
		must(t, c.QueueUnbind(kept, "", x, nil))
		must(t, second(c.QueueDelete(deleted, false, false, false)))
		must(t, c.ExchangeDelete(deletedX, false, false))

		c = n.restart()
		for _, q := range gone {
			n.awaitNoQueue(t, q)
			must(t, c.declare(q))
		}
		for _, name := range []string{transientX, deletedX} {
			n.awaitNoExchange(t, name)
			must(t, c.ExchangeDeclare(name, "fanout", true, false, false, false, nil))
		}
		for _, name := range []string{transientX, deletedX, x} {
			c.publish(name, "", text("by a stale binding"))
		}
		for _, q := range append(gone, kept) {
			c.wantBodies(q)
		}
	})
	acrossRestarts(t, "policies stay", func(t *testing.T, n *node, c *client) {
		a, b, freed := c.queue(), c.queue(), c.queue()
		n.policy(t, policies, a, object{"max-length": 1})
		n.policy(t, operatorPolicies, b, object{"max-length": 2})
		n.deletePolicy(t, n.policy(t, policies, freed, object{"max-length": 1}))

		c = n.restart()
		for q, want := range map[string][]string{a: {"2"}, b: {"1", "2"}, freed: numbered(3)} {
			c.fill(q, numbered(3)...)
			c.wantBodies(q, want...)
		}
	})
	for _, kind := range []string{"x-consistent-hash", "x-modulus-hash"} {
		acrossRestarts(t, kind+" keeps each key's queue", func(t *testing.T, n *node, c *client) {
			x := c.exchange(kind)
			var queues []string
			for _, weight := range []string{"1", "3", "2", "1", "2"} {
				queues = append(queues, c.boundQueue(x, weight))
			}
			must(t, c.QueueUnbind(queues[1], "3", x, nil))
			before := c.spread(x, queues, 200, byKey)
			c.sync(queues[0])
			equal(t, "queues by key", n.restart().spread(x, queues, 200, byKey), before)
		})
	}
}

func TestRestartMessages(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, "confirmed persistent messages stay, in order", func(t *testing.T, n *node, c *client) {
		x := c.exchange("fanout")
		a, b, bodies := c.boundQueue(x, ""), c.queue(quorum), numbered(1000)
		c.bind(b, x, "")
		var messages []message
		var all []string
		for _, body := range bodies {
			messages = append(messages, text(body), message{Body: []byte("transient")})
			all = append(all, body, "transient")
		}
		c.publish(x, "", messages...)

		c = n.restart()
		c.publish(x, "", text("later"))
		c = n.restart()
		equal(t, "messages ready", c.inspect(a).Messages, len(bodies)+1)
		c.consume(a).want(append(bodies, "later")...)
		c.consumeNoAck(b).want(append(all, "later")...) // a quorum queue keeps transient ones too
	})
	acrossRestarts(t, "nothing confirmed is lost in mid-stream", func(t *testing.T, n *node, c *client) {
		q := c.queue()
		must(t, c.Confirm(false))
		confirms := make(chan *amqp.DeferredConfirmation, 1000)
		go func(c *client) {
			defer close(confirms)
			for i := 0; ; i++ {
				confirm, err := c.PublishWithDeferredConfirm("", q, false, false, text(strconv.Itoa(i)))
				if err != nil {
					return
				}
				confirms <- confirm
			}
		}(c)
		confirmed := 0
		for confirm := range confirms {
			if confirm.Wait() {
				confirmed = int(confirm.DeliveryTag)
				if confirmed == 2000 {
					c = n.restart()
				}
			}
		}
		kept := c.inspect(q).Messages
		if confirmed < 2000 || kept < confirmed {
			t.Fatalf("%d messages were confirmed and %d kept", confirmed, kept)
		}
		c.consume(q).want(numbered(kept)...)
	})
	acrossRestarts(t, "a message stays whole", func(t *testing.T, n *node, c *client) {
		x := c.exchange("fanout")
		a, b := c.boundQueue(x, ""), c.boundQueue(x, "")
		var sent []message
		for _, size := range []int{0, 5 << 20, 10, 70_000, 1<<20 + 1} {
			m := everyProperty()
			m.Body = noise(size)
			sent = append(sent, m)
		}
		c.publish(x, "key", sent...)
		must(t, second(c.QueueDelete(a, false, false, false))) // which may share its bodies with b

		c = n.restart()
		for _, m := range sent {
			d := c.take(b, string(m.Body))
			d.Body = m.Body
			equal(t, "message", asPublished(d), m)
			equal(t, "exchange and key", []string{d.Exchange, d.RoutingKey}, []string{x, "key"})
		}
	})
	acrossRestarts(t, "what was settled or purged is gone, and what was held is redelivered", func(t *testing.T, n *node, c *client) {
		q, purged := c.queue(), c.queue()
		c.fill(q, "held", "acked", "rejected", "no-ack", "ready")
		c.get(q)
		must(t, c.get(q).Ack(false))
		must(t, c.get(q).Reject(false))
		_, _, err := c.Get(q, true)
		must(t, err)
		c.fill(purged, "held", "purged")
		c.get(purged)
		must(t, second(c.QueuePurge(purged, false)))
		c.fill(purged, "later")
		c.sync(q)

		c = n.restart()
		equal(t, "redelivered", c.take(q, "held").Redelivered, true)
		c.wantBodies(q, "ready")
		c.wantBodies(purged, "held", "later")
	})
	acrossRestarts(t, "a transaction stays if it was committed", func(t *testing.T, n *node, c *client) {
		in, out := c.queue(), c.queue()
		c.fill(in, "committed", "open")
		must(t, c.Tx())
		for _, body := range []string{"committed", "open"} {
			must(t, c.take(in, body).Ack(false))
			must(t, c.send("", out, text(body)))
			if body == "committed" {
				must(t, c.TxCommit())
			}
		}
		c.roundTrip()

		c = n.restart()
		c.wantBodies(in, "open")
		c.wantBodies(out, "committed")
	})
}

func TestRestartFeatures(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, "deadlines stay", func(t *testing.T, n *node, c *client) {
		const ttl = 3 * time.Second
		byQueue, deadByQueue := c.deadLettering(table{"x-message-ttl": ttl.Milliseconds()})
		byMessage, deadByMessage := c.deadLettering()
		unused := c.watch(c.queue(table{"x-expires": ttl.Milliseconds()}))
		clock, tick := c.deadLettering(table{"x-message-ttl": 2000})
		sent := time.Now()
		c.fill(byQueue, "m")
		c.publish("", byMessage, withExpiration("far off", "5000000000"), withExpiration("m", "3000"))
		c.fill(clock, "tick")
		must(t, c.get(tick).Ack(false)) // most of the time is up

		restarted := time.Now()
		c = n.restart()
		due := max(ttl, time.Since(sent)) // later only if the start was slow
		for _, dead := range []string{deadByQueue, deadByMessage} {
			c.take(dead, "m")
			if age := time.Since(sent); age < ttl-clockSlack || (age > due+time.Second && time.Since(restarted) >= ttl) {
				t.Errorf("expired after %v, want %v", age, ttl)
			}
		}
		c.wantBodies(byMessage, "far off")
		n.awaitNoExchange(t, unused)
	})
	acrossRestarts(t, "priorities and lengths stay", func(t *testing.T, n *node, c *client) {
		q := c.queue(table{"x-max-priority": 255, "x-max-length-bytes": 10, "x-overflow": "reject-publish"})
		c.publish("", q, withPriority("0a", 0), withPriority("Za", 200), withPriority("5a", 5), withPriority("Zb", 200))

		c = n.restart()
		c.publish("", q, withPriority("5b", 5))
		c.wantNack("", q, text("no"))
		c.wantBodies(q, "Za", "Zb", "5a", "5b", "0a")
	})
	acrossRestarts(t, "delivery counts stay", func(t *testing.T, n *node, c *client) {
		q, dead := c.deadLettering(quorum, table{"x-delivery-limit": 2})
		c.fill(q, "m")
		must(t, c.get(q).Reject(true))
		must(t, c.get(q).Reject(true))
		c.sync(q)

		c = n.restart()
		d := c.get(q)
		equal[any](t, "x-delivery-count", d.Headers["x-delivery-count"], int64(2))
		must(t, d.Reject(true))
		c.wantBodies(dead, "m")
	})
	acrossRestarts(t, "the history of deaths stays", func(t *testing.T, n *node, c *client) {
		q := unique("queue")
		must(t, c.declare(q, deadLetterTo(q)))
		c.fill(q, "m")
		must(t, c.get(q).Reject(false))
		c.awaitReady(q, 1)
		c.sync(q)

		c = n.restart()
		must(t, c.get(q).Reject(false))
		wantDeaths(t, c.get(q), death("rejected", q, "", 2, q))
	})
	acrossRestarts(t, "a dead letter in transit is in exactly one queue", func(t *testing.T, n *node, c *client) {
		q, dead := c.deadLettering()
		bodies := numbered(2000)
		c.fill(q, bodies...)
		last := c.consume(q).want(bodies...)
		for tag := range last.DeliveryTag {
			must(t, c.Reject(tag+1, false))
		}

		c = n.restart()
		// A letter that was stored as dead is ready in neither queue until the node has moved it.
		eventually(t, func() error {
			return wantCount("messages ready in both queues", c.inspect(q).Messages+c.inspect(dead).Messages, len(bodies))
		})
		seen := map[string]int{}
		for _, queue := range []string{q, dead} {
			ready := c.inspect(queue).Messages
			s := c.consume(queue)
			for range ready {
				seen[string(s.next().Body)]++
			}
		}
		for _, body := range bodies {
			equal(t, "copies of "+body, seen[body], 1)
		}
	})
	acrossRestarts(t, "an at-least-once dead letter goes on waiting", func(t *testing.T, n *node, c *client) {
		dead := unique("queue")
		q := c.queue(quorum, deadLetterTo(dead), table{"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"})
		c.fill(q, "m")
		must(t, c.get(q).Reject(false))
		c.sync(q)

		c = n.restart()
		c.wantBodies(q)
		must(t, c.declare(dead))
		wantDeaths(t, c.take(dead, "m"), death("rejected", q, "", 1, q))
	})
}
