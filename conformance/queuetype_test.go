package conformance

import (
	"bytes"
	"testing"
)

var lazy = table{"x-queue-mode": "lazy"}

func TestBacklog(t *testing.T) {
	t.Parallel()
	for name, args := range map[string]table{"default": {"x-queue-mode": "default"}, "lazy": lazy, "quorum": quorum} {
		run(t, name+" keeps order and takes requeues", func(t *testing.T) {
			c := connect(t)
			q := c.queue(args)
			messages := make([]message, 2000) // the most that RabbitMQ lets a quorum consumer hold
			for i := range messages {
				messages[i] = message{DeliveryMode: uint8(1 + i/7%2), Body: noise(3000)}
			}
			c.publish("", q, messages...)
			// Hold half and give it back, then take it all.
			holder := c.channel()
			must(t, holder.Qos(len(messages)/2, 0, false))
			for _, round := range []struct {
				c *client
				n int
			}{{holder, len(messages) / 2}, {c, len(messages)}} {
				c.awaitReady(q, len(messages))
				s := round.c.consume(q)
				for i, m := range messages[:round.n] {
					if d := s.next(); !bytes.Equal(d.Body, m.Body) {
						t.Fatalf("delivery %d has another message's body", i)
					}
				}
				must(t, round.c.Close())
				c = c.channel()
			}
		})
	}
}

func TestDeliveryCount(t *testing.T) {
	t.Parallel()
	run(t, "is absent at first and then counts", func(t *testing.T) {
		c := connect(t)
		q := c.queue(quorum)
		c.publish("", q, withHeaders("m", table{"k": "v"}))
		d := c.get(q)
		equal(t, "headers", d.Headers, table{"k": "v"})
		must(t, d.Reject(true))
		d = c.get(q)
		equal(t, "headers after a reject", d.Headers, table{"k": "v", "x-delivery-count": int64(1)})
		must(t, d.Nack(false, true))
		holder := c.channel()
		equal[any](t, "count after a nack", holder.consume(q).next().Headers["x-delivery-count"], int64(2))
		must(t, holder.Close())
		equal[any](t, "count after a close", c.get(q).Headers["x-delivery-count"], int64(3))
	})
	run(t, "is not on a classic queue's messages", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "m")
		must(t, c.get(q).Reject(true))
		equal(t, "headers", c.get(q).Headers, nil)
	})
	run(t, "starts again in the dead-letter queue", func(t *testing.T) {
		c := connect(t)
		dead := c.queue(quorum)
		q := c.queue(quorum, deadLetterTo(dead), table{"x-delivery-limit": 1})
		c.fill(q, "m")
		for _, queue := range []string{q, q, dead} {
			must(t, c.get(queue).Reject(true))
		}
		equal[any](t, "x-delivery-count", c.get(dead).Headers["x-delivery-count"], int64(1))
	})
}

// requeue gets the queue's next message and puts it back, n times.
func (c *client) requeue(queue string, n int) {
	c.t.Helper()
	for range n {
		must(c.t, c.get(queue).Reject(true))
	}
}

// wantDeliveryLimit checks that a new message has limit + 1 deliveries.
func (c *client) wantDeliveryLimit(queue, dead string, limit int) {
	c.t.Helper()
	c.fill(queue, "poison")
	c.requeue(queue, limit+1)
	wantDeaths(c.t, c.take(dead, "poison"), death("delivery_limit", queue, "", 1, queue))
	c.wantBodies(queue)
}

func TestDeliveryLimit(t *testing.T) {
	t.Parallel()
	onBoth := func(name string, limit int, f func(t *testing.T, c *client, q, dead string)) {
		onBothTypes(t, name, func(t *testing.T, kind table) {
			if !isQuorum(kind) {
				differs(t, "RabbitMQ refuses x-delivery-limit on a classic queue")
			}
			c := connect(t)
			q, dead := c.deadLettering(kind, table{"x-delivery-limit": limit})
			f(t, c, q, dead)
		})
	}
	onBoth("N allows N + 1 deliveries", 2, func(_ *testing.T, c *client, q, dead string) { c.wantDeliveryLimit(q, dead, 2) })
	onBoth("counts lost consumers", 1, func(t *testing.T, c *client, q, dead string) {
		c.fill(q, "m")
		for range 2 {
			holder := connect(t)
			holder.consume(q).want("m")
			must(t, holder.tap.Close())
		}
		c.wantBodies(dead, "m")
	})
	onBoth("-1 is none", -1, func(_ *testing.T, c *client, q, _ string) {
		c.fill(q, "m")
		c.requeue(q, 25)
		c.wantBodies(q, "m")
	})
	run(t, "is 20 on a quorum queue", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering(quorum)
		c.wantDeliveryLimit(q, dead, 20)
	})
	run(t, "is none on a classic queue", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "m")
		c.requeue(q, 25)
		c.wantBodies(q, "m")
	})
	run(t, "drops the message when there is no dead-letter exchange", func(t *testing.T) {
		c := connect(t)
		q := c.queue(quorum, table{"x-delivery-limit": 0})
		c.fill(q, "poison", "next")
		c.requeue(q, 1)
		c.wantBodies(q, "next")
	})
}

func TestQuorumQueueFlags(t *testing.T) {
	t.Parallel()
	for name, flags := range map[string]struct{ durable, autoDelete, exclusive bool }{
		"transient": {}, "auto-delete": {durable: true, autoDelete: true}, "exclusive": {durable: true, exclusive: true},
	} {
		run(t, name, func(t *testing.T) {
			differs(t, "RabbitMQ refuses such a quorum queue")
			c, q := connect(t), queueName(t)
			must(t, second(c.QueueDeclare(q, flags.durable, flags.autoDelete, flags.exclusive, false, quorum)))
			c.fill(q, "m")
			s := c.consume(q)
			must(t, s.next().Reject(true))
			equal[any](t, "x-delivery-count", s.next().Headers["x-delivery-count"], int64(1))
			must(t, c.conn.Close())
			if flags.autoDelete || flags.exclusive {
				shared.awaitNoQueue(t, q)
			} else {
				connect(t).wantBodies(q, "m")
			}
		})
	}
}

func TestDefaultQueueType(t *testing.T) {
	t.Parallel()
	c := startNode(t, t.TempDir(), "--default-queue-type", "quorum").connect(t)
	plain, named := c.queue(), c.queue(classic)
	for q, want := range map[string]any{plain: int64(1), named: nil} {
		c.fill(q, "m")
		c.requeue(q, 1)
		equal(t, "x-delivery-count", c.get(q).Headers["x-delivery-count"], want)
	}
	// As Spring declares an anonymous queue.
	must(t, second(c.QueueDeclare(unique("queue"), false, true, true, false, table{"x-queue-master-locator": "client-local"})))
	must(t, c.declare(plain))
	must(t, c.declare(plain, quorum))
	c.refused(c.declare(plain, classic), channelError(406, queueDeclare, "inequivalent arg 'x-queue-type'"))
}
