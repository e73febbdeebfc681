package conformance

import (
	"errors"
	"testing"
)

func (c *client) basicRecover(requeue bool) error {
	return c.Recover(requeue) //nolint:staticcheck // deprecated, but clients still send it
}

func TestSettling(t *testing.T) {
	t.Parallel()
	// The channel holds "0" to "3" under tags 1 to 4, and "4" is still ready.
	for _, tc := range []struct {
		name   string
		settle func(c *client) error
		ready  []string // at once
		held   []string // requeued when the channel closes
	}{
		{"ack", func(c *client) error { return c.Ack(2, false) }, []string{"4"}, []string{"0", "2", "3"}},
		{"ack multiple", func(c *client) error { return c.Ack(3, true) }, []string{"4"}, []string{"3"}},
		{"ack multiple over a gap", func(c *client) error { return errors.Join(c.Ack(2, false), c.Ack(3, true)) }, []string{"4"}, []string{"3"}},
		{"ack everything, twice", func(c *client) error { return errors.Join(c.Ack(0, true), c.Ack(0, true)) }, []string{"4"}, nil},
		{"reject", func(c *client) error { return c.Reject(2, false) }, []string{"4"}, []string{"0", "2", "3"}},
		{"reject and requeue", func(c *client) error { return c.Reject(2, true) }, []string{"1", "4"}, []string{"0", "2", "3"}},
		{"nack multiple", func(c *client) error { return c.Nack(2, true, false) }, []string{"4"}, []string{"2", "3"}},
		{"nack multiple and requeue", func(c *client) error { return c.Nack(3, true, true) }, []string{"0", "1", "2", "4"}, []string{"3"}},
		{"nack everything and requeue", func(c *client) error { return c.Nack(0, true, true) }, numbered(5), nil},
		{"requeue out of order", func(c *client) error {
			return errors.Join(c.Reject(4, true), c.Nack(1, false, true), c.Reject(3, true))
		}, []string{"0", "2", "3", "4"}, []string{"1"}},
		{"recover", func(c *client) error { return c.basicRecover(true) }, numbered(5), nil},
	} {
		run(t, tc.name, func(t *testing.T) {
			c := connect(t)
			q := c.queue()
			c.fill(q, numbered(5)...)
			for _, body := range numbered(4) {
				c.take(q, body)
			}
			must(t, tc.settle(c))
			c.wantBodies(q, tc.ready...)
			must(t, c.Close())
			c.channel().wantBodies(q, tc.held...)
		})
	}
	run(t, "multiple spans queues and consumers", func(t *testing.T) {
		c := connect(t)
		a, b := c.queue(), c.queue(quorum)
		c.fill(a, "a")
		c.fill(b, "b")
		c.take(a, "a")
		s := c.consume(b)
		last := s.want("b")
		must(t, last.Nack(true, true))
		c.wantBodies(a, "a")
		equal(t, "redelivered", s.want("b").Redelivered, true)
	})
}

func TestUnknownDeliveryTag(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		name   string
		settle func(c *client) error
		method method
		tag    string
	}{
		{"ack of a future tag", func(c *client) error { return c.Ack(9, false) }, basicAck, "9"},
		{"ack multiple of a future tag", func(c *client) error { return c.Ack(9, true) }, basicAck, "9"},
		{"nack of a future tag", func(c *client) error { return c.Nack(9, false, true) }, basicNack, "9"},
		{"reject of a future tag", func(c *client) error { return c.Reject(9, true) }, basicReject, "9"},
		{"tag 0 without multiple", func(c *client) error { return c.Ack(0, false) }, basicAck, "0"},
		{"a no-ack delivery", func(c *client) error { return c.Ack(2, false) }, basicAck, "2"},
		{"a second ack", func(c *client) error { return errors.Join(c.Ack(1, false), c.Ack(1, false)) }, basicAck, "1"},
		{"ack after requeue", func(c *client) error { return errors.Join(c.Reject(1, true), c.Ack(1, false)) }, basicAck, "1"},
		{"ack after recover", func(c *client) error { return errors.Join(c.basicRecover(true), c.Ack(1, false)) }, basicAck, "1"},
	} {
		run(t, tc.name, func(t *testing.T) {
			c := connect(t)
			q := c.queue()
			c.fill(q, "tag 1", "tag 2")
			c.get(q)
			c.drain(q)
			c.refused(tc.settle(c), channelError(406, tc.method, "unknown delivery tag "+tc.tag))
		})
	}
	run(t, "another channel's tag", func(t *testing.T) {
		c := connect(t)
		q, other := c.queue(), c.channel()
		c.fill(q, "m")
		other.refused(other.Ack(c.get(q).DeliveryTag, false), channelError(406, basicAck, "unknown delivery tag 1"))
	})
}

func TestRedelivery(t *testing.T) {
	t.Parallel()
	for name, release := range map[string]func(c *client) error{
		"nack":             func(c *client) error { return c.Nack(0, true, true) },
		"recover":          func(c *client) error { return c.basicRecover(true) },
		"channel close":    func(c *client) error { return c.Close() },
		"connection close": func(c *client) error { return c.conn.Close() },
		"cut socket":       func(c *client) error { return c.tap.Close() },
	} {
		onBothTypes(t, "after "+name, func(t *testing.T, kind table) {
			c, holder := connect(t), connect(t)
			q := c.queue(kind)
			c.fill(q, "a", "b", "fresh")
			must(t, holder.Qos(2, 0, false))
			s := holder.consume(q)
			s.want("a", "b")
			must(t, holder.Cancel(s.tag, false))
			must(t, release(holder))
			c.awaitReady(q, 3)
			for _, body := range []string{"a", "b", "fresh"} {
				equal(t, "redelivered of "+body, c.take(q, body).Redelivered, body != "fresh")
			}
		})
	}
	run(t, "to the same consumer has a new tag", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "m")
		s := c.consume(q)
		must(t, s.want("m").Reject(true))
		s.want("m")
		must(t, c.basicRecover(true))
		d := s.want("m")
		equal(t, "tag and redelivered", []any{d.DeliveryTag, d.Redelivered}, []any{uint64(3), true})
	})
	run(t, "marks only the queue that delivered", func(t *testing.T) {
		c := connect(t)
		x := c.exchange("fanout")
		a, b := c.boundQueue(x, ""), c.boundQueue(x, "")
		c.publish(x, "", text("m"))
		must(t, c.get(a).Reject(true))
		equal(t, "redelivered", []bool{c.get(a).Redelivered, c.get(b).Redelivered}, []bool{true, false})
	})
	run(t, "recover-async has no reply", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		r.write(publishBytes(1, q, noProperties, "m"), methodFrame(1, basicGet, reserved, q, false))
		r.expect(1, basicGetOk)
		r.content(1)
		r.send(1, basicRecoverAsync, true)
		_, body := r.get(q)
		equal(t, "body", body, "m")
	})
	run(t, "recover without requeue is not implemented", func(t *testing.T) {
		c := connect(t)
		c.refused(c.basicRecover(false), connectionError(540, basicRecover, "requeue=false"))
	})
}
