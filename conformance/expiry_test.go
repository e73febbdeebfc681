package conformance

import (
	"strconv"
	"testing"
	"time"
)

// clockSlack allows for a broker that counts in whole milliseconds.
const clockSlack = 5 * time.Millisecond

// wantNotBefore checks that something which has just happened was not early.
func wantNotBefore(t *testing.T, start time.Time, delay time.Duration) {
	t.Helper()
	if elapsed := time.Since(start); elapsed < delay-clockSlack {
		t.Errorf("it took %v, want at least %v", elapsed, delay)
	}
}

// outwait returns once the broker's own clock has moved on by d.
func (c *client) outwait(d time.Duration) {
	c.t.Helper()
	clock, tick := c.deadLettering(table{"x-message-ttl": d.Milliseconds()})
	c.fill(clock, "tick")
	c.wantBodies(tick, "tick")
}

// watch returns an exchange that goes when the queue does. Asking after the
// queue itself would count as using it.
func (c *client) watch(queue string) string {
	c.t.Helper()
	x := exchangeName(c.t)
	must(c.t, c.ExchangeDeclare(x, "fanout", true, true, false, false, nil))
	c.bind(queue, x, "")
	return x
}

func TestMessageTTL(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name       string
		args       table
		expiration string
	}{
		{"of the queue", table{"x-message-ttl": 300}, ""},
		{"of the message", nil, "300"},
		{"of the queue is the lower", table{"x-message-ttl": 300}, "600000"},
		{"of the message is the lower", table{"x-message-ttl": 600000}, "300"},
	} {
		onBothTypes(t, tc.name, func(t *testing.T, kind table) {
			c := connect(t)
			q, dead := c.deadLettering(kind, tc.args)
			sent := time.Now()
			c.publish("", q, withExpiration("m", tc.expiration))
			c.take(dead, "m")
			wantNotBefore(t, sent, 300*time.Millisecond)
			c.wantBodies(q)
		})
	}
	onBothTypes(t, "drops the message when there is no dead-letter exchange", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.publish("", q, withExpiration("short", "20"), text("lasting"))
		c.wantBodies(q, "lasting")
	})
	run(t, "of 0 reaches a waiting consumer and no other", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering(table{"x-message-ttl": 0})
		c.fill(q, "nobody waits")
		must(t, c.Qos(1, 0, false))
		s := c.consume(q)
		c.fill(q, "delivered", "no room")
		d := s.want("delivered")
		c.wantBodies(dead, "nobody waits", "no room")
		must(t, c.Cancel(s.tag, false))
		must(t, d.Reject(true))
		c.wantBodies(dead, "delivered")
	})
	run(t, "of 0 on the message reaches a waiting consumer", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		s := c.consume(q)
		c.publish("", q, withExpiration("m", "0"))
		equal(t, "expiration", s.want("m").Expiration, "0")
	})
	onBothTypes(t, "past 32 bits does not wrap", func(t *testing.T, kind table) {
		c := connect(t)
		const long = int64(1)<<32 + 1
		byQueue, byMessage := c.queue(kind, table{"x-message-ttl": long, "x-expires": long}), c.queue(kind)
		c.fill(byQueue, "m")
		c.publish("", byMessage, withExpiration("m", strconv.FormatInt(long, 10)))
		c.outwait(50 * time.Millisecond)
		c.wantBodies(byQueue, "m")
		c.wantBodies(byMessage, "m")
	})
	onBothTypes(t, "spares a delivered message until it is requeued", func(t *testing.T, kind table) {
		c := connect(t)
		q, dead := c.deadLettering(kind, table{"x-message-ttl": 1000})
		s := c.consume(q)
		c.fill(q, "acked", "requeued")
		acked, requeued := s.want("acked"), s.want("requeued")
		must(t, c.Cancel(s.tag, false))
		c.outwait(1100 * time.Millisecond)
		c.wantBodies(dead)
		must(t, acked.Ack(false))
		must(t, requeued.Reject(true))
		c.wantBodies(q) // the requeue did not start its time again
		c.wantBodies(dead, "requeued")
	})
	run(t, "never lets out a message that expired behind the head", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.publish("", q, text("head"), withExpiration("expired", "10"), text("tail"))
		c.outwait(50 * time.Millisecond)
		c.consume(q).want("head", "tail")
	})
	run(t, "counts anew in the dead-letter queue", func(t *testing.T) {
		c, ttl := connect(t), table{"x-message-ttl": 200}
		next, dead := c.deadLettering(ttl)
		first, sent := c.queue(ttl, deadLetterTo(next)), time.Now()
		c.fill(first, "m")
		c.take(dead, "m")
		wantNotBefore(t, sent, 400*time.Millisecond)
	})
}

func TestExpiryAnywhereInTheQueue(t *testing.T) {
	t.Parallel()
	const headOnly = "RabbitMQ expires a message only at the head of its queue"
	onBothTypes(t, "behind a longer-lived head, by deadline", func(t *testing.T, kind table) {
		differs(t, headOnly)
		c := connect(t)
		q, dead := c.deadLettering(kind)
		s, sent := c.consume(dead), time.Now()
		c.publish("", q, withExpiration("head", "600000"), withExpiration("later", "1200"), text("lasting"), withExpiration("sooner", "100"))
		confirmed := time.Now()
		s.want("sooner", "later")
		wantNotBefore(t, sent, 1200*time.Millisecond)
		if late := time.Since(confirmed) - 1200*time.Millisecond; late > time.Second {
			t.Errorf("it was %v late, want under a second", late)
		}
		c.wantBodies(q, "head", "lasting")
	})
	run(t, "under higher priorities", func(t *testing.T) {
		differs(t, headOnly)
		c := connect(t)
		q, dead := c.deadLettering(table{"x-max-priority": 9})
		c.publish("", q, withPriority("high", 9), withExpiration("low", "50"))
		c.wantBodies(dead, "low")
		c.wantBodies(q, "high")
	})
	run(t, "deep in a backlog", func(t *testing.T) {
		differs(t, headOnly)
		c := connect(t)
		q, dead := c.deadLettering(lazy)
		var messages []message
		for i := range 4000 {
			messages = append(messages, message{DeliveryMode: uint8(1 + i%2), Body: noise(1000)})
		}
		messages[3000], messages[3001] = withExpiration("persistent", "200"), message{Expiration: "400", Body: []byte("transient")}
		c.publish("", q, messages...)
		c.wantBodies(dead, "persistent", "transient")
		c.awaitReady(q, len(messages)-2)
	})
	run(t, "stops counting towards the limits", func(t *testing.T) {
		differs(t, headOnly)
		c := connect(t)
		q := c.queue(table{"x-max-length": 2, "x-max-length-bytes": 8, "x-overflow": "reject-publish"})
		c.publish("", q, text("head"), withExpiration("gone", "20"))
		c.awaitReady(q, 1)
		c.fill(q, "tail")
		c.wantBodies(q, "head", "tail")
	})
}

func TestQueueExpiry(t *testing.T) {
	t.Parallel()
	const lease = 1500 * time.Millisecond
	expires := table{"x-expires": lease.Milliseconds()}
	onBothTypes(t, "deletes an unused queue, with no dead letters", func(t *testing.T, kind table) {
		c, declared := connect(t), time.Now()
		q, dead := c.deadLettering(kind, expires)
		x := c.watch(q)
		shared.awaitNotFound(t, func(probe *client) error {
			must(t, c.send("", q, text("publishing is not using")))
			return probe.findExchange(x)
		})
		wantNotBefore(t, declared, lease)
		shared.awaitNoQueue(t, q)
		c.wantBodies(dead)
	})
	onBothTypes(t, "counts from when the last consumer left", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind, expires)
		s, x := c.consume(q), c.watch(q)
		c.outwait(lease + 100*time.Millisecond)
		must(t, c.findExchange(x))
		left := time.Now()
		must(t, c.Cancel(s.tag, false))
		shared.awaitNoExchange(t, x)
		wantNotBefore(t, left, lease)
	})
	for name, use := range map[string]func(c *client, q string, expires table) error{
		"get":             func(c *client, q string, _ table) error { _, _, err := c.Get(q, true); return err },
		"declare":         func(c *client, q string, expires table) error { return c.declare(q, expires) },
		"passive declare": func(c *client, q string, _ table) error { return c.findQueue(q) },
	} {
		run(t, "is put off by a "+name, func(t *testing.T) {
			for lease := lease; lease < patience; lease *= 3 {
				c, declared, expires := connect(t), time.Now(), table{"x-expires": lease.Milliseconds()}
				q := c.queue(expires)
				x := c.watch(q)
				c.outwait(200 * time.Millisecond)
				used := time.Now()
				if err := use(c, q, expires); time.Since(declared) < lease { // on a busy machine, it may have come too late
					must(t, err)
					shared.awaitNoExchange(t, x)
					wantNotBefore(t, used, lease)
					return
				}
			}
			t.Fatal("the queue could not be used in time")
		})
	}
}
