package conformance

import (
	"maps"
	"math"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

func TestBadFrames(t *testing.T) {
	t.Parallel()
	publish, header := publishFrame(1, "nowhere"), headerFrame(1, 4, noProperties)
	badEnd := encode(methodFrame(1, channelFlow, true))
	badEnd[len(badEnd)-1] = 0
	const reset = "RabbitMQ resets the socket with no close frame"
	for _, tc := range []struct {
		name    string
		send    []byte
		want    closure
		differs string
	}{
		{name: "bad frame end", send: badEnd, want: connectionError(501, noMethod, "")},
		{name: "unknown frame type", send: encode(frame{9, 1, []byte("what")}), want: connectionError(501, noMethod, "")},
		{name: "truncated arguments", send: encode(methodFrame(1, queueDeclare, reserved, uint8(20), []byte("short"))), want: connectionError(501, queueDeclare, "")},
		{name: "queue name that is not UTF-8", send: encode(declareFrame(1, "\xff\xfe", fields{})), want: connectionError(501, anyMethod, "")},
		{name: "frame too large", send: encode(publish, headerFrame(1, 9000, noProperties), bodyFrame(1, strings.Repeat("x", 8193))), want: connectionError(501, noMethod, "")},

		{name: "unknown class", send: encode(methodFrame(1, method{77, 10})), want: connectionError(540, anyMethod, ""), differs: reset},
		{name: "unknown method", send: encode(methodFrame(1, method{60, 77})), want: connectionError(540, anyMethod, ""), differs: reset},
		{name: "unknown field type", send: encode(declareFrame(1, "", fields{"a": field('?', uint8(0))})), want: connectionError(501, anyMethod, ""), differs: reset},
		{name: "field type U", send: encode(declareFrame(1, "", fields{"a": field('U', int16(1))})), want: connectionError(501, anyMethod, ""), differs: reset},
		{name: "unknown field type in headers", send: publishBytes(1, "nowhere", encode(uint16(0x2000), fields{"a": field('?', uint8(0))}), ""), want: connectionError(501, anyMethod, ""), differs: "RabbitMQ fails with 541"},
		{name: "truncated properties", send: publishBytes(1, "nowhere", encode(uint16(0x8000), uint8(9), []byte("text")), ""), want: connectionError(501, anyMethod, ""), differs: "RabbitMQ fails with 541"},

		{name: "header with no publish", send: encode(header), want: connectionError(505, noMethod, "expected method frame")},
		{name: "body with no publish", send: encode(bodyFrame(1, "body")), want: connectionError(505, noMethod, "expected method frame")},
		{name: "body before header", send: encode(publish, bodyFrame(1, "body")), want: connectionError(505, basicPublish, "expected content header")},
		{name: "method before header", send: encode(publish, publish), want: connectionError(505, basicPublish, "expected content header")},
		{name: "method in the body", send: encode(publish, header, bodyFrame(1, "bo"), publish), want: connectionError(505, basicPublish, "expected content body")},
		{name: "second header", send: encode(publish, header, header), want: connectionError(505, basicPublish, "expected content body")},
		{name: "header on channel 0", send: encode(headerFrame(0, 0, noProperties)), want: connectionError(505, noMethod, "")},
		{name: "body on channel 0", send: encode(bodyFrame(0, "body")), want: connectionError(505, noMethod, "")},
		{name: "heartbeat on channel 1", send: encode(frame{kind: frameHeartbeat, channel: 1}), want: connectionError(505, noMethod, "")},

		{name: "channel method on channel 0", send: encode(methodFrame(0, channelOpen, "")), want: connectionError(504, channelOpen, "")},
		{name: "queue method on channel 0", send: encode(declareFrame(0, "", fields{})), want: connectionError(504, queueDeclare, "")},
		{name: "method on a channel not opened", send: encode(declareFrame(2, "", fields{})), want: connectionError(504, queueDeclare, "expected 'channel.open'")},
		{name: "second channel.open", send: encode(methodFrame(1, channelOpen, "")), want: connectionError(504, channelOpen, "second 'channel.open' seen")},

		{name: "connection method on channel 1", send: encode(methodFrame(1, connectionOpen, "/", "", false)), want: connectionError(503, connectionOpen, "")},
		{name: "method that only servers send", send: encode(methodFrame(1, basicQosOk)), want: connectionError(503, basicQosOk, "")},
	} {
		run(t, tc.name, func(t *testing.T) {
			if tc.differs != "" {
				differs(t, tc.differs)
			}
			bystander := dialRaw(t)
			r := shared.socket(t).handshake(usualCapabilities, tuning{channelMax: 2047, frameMax: 8192})
			r.write(tc.send)
			r.wantClose(tc.want)
			bystander.roundTrip(1)
		})
	}
}

func TestFrameBoundaries(t *testing.T) {
	t.Parallel()
	run(t, "a frame of exactly frame_max", func(t *testing.T) {
		r := dialRaw(t)
		q, body := r.tempQueue(), string(noise(int(usualTuning.frameMax)-frameOverhead))
		r.write(publishFrame(1, q), headerFrame(1, len(body), noProperties), bodyFrame(1, body))
		_, got := r.get(q)
		equal(t, "body", got, body)
	})
	run(t, "a body longer than its header says", func(t *testing.T) {
		c, r := connect(t), dialRaw(t)
		q := c.queue()
		r.write(publishFrame(1, q), headerFrame(1, 2, noProperties), bodyFrame(1, "long"), methodFrame(1, channelFlow, true))
		// RabbitMQ notices only when the next method comes, so either code will do.
		f := r.read()
		if got, _ := f.closure(); got.scope != "connection" || (got.code != 501 && got.code != 505) {
			t.Fatalf("got %v, want connection.close 501 or 505", f)
		}
		c.wantBodies(q)
	})
	run(t, "a byte at a time", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		for _, b := range publishBytes(1, q, noProperties, "in pieces") {
			r.write(b)
		}
		_, got := r.get(q)
		equal(t, "body", got, "in pieces")
	})
	run(t, "an empty body has no body frame", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		r.write(publishFrame(1, q), headerFrame(1, 0, noProperties))
		_, got := r.get(q)
		equal(t, "body", got, "")
		r.roundTrip(1)
	})
	run(t, "bodies are split to the consumer's frame_max", func(t *testing.T) {
		c := connect(t)
		q := c.queue()
		r := shared.socket(t).handshake(usualCapabilities, tuning{channelMax: 2047, frameMax: 8192})
		for _, size := range []int{8183, 8184, 8185, 2 * 8184, 500_000} {
			body := string(noise(size))
			c.fill(q, body)
			_, got := r.get(q)
			equal(t, "body", got, body)
		}
	})
}

func TestOutputOrder(t *testing.T) {
	t.Parallel()
	// backlog has a consumer start on many deliveries of several frames each.
	backlog := func(t *testing.T) (r *raw, queue string) {
		c := connect(t)
		queue = c.queue()
		for range 100 {
			c.startPublish("", queue, message{Body: noise(20_000)})
		}
		c.fill(queue, "last")
		r = shared.socket(t).handshake(usualCapabilities, tuning{channelMax: 2047, frameMax: 8192})
		r.write(consumeFrame(1, queue, "tag", false))
		equal(t, "consumer tag", r.expect(1, basicConsumeOk).shortstr(), "tag")
		return r, queue
	}
	// skipDeliveries reads whole deliveries until the given method comes.
	skipDeliveries := func(r *raw, until method) {
		for f := r.read(); f.method() != until; f = r.read() {
			equal(r.t, "method", f.method(), basicDeliver)
			r.content(1)
		}
	}
	run(t, "no reply comes inside a delivery", func(t *testing.T) {
		r, _ := backlog(t)
		for range 50 {
			r.send(1, channelFlow, true)
			skipDeliveries(r, channelFlowOk)
		}
	})
	run(t, "no delivery follows cancel-ok", func(t *testing.T) {
		r, q := backlog(t)
		r.send(1, basicCancel, "tag", false)
		skipDeliveries(r, basicCancelOk)
		connect(t).fill(q, "after")
		r.roundTrip(1)
	})
	run(t, "no delivery follows close-ok", func(t *testing.T) {
		r, q := backlog(t)
		r.write(closeFrame(1))
		skipDeliveries(r, channelCloseOk)
		connect(t).awaitReady(q, 101)
		r.openChannel(2)
	})
}

func TestFieldTypes(t *testing.T) {
	t.Parallel()
	all := fields{
		"t": field('t', true), "t false": field('t', false),
		"b": field('b', int8(-5)), "B": field('B', uint8(250)),
		"s": field('s', int16(-300)), "u": field('u', uint16(65000)),
		"I": field('I', int32(-70000)), "i": field('i', uint32(4_000_000_000)),
		"l": field('l', int64(math.MinInt64)),
		"f": field('f', float32(1.5)), "d": field('d', -2.25),
		"D": field('D', uint8(2), uint32(12345)),
		"S": field('S', longstr("text")), "S empty": field('S', longstr("")), "S not UTF-8": field('S', longstr("\xff\x00\xfe")),
		"x": field('x', longstr("\x00\x01\xce")),
		"T": field('T', uint64(1_700_000_000)),
		"V": field('V'),
		"F": field('F', fields{"inner": field('F', fields{"n": field('b', int8(1))})}), "F empty": field('F', fields{}),
		"A": field('A', longstr(field('I', int32(1))+field('S', longstr("two"))+field('V')+field('A', longstr("")))),
	}
	const headersFlag = uint16(0x2000)
	headersOf := func(t *testing.T, properties []byte) fields {
		d := &decoder{properties}
		equal(t, "property flags", d.uint16(), headersFlag)
		return d.fields()
	}
	onBothTypes(t, "come back with the same tag and value", func(t *testing.T, kind table) {
		c, r := connect(t), dialRaw(t)
		q := c.queue(kind)
		r.write(publishBytes(1, q, encode(headersFlag, all), "body"))
		c.awaitReady(q, 1)
		properties, _ := r.get(q)
		equal(t, "headers", headersOf(t, properties), all)
	})
	run(t, "survive when the broker rewrites the headers", func(t *testing.T) {
		r := dialRaw(t)
		q, sent := r.tempQueue(), maps.Clone(all)
		sent["BCC"] = field('A', longstr(field('S', longstr("nowhere"))))
		r.write(publishBytes(1, q, encode(headersFlag, sent), "body"))
		properties, _ := r.get(q)
		equal(t, "headers", headersOf(t, properties), all)
	})
	run(t, "survive dead-lettering", func(t *testing.T) {
		c, r := connect(t), dialRaw(t)
		q, dead := c.deadLettering(table{"x-message-ttl": 0})
		r.write(publishBytes(1, q, encode(headersFlag, all), "body"))
		c.awaitReady(dead, 1)
		properties, _ := r.get(dead)
		got := headersOf(t, properties)
		maps.DeleteFunc(got, func(name, _ string) bool { return strings.HasPrefix(name, "x-") })
		equal(t, "headers", got, all)
	})
	run(t, "are accepted in arguments", func(t *testing.T) {
		r, q := dialRaw(t), unique("queue")
		r.write(declareFrame(1, q, all))
		equal(t, "queue", r.expect(1, queueDeclareOk).shortstr(), q)
	})
	run(t, "L is read as l", func(t *testing.T) {
		r, q := dialRaw(t), unique("queue")
		for _, tag := range []byte{'L', 'l'} {
			r.write(declareFrame(1, q, fields{"x-max-length": field(tag, int64(7))}))
			r.expect(1, queueDeclareOk)
		}
		r.write(publishBytes(1, q, encode(headersFlag, fields{"n": field('L', int64(7))}), ""))
		properties, _ := r.get(q)
		if got := headersOf(t, properties)["n"]; got != field('l', int64(7)) && got != field('L', int64(7)) {
			t.Errorf("header is %q, want 7 as l or L", got)
		}
	})
	for _, negative := range []string{field('b', int8(-1)), field('s', int16(-1)), field('I', int32(-1)), field('l', int64(-1))} {
		run(t, negative[:1]+" is signed", func(t *testing.T) {
			r := dialRaw(t)
			r.write(declareFrame(1, "", fields{"x-max-length": negative}))
			r.wantClose(channelError(406, queueDeclare, "invalid arg 'x-max-length'"))
		})
	}
	for _, large := range []string{field('B', uint8(0xFF)), field('u', uint16(0xFFFF)), field('i', uint32(0xFFFFFFFF))} {
		run(t, large[:1]+" is unsigned", func(t *testing.T) {
			r := dialRaw(t)
			r.write(declareFrame(1, "", fields{"x-max-length": large}))
			r.expect(1, queueDeclareOk)
		})
	}
}

func TestProperties(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "all at once", func(t *testing.T, kind table) {
		c := connect(t)
		q, sent := c.queue(kind), everyProperty()
		c.publish("", q, sent)
		equal(t, "message", asPublished(c.get(q)), sent)
	})
	run(t, "each alone", func(t *testing.T) {
		r := dialRaw(t)
		q := r.tempQueue()
		for i, value := range []any{
			"text/plain", "gzip", fields{"k": field('t', true)}, uint8(1), uint8(9), "correlation", "reply", "600000",
			"id", uint64(1_700_000_000), "type", shared.uri.Username, "app", "cluster",
		} {
			sent := encode(uint16(0x8000)>>i, value)
			r.write(publishBytes(1, q, sent, "body"))
			got, _ := r.get(q)
			equal(t, "property "+strconv.Itoa(i), got, sent)
		}
	})
	run(t, "present but empty is not absent", func(t *testing.T) {
		r := dialRaw(t)
		q, sent := r.tempQueue(), encode(uint16(0x8000|0x2000|0x0800), "", fields{}, uint8(0))
		r.write(publishBytes(1, q, sent, ""))
		got, _ := r.get(q)
		equal(t, "properties", got, sent)
	})
}

func everyProperty() message {
	return message{
		ContentType: "application/json", ContentEncoding: "gzip", Headers: table{"k": "v", "n": int16(3)},
		DeliveryMode: amqp.Persistent, Priority: 3, CorrelationId: "correlation", ReplyTo: "replies",
		Expiration: "600000", MessageId: "id", Timestamp: time.Unix(1_700_000_000, 0), Type: "order",
		UserId: shared.uri.Username, AppId: "shop", Body: []byte("body"),
	}
}

// asPublished is the part of a delivery that its publisher chose.
func asPublished(d amqp.Delivery) message {
	return message{
		ContentType: d.ContentType, ContentEncoding: d.ContentEncoding, Headers: d.Headers,
		DeliveryMode: d.DeliveryMode, Priority: d.Priority, CorrelationId: d.CorrelationId, ReplyTo: d.ReplyTo,
		Expiration: d.Expiration, MessageId: d.MessageId, Timestamp: d.Timestamp, Type: d.Type,
		UserId: d.UserId, AppId: d.AppId, Body: d.Body,
	}
}

func TestMessageSize(t *testing.T) {
	t.Parallel()
	onBothTypes(t, "from empty to megabytes", func(t *testing.T, kind table) {
		c := connect(t)
		q := c.queue(kind)
		var bodies []string
		for _, size := range []int{0, 1, 4096, 65536, 131064, 131065, 3 << 20, 2} {
			bodies = append(bodies, string(noise(size)))
		}
		c.fill(q, bodies...)
		c.consume(q).want(bodies...)
	})
	run(t, "over 16 MiB", func(t *testing.T) {
		differs(t, "RabbitMQ's limit is 16 MiB")
		c := connect(t)
		q, body := c.queue(), string(noise(16<<20+1))
		c.fill(q, body)
		c.wantBodies(q, body)
	})
	run(t, "over 128 MiB is refused at the header", func(t *testing.T) {
		differs(t, "RabbitMQ reads the whole body first")
		r := dialRaw(t)
		r.write(publishFrame(1, "nowhere"), headerFrame(1, 128<<20+1, noProperties))
		r.wantClose(channelError(406, basicPublish, "message size 134217729 is larger than "))
		r.write(bodyFrame(1, "the body is dropped"), methodFrame(1, channelCloseOk))
		r.openChannel(1)
	})
	run(t, "the limit is a setting", func(t *testing.T) {
		c := startNode(t, t.TempDir(), "--max-message-size", "200000").connect(t)
		q, body := c.queue(), string(noise(200_000))
		c.fill(q, body)
		c.wantBodies(q, body)
		_ = c.send("", q, text(body+"!")) // fails too if the close overtakes it
		c.refused(nil, channelError(406, basicPublish, "message size 200001 is larger than configured max size 200000"))
	})
}
