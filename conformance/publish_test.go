package conformance

import (
	"fmt"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// returned publishes a mandatory message and says whether it came back. The
// broker must confirm it either way, and a return comes before the confirm.
func (c *client) returned(exchange, key string, m message) bool {
	c.t.Helper()
	ch := c.channel()
	returns := ch.NotifyReturn(make(chan amqp.Return, 1))
	must(c.t, ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm(exchange, key, true, false, m)
	must(c.t, err)
	equal(c.t, "acked", confirm.Wait(), true)
	return len(returns) > 0
}

func TestMandatory(t *testing.T) {
	t.Parallel()
	run(t, "returns the whole message", func(t *testing.T) {
		c := connect(t)
		x, sent, returns := c.exchange("direct"), everyProperty(), c.NotifyReturn(make(chan amqp.Return, 2))
		sent.Body = noise(300_000)
		must(t, c.Publish(x, "not mandatory", false, false, sent))
		must(t, c.Publish(x, "k", true, false, sent))
		equal(t, "return", receive(t, returns, "a return"), amqp.Return{
			ReplyCode: 312, ReplyText: "NO_ROUTE", Exchange: x, RoutingKey: "k",
			ContentType: sent.ContentType, ContentEncoding: sent.ContentEncoding, Headers: sent.Headers,
			DeliveryMode: sent.DeliveryMode, Priority: sent.Priority, CorrelationId: sent.CorrelationId,
			ReplyTo: sent.ReplyTo, Expiration: sent.Expiration, MessageId: sent.MessageId, Timestamp: sent.Timestamp,
			Type: sent.Type, UserId: sent.UserId, AppId: sent.AppId, Body: sent.Body,
		})
	})
	run(t, "does not return what reached a queue", func(t *testing.T) {
		c := connect(t)
		equal(t, "returned", c.returned("", c.queue(), text("m")), false)
		equal(t, "returned from a queue that drops it", c.returned("", c.queue(table{"x-max-length": 0}), text("m")), false)
		equal(t, "returned with no such queue", c.returned("", unique("queue"), text("m")), true)
	})
	run(t, "returns before it confirms", func(t *testing.T) {
		r := dialRaw(t)
		r.send(1, confirmSelect, false)
		r.expect(1, confirmSelectOk)
		r.write(methodFrame(1, basicPublish, reserved, "", unique("queue"), bits(true)), headerFrame(1, 0, noProperties))
		equal(t, "reply code", r.expect(1, basicReturn).uint16(), 312)
		r.content(1)
		equal(t, "confirmed tag", r.expect(1, basicAck).uint64(), 1)
	})
}

func TestPublishRefusals(t *testing.T) {
	t.Parallel()
	run(t, "immediate", func(t *testing.T) {
		c := connect(t)
		c.refused(c.Publish("", c.queue(), false, true, text("m")), connectionError(540, basicPublish, "immediate=true"))
	})
	run(t, "another's user-id", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		c.refused(c.send("", q, message{UserId: "someone-else"}), channelError(406, basicPublish,
			fmt.Sprintf("user_id property set to 'someone-else' but authenticated user was '%s'", shared.uri.Username)))
		c.channel().wantBodies(q)
	})
	for _, expiration := range []string{"soon", "-1", "1.5", "10 ", "315360000001", "99999999999999999999"} {
		run(t, "expiration "+expiration, func(t *testing.T) {
			c := connect(t)
			c.refused(c.send("", c.queue(), withExpiration("m", expiration)),
				channelError(406, basicPublish, "invalid expiration '"+expiration+"'"))
		})
	}
}

func TestConfirms(t *testing.T) {
	t.Parallel()
	run(t, "count from the select and cover each publish once", func(t *testing.T) {
		c, r := connect(t), dialRaw(t)
		// These finish at different speeds, and the third refuses everything.
		full := c.queue(table{"x-max-length": 1, "x-overflow": "reject-publish"})
		c.fill(full, "m")
		keys := []string{c.queue(), unique("queue"), full, r.tempQueue(), c.queue(quorum)}
		persistent := encode(uint16(0x1000), uint8(2))
		r.write(publishBytes(1, keys[0], persistent, "before the select"))
		r.send(1, confirmSelect, false)
		r.expect(1, confirmSelectOk)

		const n = 500
		var burst []byte
		for i := range n {
			burst = append(burst, publishBytes(1, keys[i%len(keys)], persistent, "m")...)
		}
		r.write(burst)
		answers := map[uint64]method{}
		for len(answers) < n {
			f := r.read()
			d := f.args()
			tag, multiple := d.uint64(), d.uint8()&1 != 0
			if _, again := answers[tag]; again || tag < 1 || tag > n {
				t.Fatalf("got %v for tag %d, which is not outstanding", f.method(), tag)
			}
			answers[tag] = f.method()
			for earlier := uint64(1); multiple && earlier < tag; earlier++ {
				if _, ok := answers[earlier]; !ok {
					answers[earlier] = f.method()
				}
			}
		}
		for tag, got := range answers {
			want := basicAck
			if keys[int(tag-1)%len(keys)] == full {
				want = basicNack
			}
			equal(t, fmt.Sprint("answer to ", tag), got, want)
		}
		r.roundTrip(1)
	})
	run(t, "go on counting after a second select", func(t *testing.T) {
		r := dialRaw(t)
		for tag := uint64(1); tag <= 2; tag++ {
			r.send(1, confirmSelect, false)
			r.expect(1, confirmSelectOk)
			r.write(publishBytes(1, unique("queue"), noProperties, "m"))
			equal(t, "confirmed tag", r.expect(1, basicAck).uint64(), tag)
		}
	})
	run(t, "mean that every queue has the message", func(t *testing.T) {
		c, other := connect(t), connect(t)
		x := c.exchange("fanout")
		queues := []string{c.queue(), c.queue(), c.queue(quorum)}
		for _, q := range queues {
			c.bind(q, x, "")
		}
		c.publish(x, "", text("m"))
		for _, q := range queues {
			equal(t, "messages", other.drain(q), []string{"m"})
		}
	})
	onBothTypes(t, "keep the order of persistent and transient messages", func(t *testing.T, kind table) {
		c := connect(t)
		q, bodies := c.queue(kind), numbered(2000)
		var messages []message
		for i, body := range bodies {
			messages = append(messages, message{DeliveryMode: uint8(i % 3), Body: []byte(body)})
		}
		c.publish("", q, messages...)
		c.consume(q).want(bodies...)
	})
}
