package conformance

import (
	"strings"
	"testing"
)

func TestChannels(t *testing.T) {
	t.Parallel()
	run(t, "interleave their frames", func(t *testing.T) {
		const channels = 100
		r := dialRaw(t)
		var queues [channels + 1]string
		for ch := uint16(1); ch <= channels; ch++ {
			if ch > 1 {
				r.openChannel(ch)
			}
			r.write(declareFrame(ch, "", fields{}))
			queues[ch] = r.expect(ch, queueDeclareOk).shortstr()
		}
		for _, step := range []func(ch uint16) frame{
			func(ch uint16) frame { return publishFrame(ch, queues[ch]) },
			func(ch uint16) frame { return headerFrame(ch, len("to "+queues[ch]), noProperties) },
			func(uint16) frame { return frame{kind: frameHeartbeat} },
			func(ch uint16) frame { return bodyFrame(ch, "to ") },
			func(ch uint16) frame { return bodyFrame(ch, queues[ch]) },
		} {
			for ch := uint16(1); ch <= channels; ch++ {
				r.write(step(ch))
			}
		}
		for ch := uint16(1); ch <= channels; ch++ {
			r.send(ch, basicGet, reserved, queues[ch], true)
			r.expect(ch, basicGetOk)
			_, body := r.content(ch)
			equal(t, "body", body, "to "+queues[ch])
		}
	})
	run(t, "go up to channel_max", func(t *testing.T) {
		r := dialRaw(t)
		r.openChannel(2047)
		r.roundTrip(2047)
	})
	run(t, "stop at channel_max", func(t *testing.T) {
		differs(t, "RabbitMQ limits how many channels there are, not their numbers")
		r := dialRaw(t)
		r.send(2048, channelOpen, "")
		r.wantClose(connectionError(530, channelOpen, ""))
	})
	run(t, "start afresh on a number used before", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		r.write(publishBytes(1, q, noProperties, "a"))
		for round := range 3 {
			r.send(1, basicGet, reserved, q, false)
			d := r.expect(1, basicGetOk)
			equal(t, "delivery tag", d.uint64(), 1)
			equal(t, "redelivered", d.uint8(), bits(round > 0))
			r.content(1)
			r.write(closeFrame(1))
			r.expect(1, channelCloseOk)
			r.openChannel(1)
			eventually(t, func() error {
				r.write(passiveFrame(1, q))
				d := r.expect(1, queueDeclareOk)
				d.shortstr()
				return wantCount("messages ready", int(d.uint32()), 1)
			})
		}
	})
	run(t, "flow on is answered", func(t *testing.T) {
		r := dialRaw(t)
		r.send(1, channelFlow, true)
		equal(t, "active", r.expect(1, channelFlowOk).uint8(), 1)
	})
	run(t, "flow off is not implemented", func(t *testing.T) {
		c := connect(t)
		c.refused(c.Flow(false), connectionError(540, channelFlow, "active=false"))
	})
	run(t, "access.request gets ticket 1", func(t *testing.T) {
		r := dialRaw(t)
		r.send(1, accessRequest, "/data", bits(false, true, true, true, true))
		equal(t, "ticket", r.expect(1, accessRequestOk).uint16(), 1)
	})
	run(t, "no-wait methods have no reply", func(t *testing.T) {
		r, q, x := dialRaw(t), queueName(t), exchangeName(t)
		r.write(
			methodFrame(1, exchangeDeclare, reserved, x, "direct", bits(false, false, false, false, true), fields{}),
			methodFrame(1, queueDeclare, reserved, q, bits(false, false, false, false, true), fields{}),
			methodFrame(1, queueBind, reserved, q, x, "k", true, fields{}),
			methodFrame(1, exchangeBind, reserved, x, "amq.direct", x, true, fields{}),
			methodFrame(1, exchangeUnbind, reserved, x, "amq.direct", x, true, fields{}),
			methodFrame(1, basicConsume, reserved, q, "tag", bits(false, false, false, true), fields{}),
			methodFrame(1, basicCancel, "tag", true),
			methodFrame(1, queuePurge, reserved, q, true),
			methodFrame(1, basicPublish, reserved, x, "k", bits()), headerFrame(1, 1, noProperties), bodyFrame(1, "a"),
			methodFrame(1, confirmSelect, true),
		)
		_, body := r.get(q)
		equal(t, "body", body, "a")
		r.write(
			methodFrame(1, queueDelete, reserved, q, bits(false, false, true)),
			methodFrame(1, exchangeDelete, reserved, x, bits(false, true)),
		)
		r.roundTrip(1)
		shared.awaitNoQueue(t, q)
		shared.awaitNoExchange(t, x)
	})
}

func TestChannelError(t *testing.T) {
	t.Parallel()
	run(t, "drops everything until close-ok", func(t *testing.T) {
		r, missing, late := dialRaw(t), unique("queue"), unique("queue")
		q := r.tempQueue()
		r.write(passiveFrame(1, missing), publishBytes(1, q, noProperties, "pipelined"), declareFrame(1, late, fields{}))
		r.wantClose(channelError(404, queueDeclare, "no "+theQueue(missing)))
		r.write(publishBytes(1, q, noProperties, "late"), methodFrame(1, channelCloseOk))
		r.openChannel(1)
		r.wantEmpty(q)
		r.write(passiveFrame(1, late))
		r.wantClose(channelError(404, queueDeclare, "no "+theQueue(late)))
	})
	run(t, "keeps the publishes before it", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		r.write(publishBytes(1, q, noProperties, "before"), passiveFrame(1, unique("queue")))
		r.wantClose(channelError(404, queueDeclare, ""))
		r.send(1, channelCloseOk)
		r.openChannel(1)
		_, body := r.get(q)
		equal(t, "body", body, "before")
	})
	run(t, "answers a crossing close", func(t *testing.T) {
		r := dialRaw(t)
		r.write(passiveFrame(1, unique("queue")), closeFrame(1))
		r.wantClose(channelError(404, queueDeclare, ""))
		r.expect(1, channelCloseOk)
		r.send(1, channelCloseOk)
		r.openChannel(2)
		r.roundTrip(2)
	})
	run(t, "spares the other channels and requeues its deliveries", func(t *testing.T) {
		c := connect(t)
		other, q := c.channel(), c.queue()
		c.fill(q, "held")
		c.consume(q).want("held")
		c.refused(c.findQueue(unique("queue")), channelError(404, queueDeclare, ""))
		equal(t, "redelivered", other.take(q, "held").Redelivered, true)
		other.awaitConsumers(q, 0)
	})
	run(t, "closes a channel whose method had no-wait", func(t *testing.T) {
		c, q := connect(t), unique("queue")
		c.refused(c.QueueBind(q, "k", "amq.direct", true, nil), channelError(404, queueBind, "no "+theQueue(q)))
	})
	run(t, "cuts its text to 255 bytes", func(t *testing.T) {
		c, name := connect(t), strings.Repeat("n", 255)
		c.refused(c.findQueue(name), channelError(404, queueDeclare, "no queue '"+name[:225]))
	})
}
