package conformance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	deduplicating   = "x-message-deduplication"
	noDeduplication = "RabbitMQ needs a plugin for deduplication"
)

var (
	deduplicated = table{deduplicating: true}
	windowed     = table{deduplicating: true, "x-cache-size": 128}
)

func keyed(body string, key any) message {
	return withHeaders(body, table{"x-deduplication-header": key})
}

// ownKeys returns messages whose bodies are their keys.
func ownKeys(keys ...string) (messages []message) {
	for _, key := range keys {
		messages = append(messages, keyed(key, key))
	}
	return messages
}

// filtered is a way to a queue through a deduplication filter.
type filtered struct {
	*client
	x, key, q string
}

func (s filtered) put(messages ...message) {
	s.t.Helper()
	s.publish(s.x, s.key, messages...)
}

// filterKinds declare each kind of deduplication filter, with its own arguments and its queue's.
var filterKinds = map[string]func(c *client, own, queue table) filtered{
	"classic queue": func(c *client, own, queue table) filtered {
		q := c.queue(windowed, own, queue)
		return filtered{c, "", q, q}
	},
	"quorum queue": func(c *client, own, queue table) filtered {
		q := c.queue(quorum, windowed, own, queue)
		return filtered{c, "", q, q}
	},
	"exchange type": func(c *client, own, queue table) filtered {
		x, q := c.exchange(deduplicating, table{"x-cache-size": 128}, own), c.queue(queue)
		c.bind(q, x, "ignored")
		return filtered{c, x, "k", q}
	},
	"exchange argument": func(c *client, own, queue table) filtered {
		x, q := c.exchange("topic", windowed, own), c.queue(queue)
		c.bind(q, x, "*")
		return filtered{c, x, "k", q}
	},
}

func TestDeduplication(t *testing.T) {
	t.Parallel()
	differs(t, noDeduplication)
	each := func(name string, own, queue table, f func(t *testing.T, s filtered)) {
		for kind, declare := range filterKinds {
			run(t, name+"/"+kind, func(t *testing.T) { f(t, declare(connect(t), own, queue)) })
		}
	}
	each("confirms a repeat and drops it, also once its original is gone", nil, nil, func(t *testing.T, s filtered) {
		s.put(keyed("first", "a"), keyed("same read", "a"), keyed("other", "b"))
		equal(t, "a repeat is returned", s.returned(s.x, s.key, keyed("later", "a")), false)
		s.wantBodies(s.q, "first", "other")
		s.put(keyed("after the original", "a"))
		s.wantBodies(s.q)
	})
	each("lets all through that have no key", nil, nil, func(_ *testing.T, s filtered) {
		s.put(text("m"), text("m"), keyed("void", nil), keyed("void", nil))
		s.wantBodies(s.q, "m", "m", "void", "void")
	})
	each("compares values", nil, nil, func(_ *testing.T, s filtered) {
		long := strings.Repeat("k", 5000)
		s.put(keyed("text", "7"), keyed("bytes", []byte("7")), keyed("integer", int8(7)), keyed("wider", int64(7)), keyed("float", 7.0),
			keyed("long", long+"a"), keyed("long too", long+"b"), keyed("long again", long+"a"), keyed("empty", ""), keyed("empty again", ""))
		s.wantBodies(s.q, "text", "integer", "float", "long", "long too", "empty")
	})
	each("goes by the header that it is told", table{"x-deduplication-header": "id"}, nil, func(_ *testing.T, s filtered) {
		s.put(withHeaders("first", table{"id": 1}), withHeaders("repeat", table{"id": 1}), keyed("a", 2), keyed("b", 2))
		s.wantBodies(s.q, "first", "a", "b")
	})
	each("remembers 128 keys, and a repeat does not renew one", nil, nil, func(_ *testing.T, s filtered) {
		s.put(ownKeys(numbered(128)...)...)
		s.put(ownKeys("0", "128", "1", "0")...)
		s.wantBodies(s.q, append(numbered(129), "0")...)
	})
	each("remembers more than it keeps in memory", table{"x-cache-size": 3000}, nil, func(_ *testing.T, s filtered) {
		keys := numbered(3000)
		s.put(ownKeys(keys...)...)
		s.put(ownKeys(keys...)...)
		s.put(ownKeys("new", "1", "0")...)
		s.consumeNoAck(s.q).want(append(keys, "new", "0")...)
	})
	each("forgets a key in time, unless its message asks for longer", table{"x-cache-ttl": 100}, nil, func(_ *testing.T, s filtered) {
		s.put(keyed("brief", "a"), withHeaders("lasting", table{"x-deduplication-header": "b", "x-cache-ttl": never}))
		s.outwait(100 * time.Millisecond)
		s.put(keyed("anew", "a"), keyed("repeat", "b"))
		s.wantBodies(s.q, "brief", "lasting", "anew")
	})
	each("takes large bodies", nil, nil, func(_ *testing.T, s filtered) {
		body := string(noise(largeBody))
		s.put(keyed(body, "a"), keyed(body, "a"), keyed("small", "a"), keyed("last", "b"))
		s.wantBodies(s.q, body, "last")
	})
	each("takes one of the copies that race", table{"x-cache-size": 1000}, nil, func(t *testing.T, s filtered) {
		keys, publishers := numbered(300), []*client{connect(t), connect(t), connect(t)}
		var confirms []*amqp.DeferredConfirmation
		for _, m := range ownKeys(keys...) {
			for _, c := range publishers {
				confirms = append(confirms, c.startPublish(s.x, s.key, m))
			}
		}
		s.awaitConfirms(confirms...)
		s.wantBodies(s.q, keys...)
	})
	each("judges a transaction at its commit", nil, nil, func(t *testing.T, s filtered) {
		must(t, s.Tx())
		must(t, s.send(s.x, s.key, keyed("rolled back", "a")))
		must(t, s.TxRollback())
		for _, m := range []message{keyed("committed", "a"), keyed("repeat", "a"), keyed("overtaken", "b")} {
			must(t, s.send(s.x, s.key, m))
		}
		s.roundTrip()
		s.put(keyed("outside", "b"))
		must(t, s.TxCommit())
		s.put(keyed("after", "a"))
		s.wantBodies(s.q, "outside", "committed")
	})
	each("keeps no key of a refused message", nil, table{"x-max-length": 1, "x-overflow": "reject-publish"}, func(t *testing.T, s filtered) {
		s.put(keyed("full", "a"), keyed("a repeat needs no room", "a"))
		refused, repeat := s.startPublish(s.x, s.key, keyed("refused", "b")), s.startPublish(s.x, s.key, keyed("refused too", "b"))
		equal(t, "acked", []bool{refused.Wait(), repeat.Wait()}, []bool{false, false})
		s.wantBodies(s.q, "full")
		s.put(keyed("resent", "b"))
		s.wantBodies(s.q, "resent")
	})
	each("does not touch a requeued message or a dead letter", nil, nil, func(t *testing.T, s filtered) {
		s.put(keyed("m", "a"))
		must(t, s.take(s.q, "m").Reject(true))
		s.wantBodies(s.q, "m")
		source := s.queue(table{"x-dead-letter-exchange": s.x, "x-dead-letter-routing-key": s.key})
		s.publish("", source, keyed("letter", "a"))
		must(t, s.take(source, "letter").Reject(false))
		s.wantBodies(s.q, "letter")
	})
	each("keeps its keys through a purge", nil, nil, func(t *testing.T, s filtered) {
		s.put(keyed("m", "a"))
		must(t, second(s.QueuePurge(s.q, false)))
		s.put(keyed("m", "a"))
		s.wantBodies(s.q)
	})
}

func TestDeduplicationWithNoWindow(t *testing.T) {
	t.Parallel()
	differs(t, noDeduplication)
	onBothTypes(t, "a job may come again once it is done", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind, deduplicated)
		c.publish("", q, keyed("first", "rebuild-7"), keyed("while ready", "rebuild-7"))
		held := c.take(q, "first")
		c.publish("", q, keyed("while held", "rebuild-7"))
		must(t, held.Ack(false))
		c.wantBodies(q)
		c.publish("", q, keyed("second", "rebuild-7"))
		must(t, second(c.QueuePurge(q, false)))
		c.publish("", q, keyed("third", "rebuild-7"))
		c.wantBodies(q, "third")
	})
	onBothTypes(t, "a key is known while its retry waits", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind, deduplicated, table{"x-delayed-retry-type": "all", "x-delayed-retry-min": never})
		c.publish("", q, keyed("first", "a"))
		must(t, c.take(q, "first").Reject(true))
		c.wantBodies(q)
		c.publish("", q, keyed("repeat", "a"), keyed("other", "b"))
		c.wantBodies(q, "other")
	})
	for name, arguments := range map[string]table{"a queue": nil, "a time alone": {"x-cache-ttl": never}} {
		run(t, name+" has no count limit", func(t *testing.T) {
			c, keys := connect(t), numbered(500)
			q := c.queue(deduplicated, arguments)
			c.publish("", q, ownKeys(keys...)...)
			c.publish("", q, ownKeys("0", "new")...)
			c.consumeNoAck(q).want(append(keys, "new")...)
		})
	}
	run(t, "nor has an exchange", func(t *testing.T) {
		c, keys := connect(t), numbered(500)
		x := c.exchange(deduplicating)
		q := c.boundQueue(x, "")
		c.publish(x, "", ownKeys(keys...)...)
		c.publish(x, "", ownKeys("0", "new")...)
		c.consumeNoAck(q).want(append(keys, "new")...)
	})
}

func TestDeduplicationOnTheWay(t *testing.T) {
	t.Parallel()
	differs(t, noDeduplication)
	run(t, "a queue drops only its own copy", func(t *testing.T) {
		c := connect(t)
		x, q := c.exchange("fanout"), c.queue(deduplicated)
		c.bind(q, x, "")
		plain := c.boundQueue(x, "")
		c.publish(x, "", ownKeys("a", "a")...)
		c.wantBodies(q, "a")
		c.wantBodies(plain, "a", "a")
	})
	run(t, "an exchange shields only what has no other way", func(t *testing.T) {
		c := connect(t)
		front, x, back := c.exchange("fanout"), c.exchange(deduplicating), c.exchange("fanout")
		must(t, c.ExchangeBind(x, "", front, false, nil))
		must(t, c.ExchangeBind(back, "", x, false, nil))
		must(t, c.ExchangeBind(front, "", back, false, nil))
		behind, both := c.boundQueue(back, ""), c.boundQueue(back, "")
		c.bind(both, front, "")
		c.publish(front, "", ownKeys("a", "a")...)
		c.wantBodies(behind, "a")
		c.wantBodies(both, "a", "a")
	})
	run(t, "an unroutable message leaves no key", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct", deduplicated)
		equal(t, "returned", c.returned(x, "k", keyed("lost", "a")), true)
		q := c.boundQueue(x, "k")
		c.publish(x, "k", keyed("resent", "a"))
		c.wantBodies(q, "resent")
	})
	run(t, "nor does one that is unroutable in the same transaction", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("direct", deduplicated)
		q := c.boundQueue(x, "k")
		must(t, c.Tx())
		must(t, c.send(x, "nowhere", keyed("lost", "a")))
		must(t, c.send(x, "k", keyed("resent", "a")))
		must(t, c.TxCommit())
		equal(t, "queued", c.drain(q), []string{"resent"})
	})
	run(t, "an exchange that also delays judges at the publish", func(t *testing.T) {
		c := connect(t)
		x := c.delayingExchange("direct", deduplicated)
		q := c.boundQueue(x, "")
		later := func(body, key string, delay int) message {
			return withHeaders(body, table{"x-deduplication-header": key, "x-delay": delay})
		}
		c.publish(x, "", later("waits", "a", never), keyed("repeat", "a"), later("soon", "b", 1), later("repeat", "b", 1))
		c.outwaitDelays(x, 1)
		c.wantBodies(q, "soon")
	})
	run(t, "a queue behind a delay judges at the release", func(t *testing.T) {
		c := connect(t)
		x, q := c.delayingExchange("direct"), c.queue(deduplicated)
		c.bind(q, x, "")
		later := func(body string, delay int) message {
			return withHeaders(body, table{"x-deduplication-header": "a", "x-delay": delay})
		}
		c.publish(x, "", later("waits", never), later("soon", 1), later("repeat", 1), later("repeat", 20))
		c.outwaitDelays(x, 20)
		c.wantBodies(q, "soon")
	})
	run(t, "a stream gives a repeat no offset", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream, deduplicated)
		c.publish("", q, ownKeys("a", "a", "b")...)
		equal(t, "offset", offsetOf(c.read(q, from("first")).want("a", "b")), 1)
	})
}

func TestDeduplicationSettings(t *testing.T) {
	t.Parallel()
	differs(t, noDeduplication)
	for _, kind := range []string{"queue", "exchange"} {
		run(t, "by "+kind+" policy, and off forgets the keys", func(t *testing.T) {
			c := connect(t)
			x := c.exchange("fanout")
			q := c.boundQueue(x, "")
			for range 2 {
				policy := shared.policy(t, policies, map[string]string{"queue": q, "exchange": x}[kind], object{"message-deduplication": true, "cache-size": 2})
				c.publish(x, "", ownKeys("a", "b", "a", "c", "a")...)
				c.wantBodies(q, "a", "b", "c", "a")
				shared.deletePolicy(t, policy)
				c.publish(x, "", ownKeys("a", "a")...)
				c.wantBodies(q, "a", "a")
			}
		})
	}
	run(t, "by edit, and a smaller size forgets the oldest", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.publish("", q, ownKeys("a")...)
		shared.edit(t, q, windowed)
		c.publish("", q, ownKeys("a", "a", "b", "c")...)
		shared.edit(t, q, object{"x-cache-size": 2})
		shared.edit(t, q, object{"x-cache-size": 10})
		c.publish("", q, ownKeys("b", "c", "a")...)
		c.wantBodies(q, "a", "a", "b", "c", "a")
	})
	run(t, "the keys go with their queue", func(t *testing.T) {
		c := connect(t)
		q := c.queue(deduplicated)
		c.publish("", q, keyed("old", "a"))
		must(t, second(c.QueueDelete(q, false, false, false)))
		must(t, c.declare(q, deduplicated))
		c.publish("", q, keyed("new", "a"))
		c.wantBodies(q, "new")
	})
	for name, value := range (table{deduplicating: "true", "x-cache-size": 0, "x-cache-ttl": -1, "x-deduplication-header": 1}) {
		run(t, fmt.Sprintf("refuses %s=%#v", name, value), func(t *testing.T) {
			c, args, detail := connect(t), table{name: value}, "invalid arg '"+name+"'"
			c.refused(c.declare(queueName(t), args), channelError(406, queueDeclare, detail))
			c = c.channel()
			c.refused(c.ExchangeDeclare(exchangeName(t), deduplicating, true, false, false, false, args), channelError(406, exchangeDeclare, detail))
		})
	}
	for name, value := range (table{"x-cache-size": 5, "x-cache-ttl": 5, "x-deduplication-header": "id"}) {
		run(t, "refuses to redeclare with another "+name, func(t *testing.T) {
			c, args, detail := connect(t), table{name: value}, "inequivalent arg '"+name+"'"
			c.refused(c.declare(c.queue(deduplicated), deduplicated, args), channelError(406, queueDeclare, detail))
			c = connect(t)
			c.refused(c.ExchangeDeclare(c.exchange(deduplicating), deduplicating, true, false, false, false, args), channelError(406, exchangeDeclare, detail))
		})
	}
}

func TestRestartDeduplication(t *testing.T) {
	t.Parallel()
	for kind, declare := range filterKinds {
		acrossRestarts(t, kind+" keeps the keys of what lasts", func(_ *testing.T, n *node, c *client) {
			s, transient := declare(c, table{"x-cache-size": 3}, nil), keyed("transient", "t")
			transient.DeliveryMode = amqp.Transient
			s.put(keyed("pushed out", "a"), keyed("consumed", "b"))
			s.wantBodies(s.q, "pushed out", "consumed")
			s.put(transient, keyed("kept", "c"))
			s.sync(s.q)

			n.restart()
			s.client = n.restart()
			s.put(keyed("repeat", "b"), keyed("repeat", "c"), transient, keyed("anew", "a"))
			if kind == "quorum queue" {
				s.wantBodies(s.q, "transient", "kept", "anew")
			} else {
				s.wantBodies(s.q, "kept", "transient", "anew")
			}
		})
	}
	for kind, declare := range filterKinds {
		acrossRestarts(t, kind+" keeps a persistent repeat of a transient message", func(_ *testing.T, n *node, c *client) {
			s, transient := declare(c, nil, nil), keyed("m", "a")
			transient.DeliveryMode = amqp.Transient
			s.put(transient)
			s.put(keyed("m", "a"))
			s.client = n.restart()
			s.wantBodies(s.q, "m")
		})
	}
	acrossRestarts(t, "a queue with no window knows the keys of what it still has", func(_ *testing.T, n *node, c *client) {
		q := c.queue(deduplicated)
		c.publish("", q, keyed("done", "a"))
		c.wantBodies(q, "done")
		c.publish("", q, keyed("queued", "b"))
		c.sync(q)
		c = n.restart()
		c.publish("", q, keyed("anew", "a"), keyed("repeat", "b"))
		c.wantBodies(q, "queued", "anew")
		c.publish("", q, keyed("again", "b"))
		c.wantBodies(q, "again")
	})
	acrossRestarts(t, "keys stay under a policy, and stay forgotten without it", func(t *testing.T, n *node, c *client) {
		x := c.exchange("fanout")
		behind, q, on := c.boundQueue(x, ""), c.queue(), object{"message-deduplication": true, "cache-size": 128}
		round := func(i int, want ...string) {
			c.publish(x, "", keyed(strconv.Itoa(i), "a"))
			c.publish("", q, keyed(strconv.Itoa(i), "a"))
			c.wantBodies(behind, want...)
			c.wantBodies(q, want...)
			c.sync(q)
		}
		policy := n.policy(t, policies, "("+x+"|"+q+")", on)
		round(1, "1")
		c = n.restart()
		round(2)
		c = n.restart()
		n.deletePolicy(t, policy)
		c = n.restart()
		n.policy(t, policies, "("+x+"|"+q+")", on)
		round(3, "3")
	})
}
