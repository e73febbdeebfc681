package conformance

import "testing"

// These cases show that a consumer was given no more by getting the next
// message themselves, which prefetch does not limit.
func TestPrefetch(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "every kind of settling makes room", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.fill(q, numbered(10)...)
		must(t, c.Qos(2, 0, false))
		s := c.consume(q)
		d := s.want("0", "1")
		got := c.take(q, "2")
		must(t, got.Ack(false)) // but settling a get makes none
		must(t, c.take(q, "3").Ack(false))
		must(t, d.Ack(true))
		d = s.want("4", "5")
		must(t, d.Reject(false))
		must(t, s.want("6").Nack(false, true))
		s.want("6")
		c.wantBodies(q, "7", "8", "9")
	})
	onBothTypes(t, "is per consumer", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.fill(q, numbered(5)...)
		must(t, c.Qos(2, 0, false))
		c.consume(q).want("0", "1")
		c.consume(q).want("2", "3")
		c.wantBodies(q, "4")
	})
	run(t, "binds only consumers started later", func(t *testing.T) {
		c := connect(t)
		a, b := c.queue(), c.queue()
		unlimited := c.consume(a)
		must(t, c.Qos(1, 0, false))
		limited := c.consume(b)
		must(t, c.Qos(0, 0, false))
		c.fill(a, "0", "1", "2")
		c.fill(b, "0", "1", "2")
		unlimited.want("0", "1", "2")
		limited.want("0")
		c.take(b, "1")
		c.consume(b).want("2")
	})
	for name, global := range map[string]bool{"per consumer": false, "global": true} {
		run(t, name+" does not limit no-ack", func(t *testing.T) {
			c := connect(t)
			q := c.queue()
			c.fill(q, numbered(5)...)
			must(t, c.Qos(1, 0, global))
			c.consumeNoAck(q).want(numbered(5)...)
		})
	}
	run(t, "a full consumer is passed over", func(t *testing.T) {
		c := connect(t)
		q, other := c.queue(), c.channel()
		must(t, c.Qos(1, 0, false))
		slow := c.consume(q)
		c.fill(q, "0")
		fast := other.consume(q)
		c.fill(q, "1", "2", "3")
		slow.want("0")
		fast.want("1", "2", "3")
	})
	run(t, "a size is not implemented", func(t *testing.T) {
		r := dialRaw(t)
		r.send(1, basicQos, uint32(1024), uint16(1), false)
		r.wantClose(connectionError(540, basicQos, "prefetch_size!=0 (1024)"))
	})
}

func TestGlobalPrefetch(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "is shared by the channel", func(t *testing.T, kind table) {
		if isQuorum(kind) {
			differs(t, "RabbitMQ refuses global prefetch on a quorum queue")
		}
		c := connect(t)
		a, b, getter := c.queue(kind), c.queue(kind), c.channel()
		c.fill(a, "a0", "a1")
		c.fill(b, "b0", "b1", "b2", "b3")
		must(t, c.Qos(3, 0, true))
		d := c.consume(a).want("a0", "a1")
		s := c.consume(b)
		s.want("b0")
		getter.take(b, "b1")
		must(t, d.Ack(false)) // room made on one queue is used by the other
		s.want("b2")
		getter.wantBodies(b, "b3")
	})
	run(t, "changes at once", func(t *testing.T) {
		c := connect(t)
		q, getter := c.queue(), c.channel()
		c.fill(q, numbered(8)...)
		must(t, c.Qos(1, 0, true))
		s := c.consume(q)
		s.want("0")
		must(t, c.Qos(3, 0, true))
		d := s.want("1", "2")
		must(t, c.Qos(1, 0, true))
		must(t, d.Ack(false))
		c.roundTrip()
		getter.take(q, "3")
		must(t, c.Qos(0, 0, true))
		s.want("4", "5", "6", "7")
	})
	run(t, "holds together with a consumer's own", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, numbered(5)...)
		must(t, c.Qos(2, 0, false))
		must(t, c.Qos(3, 0, true))
		c.consume(q).want("0", "1")
		c.consume(q).want("2")
		c.channel().wantBodies(q, "3", "4")
	})
	run(t, "holds back a no-ack consumer while it is full", func(t *testing.T) {
		c := connect(t)
		a, b := c.queue(), c.queue()
		c.fill(a, "held")
		c.fill(b, numbered(4)...)
		must(t, c.Qos(1, 0, true))
		d := c.consume(a).want("held")
		s := c.consumeNoAck(b)
		c.channel().take(b, "0")
		must(t, d.Ack(false))
		s.want("1", "2", "3")
	})
	run(t, "spares the connection's other channels", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, numbered(3)...)
		must(t, c.Qos(1, 0, true))
		c.channel().consume(q).want(numbered(3)...)
	})
}
