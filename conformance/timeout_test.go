package conformance

import (
	"fmt"
	"testing"
	"time"
)

func TestConsumerTimeout(t *testing.T) {
	t.Parallel()
	const (
		timeout     = 400 * time.Millisecond
		onceAMinute = "RabbitMQ looks for late acknowledgements once a minute"
	)
	short, long := table{"x-consumer-timeout": timeout.Milliseconds()}, table{"x-consumer-timeout": 600000}
	// wantTimeout has hold take a message on channel 1, and then waits.
	wantTimeout := func(c *client, q string, hold func()) {
		t, other := c.t, c.channel()
		t.Helper()
		other.fill(q, "m")
		held := time.Now()
		hold()
		receive(t, c.tap.closes, "channel.close").check(t, channelError(406, noMethod,
			fmt.Sprintf("delivery acknowledgement on channel 1 timed out. Timeout value used: %d ms", timeout.Milliseconds())))
		wantNotBefore(t, held, timeout)
		equal(t, "redelivered", other.take(q, "m").Redelivered, true)
	}
	onBothTypes(t, "of a queue", func(t *testing.T, kind table) {
		differs(t, onceAMinute)
		c := connect(t)
		q := c.queue(kind, short)
		wantTimeout(c, q, func() { c.consume(q).want("m") })
	})
	run(t, "of a queue holds for a get", func(t *testing.T) {
		differs(t, onceAMinute)
		c := connect(t)
		q := c.queue(short)
		wantTimeout(c, q, func() { c.get(q) })
	})
	run(t, "of a consumer", func(t *testing.T) {
		differs(t, "RabbitMQ 4.2 has no timeout for a single consumer")
		c := connect(t)
		q := c.queue(long)
		wantTimeout(c, q, func() { c.consume(q, short).want("m") })
	})
	run(t, "of a policy", func(t *testing.T) {
		differs(t, onceAMinute)
		c := connect(t)
		q := c.queue()
		shared.policy(t, policies, q, object{"consumer-timeout": timeout.Milliseconds()})
		wantTimeout(c, q, func() { c.consume(q).want("m") })
	})
	run(t, "behind a delivery that has longer", func(t *testing.T) {
		differs(t, "RabbitMQ looks only at a channel's oldest delivery")
		c := connect(t)
		patient, q := c.queue(long), c.queue(short)
		c.fill(patient, "older")
		c.get(patient)
		wantTimeout(c, q, func() { c.consume(q).want("m") })
	})
	run(t, "of the node, unless the queue has its own", func(t *testing.T) {
		p := startNode(t, t.TempDir(), "--consumer-timeout", timeout.String())
		patient, c := p.connect(t), p.connect(t)
		own := patient.queue(long)
		patient.fill(own, "m")
		d := patient.consume(own).want("m")
		q := c.queue()
		wantTimeout(c, q, func() { c.consume(q).want("m") })
		must(t, d.Ack(false))
		patient.roundTrip()
	})
	run(t, "spares a consumer that holds nothing", func(t *testing.T) {
		c := connect(t)
		acking, noAck := c.queue(table{"x-consumer-timeout": 1500}), c.queue(short)
		a, b := c.consume(acking), c.consumeNoAck(noAck)
		c.fill(acking, "m")
		must(t, a.want("m").Ack(false))
		c.fill(noAck, "m")
		b.want("m")
		c.outwait(1700 * time.Millisecond)
		c.awaitConsumers(acking, 1)
	})
}
