package conformance

import (
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// deadLetterTo is the arguments that send dead letters straight to a queue.
func deadLetterTo(queue string) table {
	return table{"x-dead-letter-exchange": "", "x-dead-letter-routing-key": queue}
}

// deadLettering declares a queue with the given arguments, and another for its
// dead letters.
func (c *client) deadLettering(args ...table) (queue, dead string) {
	c.t.Helper()
	dead = c.queue()
	return c.queue(with(args...), deadLetterTo(dead)), dead
}

// death is an entry of x-death, less its time.
func death(reason, queue, exchange string, count int64, keys ...any) table {
	return table{"reason": reason, "queue": queue, "exchange": exchange, "count": count, "routing-keys": keys}
}

// wantDeaths checks x-death, whose times must be recent timestamps.
func wantDeaths(t *testing.T, d amqp.Delivery, want ...table) {
	t.Helper()
	entries, _ := d.Headers["x-death"].([]any)
	var got []table
	for _, e := range entries {
		entry, _ := e.(table)
		if at, ok := entry["time"].(time.Time); !ok || time.Since(at).Abs() > 5*time.Minute {
			t.Fatalf("x-death has the entry %#v, want a recent time in it", e)
		}
		entry = with(entry)
		delete(entry, "time")
		got = append(got, entry)
	}
	equal(t, "x-death", got, want)
}

// wantDeathHeaders checks the three x-first-death-* or x-last-death-* headers.
func wantDeathHeaders(t *testing.T, d amqp.Delivery, which, reason, queue, exchange string) {
	t.Helper()
	prefix := "x-" + which + "-death-"
	equal(t, prefix+"*", []any{d.Headers[prefix+"reason"], d.Headers[prefix+"queue"], d.Headers[prefix+"exchange"]},
		[]any{reason, queue, exchange})
}

func TestDeadLetterReasons(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name, reason string
		args         table
		kill         func(c *client, q string) error
	}{
		{"reject", "rejected", nil, func(c *client, q string) error { return c.get(q).Reject(false) }},
		{"nack", "rejected", nil, func(c *client, q string) error { return c.get(q).Nack(true, false) }},
		{"ttl", "expired", table{"x-message-ttl": 20}, nil},
		{"length", "maxlen", table{"x-max-length": 1}, func(c *client, q string) error { return c.send("", q, text("next")) }},
		{"bytes", "maxlen", table{"x-max-length-bytes": 4}, func(c *client, q string) error { return c.send("", q, text("next")) }},
		{"delivery limit", "delivery_limit", table{"x-delivery-limit": 0}, func(c *client, q string) error { return c.get(q).Reject(true) }},
	} {
		onBothTypes(t, tc.name, func(t *testing.T, kind table) {
			if tc.reason == "delivery_limit" && !isQuorum(kind) {
				differs(t, "RabbitMQ refuses x-delivery-limit on a classic queue")
			}
			c := connect(t)
			x, dlx := c.exchange("direct"), c.exchange("direct")
			q, dead := c.queue(kind, tc.args, table{"x-dead-letter-exchange": dlx}), c.boundQueue(dlx, "k")
			c.bind(q, x, "k")
			sent := everyProperty()
			sent.Expiration = ""
			c.publish(x, "k", sent)
			if tc.kill != nil {
				must(t, tc.kill(c, q))
			}
			d := c.get(dead)
			equal(t, "delivery", []any{d.Exchange, d.RoutingKey, d.Redelivered}, []any{dlx, "k", false})
			wantDeaths(t, d, death(tc.reason, q, x, 1, "k"))
			for _, which := range []string{"first", "last"} {
				wantDeathHeaders(t, d, which, tc.reason, q, x)
				for _, name := range []string{"reason", "queue", "exchange"} {
					delete(d.Headers, "x-"+which+"-death-"+name)
				}
			}
			delete(d.Headers, "x-death")
			equal(t, "the rest of the message", asPublished(d), sent)
			c.wantBodies(dead)
		})
	}
	run(t, "acks, purges and deletes are none", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering()
		c.fill(q, "acked", "marker", "purged")
		must(t, c.get(q).Ack(false))
		marker := c.get(q)
		must(t, second(c.QueuePurge(q, false)))
		must(t, marker.Reject(false))
		c.wantBodies(dead, "marker")
		c.fill(q, "deleted")
		must(t, second(c.QueueDelete(q, false, false, false)))
		c.wantBodies(dead)
	})
}

func TestDeadLetterRouting(t *testing.T) {
	t.Parallel()
	copies := table{"CC": []any{"cc"}, "BCC": []any{"bcc"}}
	run(t, "uses the main, CC and BCC keys again", func(t *testing.T) {
		c := connect(t)
		dlx := c.exchange("direct")
		q := c.queue(table{"x-dead-letter-exchange": dlx})
		targets := []string{c.boundQueue(dlx, q), c.boundQueue(dlx, "cc"), c.boundQueue(dlx, "bcc")}
		c.publish("", q, withHeaders("m", copies))
		must(t, c.get(q).Reject(false))
		for _, target := range targets {
			d := c.take(target, "m")
			equal(t, "key, CC and BCC", []any{d.RoutingKey, d.Headers["CC"], d.Headers["BCC"]}, []any{q, copies["CC"], nil})
			wantDeaths(t, d, death("rejected", q, "", 1, q, "cc"))
		}
	})
	run(t, "a dead-letter key replaces them all", func(t *testing.T) {
		c := connect(t)
		dlx := c.exchange("direct")
		q := c.queue(table{"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "dead"})
		dead, other := c.boundQueue(dlx, "dead"), c.boundQueue(dlx, q)
		c.bind(other, dlx, "cc")
		c.bind(other, dlx, "bcc")
		c.publish("", q, withHeaders("m", copies))
		must(t, c.get(q).Reject(false))
		d := c.take(dead, "m")
		equal(t, "routing key", d.RoutingKey, "dead")
		wantDeaths(t, d, death("rejected", q, "", 1, q, "cc"))
		c.wantBodies(other)
	})
	run(t, "an empty dead-letter key is a key", func(t *testing.T) {
		c := connect(t)
		dlx := c.exchange("direct")
		dead := c.boundQueue(dlx, "")
		c.fill(c.queue(table{"x-dead-letter-exchange": dlx, "x-dead-letter-routing-key": "", "x-message-ttl": 0}), "m")
		equal(t, "routing key", c.take(dead, "m").RoutingKey, "")
	})
	onBothTypes(t, "keeps the order", func(t *testing.T, kind table) {
		c := connect(t)
		q, dead := c.deadLettering(kind)
		c.fill(q, numbered(20)...)
		must(t, c.consume(q).want(numbered(20)...).Nack(true, false))
		c.wantBodies(dead, numbered(20)...)
	})
	run(t, "a missing exchange drops the message, and may come later", func(t *testing.T) {
		c, dlx := connect(t), exchangeName(t)
		q := c.queue(table{"x-dead-letter-exchange": dlx})
		c.fill(q, "lost")
		must(t, c.get(q).Reject(false))
		c.wantBodies(q)
		must(t, c.ExchangeDeclare(dlx, "fanout", true, false, true, false, nil)) // internal is no obstacle
		dead := c.boundQueue(dlx, "")
		c.fill(q, "kept")
		must(t, c.get(q).Reject(false))
		c.wantBodies(dead, "kept")
	})
	run(t, "follows an alternate exchange", func(t *testing.T) {
		c := connect(t)
		spare := c.exchange("fanout")
		dead := c.boundQueue(spare, "")
		c.fill(c.queue(table{"x-dead-letter-exchange": c.exchange("direct", table{"alternate-exchange": spare}), "x-message-ttl": 0}), "m")
		c.wantBodies(dead, "m")
	})
	run(t, "a headers exchange sees the death", func(t *testing.T) {
		c := connect(t)
		dlx := c.exchange("headers")
		dead := c.boundQueue(dlx, "", table{"x-match": "all-with-x", "x-first-death-reason": "expired"})
		q := c.queue(table{"x-dead-letter-exchange": dlx})
		c.fill(q, "rejected")
		must(t, c.get(q).Reject(false))
		c.publish("", q, withExpiration("expired", "0"))
		c.wantBodies(dead, "expired")
	})
	run(t, "leaves other queues' copies untouched", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("fanout")
		q, dead := c.deadLettering()
		c.bind(q, x, "")
		other, sent := c.boundQueue(x, ""), everyProperty()
		c.publish(x, "", sent)
		must(t, c.get(q).Reject(false))
		c.awaitReady(dead, 1)
		equal(t, "the other copy", asPublished(c.get(other)), sent)
	})
}

func TestDeathHistory(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "moves the expiration into the entry", func(t *testing.T, kind table) {
		c := connect(t)
		q, dead := c.deadLettering(kind)
		c.publish("", q, withExpiration("rejected", "600000"))
		must(t, c.get(q).Reject(false))
		d := c.take(dead, "rejected")
		equal(t, "expiration", d.Expiration, "")
		wantDeaths(t, d, with(death("rejected", q, "", 1, q), table{"original-expiration": "600000"}))
		c.publish("", q, withExpiration("expired", "10"))
		d = c.take(dead, "expired")
		equal(t, "expiration", d.Expiration, "")
		wantDeaths(t, d, with(death("expired", q, "", 1, q), table{"original-expiration": "10"}))
	})
	onBothTypes(t, "counts the rounds of a retry loop", func(t *testing.T, kind table) {
		c, work := connect(t), queueName(t)
		wait := c.queue(kind, deadLetterTo(work), table{"x-message-ttl": 10})
		must(t, c.declare(work, kind, deadLetterTo(wait)))
		c.fill(work, "m")
		d := c.get(work)
		for round := int64(1); round <= 3; round++ {
			must(t, d.Reject(false))
			d = c.get(work)
			wantDeaths(t, d, death("expired", wait, "", round, wait), death("rejected", work, "", round, work))
			wantDeathHeaders(t, d, "first", "rejected", work, "")
			wantDeathHeaders(t, d, "last", "expired", wait, "")
		}
	})
	run(t, "an entry keeps the exchange and keys of its first death", func(t *testing.T) {
		c, q := connect(t), queueName(t)
		must(t, c.declare(q, deadLetterTo(q)))
		x := c.exchange("fanout")
		c.bind(q, x, "")
		c.publish(x, "k", text("m"))
		must(t, c.get(q).Reject(false))
		must(t, c.get(q).Reject(false))
		d := c.get(q)
		wantDeaths(t, d, death("rejected", q, x, 2, "k"))
		wantDeathHeaders(t, d, "last", "rejected", q, "")
	})
	run(t, "one queue has an entry for each reason", func(t *testing.T) {
		c, q := connect(t), queueName(t)
		parked := c.queue(deadLetterTo(q))
		must(t, c.declare(q, deadLetterTo(parked), table{"x-max-length": 1}))
		c.fill(q, "m", "pusher")
		must(t, c.take(q, "pusher").Ack(false))
		must(t, c.take(parked, "m").Reject(false))
		must(t, c.take(q, "m").Reject(false))
		wantDeaths(t, c.take(parked, "m"), death("rejected", q, "", 1, q), death("rejected", parked, "", 1, parked), death("maxlen", q, "", 1, q))
	})
	run(t, "starts anew when a client republishes", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering()
		first := c.queue(deadLetterTo(q), table{"x-message-ttl": 0})
		c.fill(first, "m")
		must(t, c.get(q).Reject(false))
		old := c.get(dead)
		c.publish("", q, asPublished(old))
		d := c.get(q)
		equal(t, "headers before the next death", d.Headers, old.Headers)
		must(t, d.Reject(false))
		d = c.get(dead)
		wantDeaths(t, d, death("rejected", q, "", 1, q))
		wantDeathHeaders(t, d, "first", "rejected", q, "")
	})
	run(t, "overwrites a client's x-death of another type", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering(table{"x-message-ttl": 0})
		c.publish("", q, withHeaders("m", table{"x-death": "not an array"}))
		wantDeaths(t, c.get(dead), death("expired", q, "", 1, q))
	})
}

func TestDeadLetterCycles(t *testing.T) {
	t.Parallel()
	// In each case a witness queue gets a copy on every round.
	for name, args := range map[string]table{"expiry": {"x-message-ttl": 1}, "overflow": {"x-max-length": 0}} {
		run(t, name+" into the same queue is dropped for that queue alone", func(t *testing.T) {
			c := connect(t)
			dlx := c.exchange("fanout")
			q, witness := c.queue(args, table{"x-dead-letter-exchange": dlx}), c.boundQueue(dlx, "")
			c.bind(q, dlx, "")
			for _, body := range []string{"m", "marker"} {
				c.fill(q, body)
				wantDeaths(t, c.take(witness, body), death(map[string]string{"expiry": "expired", "overflow": "maxlen"}[name], q, "", 1, q))
			}
			c.wantBodies(q)
			c.wantBodies(witness)
		})
	}
	onBothTypes(t, "through two queues ends after one round", func(t *testing.T, kind table) {
		c, ttl := connect(t), table{"x-message-ttl": 1}
		dlx := c.exchange("fanout")
		b := c.queue(kind, ttl, table{"x-dead-letter-exchange": dlx})
		a, witness := c.queue(kind, ttl, deadLetterTo(b)), c.boundQueue(dlx, "")
		c.bind(a, dlx, "")
		for _, body := range []string{"m", "marker"} {
			c.fill(a, body)
			wantDeaths(t, c.take(witness, body), death("expired", b, "", 1, b), death("expired", a, "", 1, a))
		}
		c.wantBodies(witness)
	})
}

// wantDivertedOnce checks a sender that offers refused messages again, against
// a full queue that dead-letters them. send has x route the key as a body.
func (c *client) wantDivertedOnce(x string, send func(key string)) {
	c.t.Helper()
	diverting, dead := c.deadLettering(table{"x-max-length": 1, "x-overflow": "reject-publish-dlx"})
	refusing, open := c.queue(table{"x-max-length": 1, "x-overflow": "reject-publish"}), c.boundQueue(x, "taken")
	c.bind(diverting, x, "diverted")
	c.bind(refusing, x, "kept")
	c.fill(diverting, "full")
	c.fill(refusing, "full")
	send("diverted")
	send("kept")
	send("taken")
	c.wantBodies(open, "taken")
	c.wantBodies(diverting, "full")
	must(c.t, c.take(refusing, "full").Ack(false))
	c.wantBodies(refusing, "kept") // so all that was kept has been offered again
	c.wantBodies(diverting)
	c.wantBodies(dead, "diverted")
}

func TestAtLeastOnceDeadLettering(t *testing.T) {
	t.Parallel()
	atLeastOnce := table{"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}
	onBothTypes(t, "moves a message once", func(t *testing.T, kind table) {
		if !isQuorum(kind) {
			differs(t, "RabbitMQ has at-least-once on quorum queues only")
		}
		c := connect(t)
		q, dead := c.deadLettering(kind, atLeastOnce)
		c.fill(q, "m")
		must(t, c.get(q).Reject(false))
		wantDeaths(t, c.take(dead, "m"), death("rejected", q, "", 1, q))
		c.wantBodies(q)
		c.wantBodies(dead)
	})
	const slowRetry = "RabbitMQ tries again only after three minutes"
	onBothTypes(t, "waits for a target to appear", func(t *testing.T, kind table) {
		differs(t, slowRetry)
		c, dead := connect(t), queueName(t)
		front := c.exchange("fanout")
		q := c.queue(kind, atLeastOnce, table{"x-dead-letter-exchange": ""})
		c.bind(q, front, "")
		witness := c.queue()
		c.publish(front, dead, text("a"), text("b"))
		c.publish(front, witness, text("marker"))
		for range 3 {
			must(t, c.get(q).Reject(false))
		}
		c.wantBodies(witness, "marker") // so the two before it have found no target
		c.wantBodies(q)
		must(t, c.declare(dead))
		c.wantBodies(dead, "a", "b")
	})
	onBothTypes(t, "waits for room in the target", func(t *testing.T, kind table) {
		differs(t, slowRetry)
		c := connect(t)
		dead := c.queue(table{"x-max-length": 1, "x-overflow": "reject-publish"})
		q := c.queue(kind, atLeastOnce, deadLetterTo(dead))
		c.fill(dead, "in the way")
		c.fill(q, "m")
		must(t, c.get(q).Reject(false))
		c.wantBodies(q)
		must(t, c.take(dead, "in the way").Ack(false))
		c.wantBodies(dead, "m")
	})
	run(t, "does not offer again what the target has dead-lettered", func(t *testing.T) {
		differs(t, slowRetry)
		c := connect(t)
		x, front := c.exchange("direct"), c.exchange("fanout")
		c.bind(c.queue(atLeastOnce, table{"x-dead-letter-exchange": x, "x-message-ttl": 0}), front, "")
		c.wantDivertedOnce(x, func(key string) { c.publish(front, key, text(key)) })
	})
	run(t, "at-most-once drops what the target refuses", func(t *testing.T) {
		c := connect(t)
		dead := c.queue(table{"x-max-length": 1, "x-overflow": "reject-publish"})
		dlx := c.exchange("fanout")
		c.bind(dead, dlx, "")
		witness, q := c.boundQueue(dlx, ""), c.queue(table{"x-dead-letter-exchange": dlx, "x-message-ttl": 0})
		c.fill(dead, "in the way")
		c.fill(q, "lost")
		c.wantBodies(witness, "lost")
		c.wantBodies(q)
		c.wantBodies(dead, "in the way")
		c.fill(q, "marker")
		c.wantBodies(dead, "marker")
	})
}
