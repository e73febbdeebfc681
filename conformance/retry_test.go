package conformance

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const noRetries = "RabbitMQ 4.2 has no delayed retries"

func retrying(kind string, first int) table {
	return table{"x-delayed-retry-type": kind, "x-delayed-retry-min": first}
}

func (b broker) edit(t *testing.T, queue string, arguments object) {
	t.Helper()
	b.wantStatus(t, http.StatusNoContent, http.MethodPatch, b.queuePath(queue), object{"arguments": arguments})
}

// wantWaits gives the queue's only message back once for each wait, which is in milliseconds.
func (c *client) wantWaits(queue string, waits ...time.Duration) (last amqp.Delivery) {
	c.t.Helper()
	s := c.consume(queue)
	last = s.next()
	for _, wait := range waits {
		start := time.Now()
		must(c.t, last.Nack(false, true))
		last = s.want(string(last.Body))
		wantNotBefore(c.t, start, wait*time.Millisecond)
		equal(c.t, "redelivered", last.Redelivered, true)
	}
	must(c.t, c.Cancel(s.tag, false))
	return last
}

func TestWhichReturnsWait(t *testing.T) {
	t.Parallel()
	differs(t, noRetries)
	for _, way := range []struct {
		name, kind string
		giveBack   func(c *client, d amqp.Delivery) error
	}{
		{"reject", "failed", func(_ *client, d amqp.Delivery) error { return d.Reject(true) }},
		{"channel error", "failed", func(c *client, d amqp.Delivery) error { return c.Ack(d.DeliveryTag+1, false) }},
		{"lost connection", "failed", func(c *client, _ amqp.Delivery) error { return c.tap.Close() }},
		{"nack", "returned", func(_ *client, d amqp.Delivery) error { return d.Nack(false, true) }},
		{"recover", "returned", func(c *client, _ amqp.Delivery) error { return c.basicRecover(true) }},
		{"channel close", "returned", func(c *client, _ amqp.Delivery) error { return c.Close() }},
		{"connection close", "returned", func(c *client, _ amqp.Delivery) error { return c.conn.Close() }},
	} {
		for _, kind := range []string{"disabled", "failed", "returned", "all"} {
			run(t, way.name+"/"+kind, func(t *testing.T) {
				c, worker := connect(t), connect(t)
				wait, waits := never, kind == "all" || kind == way.kind
				if waits {
					wait = 200
				}
				q := c.queue(retrying(kind, wait))
				c.fill(q, "m")
				d, start := worker.take(q, "m"), time.Now()
				must(t, way.giveBack(worker, d))
				if c.take(q, "m"); waits {
					wantNotBefore(t, start, 200*time.Millisecond)
				}
			})
		}
	}
}

func TestRetry(t *testing.T) {
	t.Parallel()
	differs(t, noRetries)
	onBothTypes(t, "the wait grows by the first, and ends at the delivery limit", func(t *testing.T, kind table) {
		c, body := connect(t), string(noise(largeBody))
		q, dead := c.deadLettering(kind, retrying("all", 60), table{"x-delayed-retry-max": 150, "x-delivery-limit": 3})
		c.fill(q, body)
		d := c.wantWaits(q, 60, 120, 150)
		equal(t, "headers", d.Headers, table{"x-delivery-count": int64(3)})
		must(t, d.Nack(false, true))
		wantDeaths(t, c.take(dead, body), death("delivery_limit", q, "", 1, q))
	})
	run(t, "a multiplier makes it exponential", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("all", 20), table{"x-delayed-retry-multiplier": 2.5})
		c.fill(q, "m")
		c.wantWaits(q, 20, 50, 125, 312)
	})
	run(t, "the multiplier may be a decimal", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("all", 20), table{"x-delayed-retry-multiplier": amqp.Decimal{Scale: 1, Value: 25}})
		c.fill(q, "m")
		c.wantWaits(q, 20, 50, 125)
	})
	run(t, "the maximum caps it", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("all", 10), table{"x-delayed-retry-multiplier": never, "x-delayed-retry-max": 50})
		c.fill(q, "m")
		c.wantWaits(q, 10, 50, 50)
	})
	run(t, "without a maximum or a multiplier it does not grow", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "m")
		c.requeue(q, int(patience/(100*time.Millisecond))) // so many first waits would fail the test
		c.awaitReady(q, 1)
		shared.edit(t, q, retrying("all", 100))
		c.wantWaits(q, 100)
	})
	run(t, "a waiting message holds up no other, and is not ready", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("all", never))
		c.fill(q, "poison", "a", "b")
		must(t, c.Qos(1, 0, false))
		s := c.consume(q)
		must(t, s.want("poison").Reject(true))
		must(t, s.want("a").Ack(false))
		s.want("b")
		equal(t, "ready", c.inspect(q).Messages, 0)
	})
	run(t, "a due one goes before the others of its priority", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("all", 1), table{"x-max-priority": 5})
		c.publish("", q, withPriority("retried", 2), withPriority("same", 2), withPriority("low", 1))
		must(t, c.take(q, "retried").Reject(true))
		c.publish("", q, withPriority("high", 3))
		c.wantBodies(q, "high", "retried", "same", "low")
	})
	run(t, "a message that is rejected for good does not wait", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering(retrying("all", never))
		c.fill(q, "m")
		must(t, c.take(q, "m").Reject(false))
		c.wantBodies(dead, "m")
	})
	for name, tc := range map[string]struct {
		args table
		m    message
	}{"its own": {nil, withExpiration("m", "1000")}, "the queue's": {table{"x-message-ttl": 1000}, text("m")}} {
		run(t, "a waiting message expires by "+name+" time", func(t *testing.T) {
			c := connect(t)
			q, dead := c.deadLettering(retrying("all", never), tc.args)
			s, start := c.consume(q), time.Now()
			c.publish("", q, tc.m)
			must(t, s.want("m").Reject(true))
			wantDeathHeaders(t, c.take(dead, "m"), "first", "expired", q, "")
			wantNotBefore(t, start, time.Second)
		})
	}
	run(t, "it counts towards a limit that rejects, until it is purged", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("all", never), table{"x-max-length": 1, "x-overflow": "reject-publish"})
		c.fill(q, "waits")
		must(t, c.take(q, "waits").Reject(true))
		c.roundTrip()
		c.wantNack("", q, text("refused"))
		purged, err := c.QueuePurge(q, false)
		must(t, err)
		equal(t, "purged", purged, 1)
		c.fill(q, "taken")
	})
	run(t, "it keeps its queue from being deleted as empty", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("all", never))
		c.fill(q, "waits")
		must(t, c.take(q, "waits").Reject(true))
		c.refused(second(c.QueueDelete(q, false, true, false)), channelError(406, queueDelete, theQueue(q)+" not empty"))
	})
	run(t, "in a transaction the wait starts at the commit", func(t *testing.T) {
		c := connect(t)
		q := c.queue(retrying("failed", 100))
		c.fill(q, "m")
		must(t, c.Tx())
		must(t, c.take(q, "m").Reject(true))
		c.outwait(100 * time.Millisecond)
		start := time.Now()
		must(t, c.TxCommit())
		c.take(q, "m")
		wantNotBefore(t, start, 100*time.Millisecond)
	})
	run(t, "a policy sets it, and what waits outlasts the policy", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		policy := shared.policy(t, policies, q, object{"delayed-retry-type": "all", "delayed-retry-min": 200})
		c.fill(q, "m")
		d, start := c.take(q, "m"), time.Now()
		must(t, d.Reject(true))
		c.roundTrip()
		shared.deletePolicy(t, policy)
		d = c.take(q, "m")
		wantNotBefore(t, start, 200*time.Millisecond)
		must(t, d.Reject(true))
		equal(t, "ready at once", c.drain(q), []string{"m"})
	})
	for _, tc := range []struct {
		name string
		args table
	}{
		{"x-delayed-retry-type", retrying("sometimes", 1)},
		{"x-delayed-retry-type", table{"x-delayed-retry-type": "all"}},
		{"x-delayed-retry-min", retrying("all", 0)},
		{"x-delayed-retry-max", with(retrying("all", 10), table{"x-delayed-retry-max": 9})},
		{"x-delayed-retry-multiplier", with(retrying("all", 10), table{"x-delayed-retry-multiplier": 0.5})},
	} {
		run(t, fmt.Sprint("refuses ", tc.args), func(t *testing.T) {
			c := connect(t)
			c.refused(c.declare(queueName(t), tc.args), channelError(406, queueDeclare, "invalid arg '"+tc.name+"'"))
		})
	}
}

func TestRestartRetries(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, "the wait and the count go on", func(t *testing.T, n *node, c *client) {
		q, body := c.queue(quorum, retrying("failed", 1000)), string(noise(largeBody))
		long := c.queue(retrying("failed", never))
		c.fill(q, body)
		c.fill(long, "waits")
		start := time.Now()
		must(t, c.take(q, body).Reject(true))
		must(t, c.take(long, "waits").Reject(true))
		c.sync(long)

		c = n.restart()
		d := c.take(q, body)
		wantNotBefore(t, start, time.Second)
		equal(t, "count and flag", []any{d.Headers["x-delivery-count"], d.Redelivered}, []any{int64(1), true})
		c.wantBodies(long)
		purged, err := c.QueuePurge(long, false)
		must(t, err)
		equal(t, "waiting", purged, 1)
	})
}
