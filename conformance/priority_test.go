package conformance

import (
	"strconv"
	"testing"
)

func TestPriority(t *testing.T) {
	t.Parallel()
	onBoth := func(name string, levels int, f func(t *testing.T, c *client, q string)) {
		onBothTypes(t, name, func(t *testing.T, kind table) {
			if isQuorum(kind) {
				differs(t, "RabbitMQ refuses x-max-priority on a quorum queue")
			}
			c := connect(t)
			f(t, c, c.queue(kind, table{"x-max-priority": levels}))
		})
	}
	onBoth("is strict, and in order within a level", 9, func(t *testing.T, c *client, q string) {
		c.publish("", q, withPriority("1a", 1), withPriority("9a", 9), text("none"), withPriority("5a", 5),
			withPriority("9b", 9), withPriority("1b", 1), withPriority("9c", 9), withPriority("5b", 5))
		c.consume(q).want("9a", "9b", "9c", "5a", "5b", "1a", "1b", "none")
	})
	onBoth("above the maximum sorts as the maximum, unchanged", 5, func(t *testing.T, c *client, q string) {
		c.publish("", q, withPriority("4", 4), withPriority("5a", 5), withPriority("200", 200), withPriority("5b", 5))
		c.take(q, "5a")
		equal(t, "priority", c.take(q, "200").Priority, 200)
		c.wantBodies(q, "5b", "4")
	})
	onBoth("goes up to 255", 255, func(_ *testing.T, c *client, q string) {
		var messages []message
		var want []string
		for p := range 256 {
			messages = append(messages, withPriority(strconv.Itoa(p), uint8(p)))
			want = append(want, strconv.Itoa(255-p))
		}
		c.publish("", q, messages...)
		c.consume(q).want(want...)
	})
	onBoth("is kept by a requeue", 9, func(t *testing.T, c *client, q string) {
		c.publish("", q, withPriority("5a", 5), withPriority("5b", 5), withPriority("1", 1))
		d := c.take(q, "5a")
		c.publish("", q, withPriority("9", 9))
		must(t, d.Reject(true))
		c.wantBodies(q, "9", "5a", "5b", "1")
	})
	onBoth("overtakes what a full consumer has not had", 9, func(t *testing.T, c *client, q string) {
		must(t, c.Qos(1, 0, false))
		s := c.consume(q)
		c.publish("", q, text("first"), text("low"), withPriority("high", 9))
		for _, body := range []string{"first", "high", "low"} {
			must(t, s.want(body).Ack(false))
		}
	})
	onBoth("is counted and purged across levels", 9, func(t *testing.T, c *client, q string) {
		c.publish("", q, text("a"), withPriority("b", 4), withPriority("c", 9))
		equal(t, "message count", c.get(q).MessageCount, 2)
		n, err := c.QueuePurge(q, false)
		must(t, err)
		equal(t, "purged", n, 2)
	})
	for name, args := range map[string]table{"without x-max-priority": nil, "with a maximum of 0": {"x-max-priority": 0}} {
		run(t, "is ignored "+name, func(t *testing.T) {
			c := connect(t)
			q := c.queue(args)
			c.publish("", q, withPriority("low", 1), withPriority("high", 9))
			c.wantBodies(q, "low", "high")
		})
	}
	run(t, "drop-head drops what would be delivered next", func(t *testing.T) {
		c := connect(t)
		q, dead := c.deadLettering(table{"x-max-priority": 9, "x-max-length": 2})
		c.publish("", q, withPriority("low", 1), withPriority("high", 9), withPriority("middle", 5))
		c.wantBodies(dead, "high")
		c.wantBodies(q, "middle", "low")
	})
	run(t, "a quorum queue has two levels, 0 to 4 and 5 up", func(t *testing.T) {
		c := connect(t)
		q := c.queue(quorum)
		c.publish("", q, withPriority("0", 0), withPriority("4", 4), withPriority("5", 5), withPriority("9", 9))
		c.wantBodies(q, "5", "9", "0", "4")
	})
	run(t, "a quorum queue's low level gets one turn to two of the high", func(t *testing.T) {
		c := connect(t)
		q := c.queue(quorum)
		c.fill(q, "low")
		for _, body := range numbered(6) {
			c.publish("", q, withPriority(body, 5))
		}
		c.wantBodies(q, "0", "1", "low", "2", "3", "4", "5")
	})
}
