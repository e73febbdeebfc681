package conformance

import (
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestConsume(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "delivers old and new messages in order", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.fill(q, "0", "1")
		s := c.consume(q)
		c.fill(q, "2", "3")
		for i, body := range numbered(4) {
			d := s.want(body)
			equal(t, "delivery", []any{d.ConsumerTag, d.DeliveryTag, d.Redelivered, d.Exchange, d.RoutingKey},
				[]any{s.tag, uint64(i + 1), false, "", q})
		}
	})
	run(t, "shares the channel's delivery tags with get", func(t *testing.T) {
		c := connect(t)
		a, b := c.queue(), c.queue()
		c.fill(a, "1", "3")
		c.fill(b, "2")
		tags := []uint64{c.get(a).DeliveryTag, c.consumeNoAck(b).next().DeliveryTag, c.consume(a).next().DeliveryTag}
		equal(t, "delivery tags", tags, []uint64{1, 2, 3})
	})
	run(t, "no-ack deliveries never come back", func(t *testing.T) {
		c := connect(t)
		q, other := c.queue(), c.channel()
		c.fill(q, "a", "b")
		other.consumeNoAck(q).want("a", "b")
		must(t, other.Close())
		c.awaitConsumers(q, 0)
		c.wantBodies(q)
	})
	run(t, "no-local is ignored", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		deliveries, err := c.Consume(q, "", true, false, true, false, nil)
		must(t, err)
		must(t, c.send("", q, text("own")))
		equal(t, "body", string(receive(t, deliveries, "a delivery").Body), "own")
	})
	run(t, "an empty tag is replaced", func(t *testing.T) {
		r := dialRaw(t)
		q, tags := r.tempQueue(), []string{}
		for range 2 {
			r.write(consumeFrame(1, q, "", true))
			tag := r.expect(1, basicConsumeOk).shortstr()
			if !strings.HasPrefix(tag, "amq.ctag-") || slices.Contains(tags, tag) {
				t.Fatalf("tag %q after %q, want a new one that begins amq.ctag-", tag, tags)
			}
			tags = append(tags, tag)
		}
		r.write(publishBytes(1, q, noProperties, "m"))
		equal(t, "consumer tag", r.expect(1, basicDeliver).shortstr(), tags[0])
	})
	run(t, "a tag is unique on its channel only", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		r.openChannel(2)
		for _, channel := range []uint16{1, 2} {
			r.write(consumeFrame(channel, q, "tag", true))
			r.expect(channel, basicConsumeOk)
		}
		r.send(1, basicCancel, "tag", false)
		r.expect(1, basicCancelOk)
		r.write(consumeFrame(1, q, "tag", true))
		r.expect(1, basicConsumeOk)
		r.write(consumeFrame(1, q, "tag", true))
		r.wantClose(connectionError(530, basicConsume, "attempt to reuse consumer tag 'tag'"))
	})
	onBothTypes(t, "equal consumers take strict turns", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		consumers := []consumer{c.consume(q), c.channel().consume(q), connect(t).consume(q)}
		c.awaitConsumers(q, 3)
		bodies := numbered(30)
		c.fill(q, bodies...)
		for _, s := range consumers {
			first := slices.Index(bodies, string(s.next().Body))
			for i := first + 3; i < first+30; i += 3 {
				s.want(bodies[i%30])
			}
		}
	})
	run(t, "a consumer that does not read holds up no other", func(t *testing.T) {
		c, r := connect(t), dialRaw(t)
		x := c.exchange("fanout")
		stuck, flowing := c.boundQueue(x, ""), c.boundQueue(x, "")
		r.write(consumeFrame(1, stuck, "tag", true))
		r.expect(1, basicConsumeOk)
		s, body := c.consumeNoAck(flowing), noise(200_000)
		for range 60 { // more than a socket buffers
			c.publish(x, "", message{Body: body})
			s.want(string(body))
		}
		for range 60 {
			r.expect(1, basicDeliver)
			_, got := r.content(1)
			equal(t, "body", got, string(body))
		}
	})
}

func TestGet(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "counts what is left", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		c.fill(q, "a", "b", "c")
		equal(t, "message count", c.take(q, "a").MessageCount, 2)
		equal(t, "message count", c.take(q, "b").MessageCount, 1)
		equal(t, "the rest", c.drain(q), []string{"c"})
		must(t, c.Close())
		c.channel().wantBodies(q, "a", "b") // c was taken with no-ack
	})
	run(t, "sees the publish just before it", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		r.wantEmpty(q)
		r.write(publishBytes(1, q, noProperties, "m"), methodFrame(1, basicGet, reserved, q, true))
		r.expect(1, basicGetOk)
	})
}

func TestCancel(t *testing.T) {
	t.Parallel()
	run(t, "stops deliveries and requeues nothing", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.fill(q, "acked", "held")
		s := c.consume(q)
		acked := s.want("acked")
		s.want("held")
		must(t, c.Cancel(s.tag, false))
		c.fill(q, "after")
		c.wantBodies(q, "after")
		must(t, acked.Ack(false))
		must(t, c.Close())
		c.channel().wantBodies(q, "held")
	})
	run(t, "of an unknown tag succeeds", func(t *testing.T) {
		r := dialRaw(t)
		r.send(1, basicCancel, "unknown", false)
		equal(t, "consumer tag", r.expect(1, basicCancelOk).shortstr(), "unknown")
	})
	onBothTypes(t, "is sent when the queue is deleted", func(t *testing.T, kind table) {
		c, r := connect(t), dialRaw(t)
		q := c.queue(kind)
		r.write(consumeFrame(1, q, "tag", false))
		r.expect(1, basicConsumeOk)
		must(t, second(c.QueueDelete(q, false, false, false)))
		d := r.expect(1, basicCancel)
		equal(t, "consumer tag", d.shortstr(), "tag")
		equal(t, "no-wait", d.uint8(), 1)
		r.write(consumeFrame(1, r.tempQueue(), "tag", false)) // the tag is free again
		r.expect(1, basicConsumeOk)
	})
	run(t, "reaches the library", func(t *testing.T) {
		c := connect(t)
		q, cancels := c.queue(), c.NotifyCancel(make(chan string, 1))
		s := c.consume(q)
		must(t, second(c.QueueDelete(q, false, false, false)))
		equal(t, "consumer tag", receive(t, cancels, "basic.cancel"), s.tag)
		c.roundTrip()
	})
	run(t, "is not sent without consumer_cancel_notify", func(t *testing.T) {
		c, r := connect(t), shared.socket(t).handshake(fields{}, usualTuning)
		q := c.queue()
		r.write(consumeFrame(1, q, "tag", false))
		r.expect(1, basicConsumeOk)
		witness := c.channel()
		cancels := witness.NotifyCancel(make(chan string, 1))
		witness.consume(q)
		must(t, second(c.QueueDelete(q, false, false, false)))
		receive(t, cancels, "the other consumer's basic.cancel")
		r.roundTrip(1)
	})
}

func TestExclusiveConsumer(t *testing.T) {
	t.Parallel()
	consume := func(c *client, q string, exclusive bool) error {
		return second(c.Consume(q, "tag", false, exclusive, false, false, nil))
	}
	for name, exclusive := range map[string][2]bool{
		"keeps others out": {true, false}, "cannot join others": {false, true}, "keeps another out": {true, true},
	} {
		run(t, name, func(t *testing.T) {
			first, next := connect(t), connect(t)
			q := first.queue()
			must(t, consume(first, q, exclusive[0]))
			want := channelError(403, basicConsume, theQueue(q)+" in exclusive use")
			next.refused(consume(next, q, exclusive[1]), want)
			must(t, first.Cancel("tag", false))
			must(t, consume(next.channel(), q, exclusive[1]))
		})
	}
}

func TestConsumerPriority(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "lower ones get what higher ones have no room for", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		must(t, c.Qos(2, 0, false))
		low, usual, high := c.consume(q, table{"x-priority": int8(-1)}), c.consume(q), c.consume(q, table{"x-priority": int64(10)})
		c.fill(q, numbered(5)...)
		d := high.want("0", "1")
		usual.want("2", "3")
		low.want("4")
		must(t, d.Ack(false))
		c.wantBodies(q) // a round trip to the queue, behind the ack
		c.fill(q, "5")
		high.want("5")
	})
	run(t, "must be an integer", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.refused(second(c.Consume(q, "", false, false, false, false, table{"x-priority": "high"})),
			channelError(406, basicConsume, "invalid arg 'x-priority' for "+theQueue(q)))
	})
}

func TestSingleActiveConsumer(t *testing.T) {
	t.Parallel()
	single := table{"x-single-active-consumer": true}
	onBothTypes(t, "hands over in order of arrival", func(t *testing.T, kind table) {
		c := connect(t)
		q, a, b := c.queue(kind, single), c.channel(), c.channel()
		first, next, last := a.consume(q), b.consume(q), c.consume(q)
		c.fill(q, "0", "1", "2")
		must(t, first.want("0", "1", "2").Ack(true))
		must(t, a.Cancel(first.tag, false))
		c.fill(q, "3", "4")
		next.want("3", "4")
		must(t, b.Close())
		equal(t, "redelivered", last.want("3", "4").Redelivered, true)
	})
	onBothTypes(t, "does not spill over when the active one is full", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind, single)
		must(t, c.Qos(1, 0, false))
		active := c.consume(q)
		c.consume(q)
		c.fill(q, "0", "1", "2")
		for _, body := range numbered(3) {
			must(t, active.want(body).Ack(false))
		}
	})
	run(t, "counts the waiting consumers too", func(t *testing.T) {
		c := connect(t)
		q := c.queue(single)
		c.consume(q)
		c.consume(q)
		c.awaitConsumers(q, 2)
	})
	run(t, "refuses an exclusive consumer", func(t *testing.T) {
		c := connect(t)
		q := c.queue(single)
		c.refused(second(c.Consume(q, "", false, true, false, false, nil)), channelError(403, basicConsume, theQueue(q)+" in exclusive use"))
	})
	run(t, "a quorum queue hands over to a higher priority once all is settled", func(t *testing.T) {
		c := connect(t)
		q := c.queue(quorum, single)
		low := c.consume(q)
		c.fill(q, "0")
		held := low.want("0")
		high := c.consume(q, table{"x-priority": 5})
		c.fill(q, "1")
		must(t, held.Ack(false))
		high.want("1")
	})
}

func TestDirectReplyTo(t *testing.T) {
	t.Parallel()
	const replyTo = "amq.rabbitmq.reply-to"
	// ask sends a request and returns the address that the responder sees.
	ask := func(requester, responder *client) string {
		q := responder.queue()
		must(requester.t, requester.send("", q, message{ReplyTo: replyTo, CorrelationId: "7"}))
		d := responder.get(q)
		if !strings.HasPrefix(d.ReplyTo, replyTo+".") || d.CorrelationId != "7" {
			requester.t.Fatalf("the request has reply-to %q and correlation id %q", d.ReplyTo, d.CorrelationId)
		}
		return d.ReplyTo
	}
	run(t, "brings each reply to its requester", func(t *testing.T) {
		a, responder := connect(t), connect(t)
		b := a.channel()
		forA, forB := a.consumeNoAck(replyTo), b.consumeNoAck(replyTo)
		toA, toB := ask(a, responder), ask(b, responder)
		responder.publish("", toB, text("b"))
		responder.publish("", toA, text("a1"), text("a2"))
		forB.want("b")
		d := forA.want("a1", "a2")
		equal(t, "delivery", []string{d.ConsumerTag, d.Exchange, d.RoutingKey}, []string{forA.tag, "", toA})
	})
	run(t, "confirms a mandatory reply and does not return it", func(t *testing.T) {
		c, responder := connect(t), connect(t)
		s := c.consumeNoAck(replyTo)
		equal(t, "returned", responder.returned("", ask(c, responder), text("reply")), false)
		s.want("reply")
	})
	run(t, "leaves other addresses alone", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.consumeNoAck(replyTo)
		must(t, c.send("", q, message{ReplyTo: "elsewhere"}))
		equal(t, "reply-to", c.get(q).ReplyTo, "elsewhere")
	})
	run(t, "the bare name can be declared", func(t *testing.T) {
		c := connect(t)
		equal(t, "passive declare-ok", c.inspect(replyTo), amqp.Queue{Name: replyTo, Messages: 0, Consumers: 1})
		must(t, second(c.QueueDeclare(replyTo, false, false, false, false, nil)))
	})
	for name, leave := range map[string]func(*client, consumer) error{
		"cancel": func(c *client, s consumer) error { return c.Cancel(s.tag, false) },
		"close":  func(c *client, _ consumer) error { return c.Close() },
	} {
		run(t, "the address lasts until "+name, func(t *testing.T) {
			c, responder := connect(t), connect(t)
			s := c.consumeNoAck(replyTo)
			address := ask(c, responder)
			equal(t, "declare-ok", responder.inspect(address), amqp.Queue{Name: address, Messages: 0, Consumers: 1})
			must(t, leave(c, s))
			shared.awaitNoQueue(t, address)
			responder.publish("", address, text("too late, but confirmed"))
		})
	}
	run(t, "can be consumed again after a cancel", func(t *testing.T) {
		c, responder := connect(t), connect(t)
		must(t, c.Cancel(c.consumeNoAck(replyTo).tag, false))
		s := c.consumeNoAck(replyTo)
		responder.publish("", ask(c, responder), text("reply"))
		s.want("reply")
	})
	run(t, "refuses manual acks", func(t *testing.T) {
		c := connect(t)
		c.refused(second(c.Consume(replyTo, "", false, false, false, false, nil)), channelError(406, basicConsume, "reply consumer cannot acknowledge"))
	})
	run(t, "refuses a second consumer", func(t *testing.T) {
		c := connect(t)
		c.consumeNoAck(replyTo)
		c.refused(second(c.Consume(replyTo, "", true, false, false, false, nil)), channelError(406, basicConsume, "reply consumer already set"))
	})
	run(t, "refuses a request from a channel with no consumer", func(t *testing.T) {
		c := connect(t)
		c.channel().consumeNoAck(replyTo)
		c.refused(c.send("", c.queue(), message{ReplyTo: replyTo}), channelError(406, basicPublish, "fast reply consumer does not exist"))
	})
}
