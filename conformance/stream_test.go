package conformance

import (
	"fmt"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var (
	stream  = table{"x-queue-type": "stream"}
	tracked = table{"x-stream-automatic-offset-tracking": true}
)

func from(offset any) table { return table{"x-stream-offset": offset} }

func offsetOf(d amqp.Delivery) int64 { return d.Headers["x-stream-offset"].(int64) }

// read subscribes to a stream, with a prefetch that needs no acknowledgements.
func (c *client) read(queue string, args ...table) consumer {
	c.t.Helper()
	return c.readAs(unique("consumer"), queue, args...)
}

func (c *client) readAs(tag, queue string, args ...table) consumer {
	c.t.Helper()
	must(c.t, c.Qos(1000, 0, false))
	deliveries, err := c.Consume(queue, tag, false, false, false, false, with(args...))
	must(c.t, err)
	return consumer{c.t, tag, deliveries}
}

// fillSingly confirms each message before the next. RabbitMQ seeks and filters
// by chunk, and this gives each its own.
func (c *client) fillSingly(queue string, messages ...message) {
	c.t.Helper()
	for _, m := range messages {
		c.publish("", queue, m)
	}
}

func TestStream(t *testing.T) {
	t.Parallel()
	run(t, "every reader gets every message, with its offset", func(t *testing.T) {
		c, bodies := connect(t), numbered(2500)
		q := c.queue(stream)
		live := c.channel().read(q)
		c.fill(q, bodies...)
		for _, s := range []consumer{live, c.channel().read(q, from("first")), connect(t).read(q, from("first"))} {
			for i, body := range bodies {
				d := s.want(body)
				equal(t, "offset", offsetOf(d), int64(i))
				must(t, d.Ack(false))
			}
		}
	})
	run(t, "keeps properties and a large body", func(t *testing.T) {
		c, sent := connect(t), everyProperty()
		x, q := c.exchange("direct"), c.queue(stream)
		c.bind(q, x, "k")
		sent.Headers, sent.Body = table{"h": "v", "x-stream-offset": "the publisher's"}, noise(largeBody)
		live := c.channel().read(q)
		c.publish(x, "k", text("before"), sent, text("after"))
		for _, s := range []consumer{live, c.read(q, from("first"))} {
			d := s.want("before", string(sent.Body))
			equal(t, "message", []any{d.Exchange, d.RoutingKey, d.MessageId, d.ContentType, d.Headers["h"], offsetOf(d)},
				[]any{x, "k", sent.MessageId, sent.ContentType, "v", int64(1)})
			s.want("after")
		}
	})
	run(t, "a message's expiration and priority do nothing", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		c.publish("", q, withExpiration("brief", "1"), withPriority("urgent", 9))
		c.outwait(10 * time.Millisecond)
		c.read(q, from("first")).want("brief", "urgent")
	})
	run(t, "prefetch holds a reader, and any verdict lets it go on", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		c.fillSingly(q, text("0"), text("1"), text("2"), text("3"))
		must(t, c.Qos(1, 0, false))
		s := c.consume(q, from("first"))
		d := s.want("0")
		c.inspect(q)
		equal(t, "deliveries beyond the prefetch", len(s.deliveries), 0)
		must(t, d.Ack(false))
		must(t, s.want("1").Nack(false, true))
		must(t, s.want("2").Reject(false))
		s.want("3")
	})
	run(t, "takes dead letters, and a transaction", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		source := c.queue(deadLetterTo(q))
		c.fill(source, "letter")
		must(t, c.take(source, "letter").Reject(false))
		s := c.channel().read(q, from("first"))
		equal(t, "reason", s.want("letter").Headers["x-first-death-reason"], any("rejected"))
		must(t, c.Tx())
		must(t, c.send("", q, text("rolled back")))
		must(t, c.TxRollback())
		must(t, c.send("", q, text("committed")))
		must(t, c.TxCommit())
		equal(t, "offset", offsetOf(s.want("committed")), 1)
	})
	run(t, "a deletion cancels readers, and offsets start anew", func(t *testing.T) {
		c := connect(t)
		q, cancels := c.queue(stream), c.NotifyCancel(make(chan string, 1))
		c.fill(q, "old")
		s := c.read(q)
		must(t, second(c.channel().QueueDelete(q, false, false, false)))
		equal(t, "cancelled", receive(t, cancels, "a cancel"), s.tag)
		must(t, c.declare(q, stream))
		c.fill(q, "new")
		equal(t, "offset", offsetOf(c.read(q, from("first")).want("new")), 0)
	})
	run(t, "counts what it keeps, and its readers", func(t *testing.T) {
		differs(t, "RabbitMQ answers a declaration with counts that are late, or 0")
		c := connect(t)
		q := c.queue(stream)
		c.fill(q, "a", "b")
		must(t, c.read(q, from("first")).want("a", "b").Ack(true))
		equal(t, "counts", c.inspect(q), amqp.Queue{Name: q, Messages: 2, Consumers: 1})
	})
}

func TestStreamOffsets(t *testing.T) {
	t.Parallel()
	for _, tc := range []struct {
		offset  any
		first   int // of 0 to 4, and then 5 and 6 once it has subscribed
		differs string
	}{
		{offset: nil, first: 5},
		{offset: "next", first: 5},
		{offset: "first", first: 0},
		{offset: "last", first: 4},
		{offset: 0, first: 0},
		{offset: int8(2), first: 2},
		{offset: int16(2), first: 2},
		{offset: int64(4), first: 4},
		{offset: 5, first: 5},
		{offset: 6, first: 6},
		{offset: time.Unix(0, 0), first: 0},
		{offset: time.Now().Add(-time.Hour), first: 0},
		{offset: time.Now().Add(time.Hour), first: 5},
		{offset: "1h", first: 0},
		{offset: "7D", first: 0},
		{offset: "9Y", first: 0},
		{offset: -2, first: 3, differs: "RabbitMQ starts at the first message"},
		{offset: -9, first: 0},
	} {
		run(t, fmt.Sprintf("%T %[1]v", tc.offset), func(t *testing.T) {
			if tc.differs != "" {
				differs(t, tc.differs)
			}
			c, bodies := connect(t), numbered(7)
			q, args := c.queue(stream), table{}
			for _, body := range bodies[:5] {
				c.fill(q, body)
			}
			if tc.offset != nil {
				args = from(tc.offset)
			}
			s := c.read(q, args)
			c.fill(q, bodies[5:]...)
			s.want(bodies[tc.first:]...)
		})
	}
	run(t, "of an empty stream", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		var readers []consumer
		for _, offset := range []any{"first", "last", "next", 0, "1h"} {
			readers = append(readers, c.channel().read(q, from(offset)))
		}
		c.fill(q, "m")
		for _, s := range readers {
			s.want("m")
		}
	})
	run(t, "a number within a batch", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		c.fill(q, numbered(5000)...)
		c.read(q, from(3333)).want("3333", "3334")
	})
	run(t, "last is one message", func(t *testing.T) {
		differs(t, "RabbitMQ starts at the last chunk")
		c := connect(t)
		q := c.queue(stream)
		c.fill(q, numbered(500)...)
		c.read(q, from("last")).want("499")
	})
	run(t, "a timestamp and an interval go by arrival", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		c.fill(q, "old")
		c.outwait(3 * time.Second)
		byInterval := c.channel().read(q, from("2s"))
		between, recent := time.Now().Add(-time.Second), text("recent")
		recent.Timestamp = time.Unix(1, 0)
		c.publish("", q, recent)
		byInterval.want("recent")
		c.channel().read(q, from(between)).want("recent")
	})
}

func TestStreamFilters(t *testing.T) {
	t.Parallel()
	tagged := func(body string, tag any) message { return withHeaders(body, table{"x-stream-filter-value": tag}) }
	filter := func(tags any) table { return table{"x-stream-filter": tags} }
	for name, tc := range map[string]struct {
		args table
		want []string
	}{
		"none":       {nil, []string{"red", "green", "plain", "blue"}},
		"one tag":    {filter("red"), []string{"red"}},
		"two tags":   {filter([]any{"blue", "red"}), []string{"red", "blue"}},
		"unfiltered": {with(filter("red"), table{"x-stream-match-unfiltered": true}), []string{"red", "plain"}},
	} {
		run(t, name, func(t *testing.T) {
			c := connect(t)
			q := c.queue(stream)
			live := c.channel().read(q, tc.args)
			c.fillSingly(q, tagged("red", "red"), tagged("green", "green"), text("plain"), tagged("blue", "blue"), tagged("end", "red"))
			for _, s := range []consumer{live, c.read(q, from("first"), tc.args)} {
				s.want(tc.want...)
				equal(t, "offset", offsetOf(s.want("end")), 4)
			}
		})
	}
	run(t, "is exact, and what it passes by takes no prefetch", func(t *testing.T) {
		differs(t, "RabbitMQ's Bloom filter goes by chunk")
		c := connect(t)
		q := c.queue(stream)
		var messages []message
		for i, body := range numbered(4000) {
			messages = append(messages, tagged(body+strings.Repeat(" ", 200*min(i%1000, 1)), fmt.Sprint("tag-", i%1000)))
		}
		c.publish("", q, append(messages, tagged("bytes", []byte("tag-0")))...)
		must(t, c.Qos(5, 0, false))
		c.consume(q, from("first"), filter("tag-0")).want("0", "1000", "2000", "3000", "bytes")
	})
}

func TestStreamRetention(t *testing.T) {
	t.Parallel()
	run(t, "by size drops the oldest and keeps the offsets", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream, table{"x-max-length-bytes": 20_000, "x-stream-max-segment-size-bytes": 5000})
		for i := range 30 {
			c.fill(q, fmt.Sprintf("%2000d", i))
		}
		for _, start := range []any{"first", 0} {
			eventually(t, func() error {
				d := c.channel().read(q, from(start)).next()
				// RabbitMQ spends an offset on each new segment.
				if n, _ := strconv.Atoi(strings.TrimSpace(string(d.Body))); n < 15 || n > 25 || offsetOf(d) < int64(n) {
					return fmt.Errorf("the first is message %d at offset %d, want about 20", n, offsetOf(d))
				}
				return nil
			})
		}
	})
	exact := func(name string, f func(t *testing.T, c *client)) {
		run(t, name, func(t *testing.T) {
			differs(t, "RabbitMQ drops whole segments, and only when it starts a new one")
			f(t, connect(t))
		})
	}
	exact("by size is exact, and spares the newest", func(t *testing.T, c *client) {
		q, large := c.queue(stream, table{"x-max-length-bytes": 4}), string(noise(largeBody))
		c.fill(q, "aa", "bb", "c", "d")
		c.awaitReady(q, 3)
		c.channel().read(q, from("first")).want("bb", "c", "d")
		c.fill(q, large)
		c.awaitReady(q, 1)
		equal(t, "offset", offsetOf(c.channel().read(q, from("first")).want(large)), 4)
		c.fill(q, "e")
		c.awaitReady(q, 1)
		c.read(q, from("first")).want("e")
	})
	exact("by age empties an idle stream", func(t *testing.T, c *client) {
		q, start := c.queue(stream, table{"x-max-age": "1s"}), time.Now()
		c.fill(q, "a", "b")
		c.awaitReady(q, 0)
		wantNotBefore(t, start, time.Second)
		s := c.read(q, from("first"))
		c.fill(q, "c")
		equal(t, "offset", offsetOf(s.want("c")), 2)
	})
	exact("a slow reader goes on at the first that is left", func(t *testing.T, c *client) {
		q := c.queue(stream, table{"x-max-length-bytes": 2})
		must(t, c.Qos(1, 0, false))
		s := c.consume(q)
		c.fill(q, "a")
		d := s.want("a")
		c.fill(q, "b", "c", "d", "e")
		c.awaitReady(q, 2)
		must(t, d.Ack(false))
		equal(t, "offset", offsetOf(s.want("d")), 3)
	})
	exact("a policy and an edit hold for what is there", func(t *testing.T, c *client) {
		q := c.queue(stream)
		c.fill(q, numbered(10)...)
		shared.policy(t, policies, q, object{"max-length-bytes": 5, "max-length": 1}, object{"apply-to": "streams"})
		c.awaitReady(q, 5)
		shared.edit(t, q, object{"x-max-length-bytes": 2})
		c.awaitReady(q, 2)
		c.read(q, from("first")).want("8", "9")
	})
}

func TestStreamTracking(t *testing.T) {
	t.Parallel()
	differs(t, "RabbitMQ keeps offsets only for its stream protocol")
	// visit reads as name on a channel of its own, and closes that.
	visit := func(c *client, name, q string, args table, use func(consumer)) {
		ch := c.channel()
		use(ch.readAs(name, q, tracked, args))
		must(c.t, ch.Close())
	}
	run(t, "a name goes on after its highest ack, whatever it asks for", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		c.fill(q, numbered(6)...)
		visit(c, "billing", q, from(1), func(s consumer) {
			one, two := s.want("1"), s.want("2")
			must(t, two.Ack(false))
			must(t, one.Ack(false))
			must(t, s.want("3").Nack(false, true))
			must(t, s.want("4").Reject(false))
		})
		visit(c, "billing", q, from("first"), func(s consumer) { must(t, s.want("3", "4").Ack(true)) })
		visit(c, "billing", q, nil, func(s consumer) { s.want("5") })
		visit(c, "other", q, from("first"), func(s consumer) { s.want("0") })
		c.readAs("billing", q, from("first")).want("0")
	})
	run(t, "a name that leaves before its first message misses nothing", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		c.fill(q, "before")
		visit(c, "billing", q, nil, func(consumer) {})
		c.fill(q, "meanwhile")
		visit(c, "billing", q, nil, func(s consumer) { s.want("meanwhile") })
	})
	run(t, "an ack counts at its commit", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		c.fill(q, numbered(3)...)
		tx := c.channel()
		must(t, tx.Tx())
		s := tx.readAs("billing", q, tracked, from("first"))
		must(t, s.want("0").Ack(false))
		must(t, tx.TxCommit())
		must(t, s.want("1").Ack(false))
		must(t, tx.Close())
		visit(c, "billing", q, nil, func(s consumer) { s.want("1") })
	})
	run(t, "the offsets go with their stream", func(t *testing.T) {
		c := connect(t)
		q := c.queue(stream)
		for range 2 {
			must(t, c.declare(q, stream))
			c.fill(q, "m")
			visit(c, "billing", q, from("first"), func(s consumer) { must(t, s.want("m").Ack(false)) })
			must(t, second(c.QueueDelete(q, false, false, false)))
		}
	})
	run(t, "needs a tag", func(t *testing.T) {
		r, q := dialRaw(t), connect(t).queue(stream)
		r.send(1, basicQos, uint32(0), uint16(1), bits(false))
		r.expect(1, basicQosOk)
		r.send(1, basicConsume, reserved, q, "", bits(false), fields{"x-stream-automatic-offset-tracking": field('t', uint8(1))})
		r.wantClose(channelError(406, basicConsume, "invalid arg 'x-stream-automatic-offset-tracking'"))
	})
}

func TestStreamRefusals(t *testing.T) {
	t.Parallel()
	consume := func(c *client, q string, noAck bool, args table) error {
		return second(c.Consume(q, "", noAck, false, false, false, args))
	}
	unsupported := func(failed method, what string) closure {
		return connectionError(540, failed, what+" not supported by stream queue")
	}
	for name, tc := range map[string]struct {
		call func(c *client, q string) error
		want closure
	}{
		"get":    {func(c *client, q string) error { _, _, err := c.Get(q, false); return err }, unsupported(basicGet, "basic.get")},
		"purge":  {func(c *client, q string) error { return second(c.QueuePurge(q, false)) }, unsupported(queuePurge, "queue.purge")},
		"no-ack": {func(c *client, q string) error { return consume(c, q, true, nil) }, unsupported(basicConsume, "automatic acknowledgement")},
		"no prefetch": {func(c *client, q string) error {
			must(c.t, c.Qos(0, 0, false))
			return consume(c, q, false, nil)
		}, channelError(406, basicConsume, "consumer prefetch count is not set for")},
		"a shared prefetch": {func(c *client, q string) error {
			must(c.t, c.Qos(5, 0, true))
			return consume(c, q, false, nil)
		}, connectionError(540, basicConsume, "queue '")},
		"an offset on a queue": {
			func(c *client, _ string) error { return consume(c, c.queue(), false, from("first")) }, channelError(406, basicConsume, "invalid arg 'x-stream-offset'"),
		},
	} {
		run(t, name, func(t *testing.T) {
			c := connect(t)
			must(t, c.Qos(1, 0, false))
			c.refused(tc.call(c, c.queue(stream)), tc.want)
		})
	}
	for name, value := range (table{
		"x-stream-offset": "middle", "x-stream-filter": 7, "x-stream-match-unfiltered": "yes", "x-stream-automatic-offset-tracking": 1,
	}) {
		run(t, "a bad "+name, func(t *testing.T) {
			differs(t, "RabbitMQ may ignore it, or close the connection with 541")
			c := connect(t)
			must(t, c.Qos(1, 0, false))
			c.refused(consume(c, c.queue(stream), false, table{name: value}), channelError(406, basicConsume, "invalid arg '"+name+"'"))
		})
	}
	for property, flags := range map[string][3]bool{"non-durable": {}, "auto-delete": {true, true}, "exclusive-owner": {true, false, true}} {
		run(t, property, func(t *testing.T) {
			c := connect(t)
			c.refused(second(c.QueueDeclare(queueName(t), flags[0], flags[1], flags[2], false, stream)),
				channelError(406, queueDeclare, "invalid property '"+property+"'"))
		})
	}
	for name, value := range (table{
		"x-message-ttl": 1, "x-max-length": 1, "x-max-priority": 1, "x-dead-letter-exchange": "", "x-single-active-consumer": true, "x-max-age": "soon",
	}) {
		run(t, name, func(t *testing.T) {
			if name == "x-max-age" {
				differs(t, "RabbitMQ closes the connection with 541")
			}
			c := connect(t)
			c.refused(c.declare(queueName(t), stream, table{name: value}), channelError(406, queueDeclare, "invalid arg '"+name+"'"))
		})
	}
}

func TestRestartStreams(t *testing.T) {
	t.Parallel()
	acrossRestarts(t, "messages, retention and kept offsets stay", func(t *testing.T, n *node, c *client) {
		q, large := c.queue(stream, table{"x-max-length-bytes": largeBody + 10}), string(noise(largeBody))
		c.publish("", q, text("dropped"), text("a"), text(large), message{Body: []byte("transient")})
		c.awaitReady(q, 3)
		reader := c.channel()
		must(t, reader.readAs("billing", q, tracked, from("first")).want("a").Ack(false))
		must(t, reader.Close())

		n.restart()
		c = n.restart()
		c.channel().read(q, from("1h")).want("a", large, "transient")
		s := c.readAs("billing", q, tracked)
		s.want(large, "transient")
		c.fill(q, "b")
		equal(t, "offset", offsetOf(s.want("b")), 4)
	})
	acrossRestarts(t, "a message with an expiration is no damage", func(t *testing.T, n *node, c *client) {
		q, m := c.queue(stream), text("m")
		m.Expiration = "1"
		c.publish("", q, m)

		equal(t, "expiration", n.restart().read(q, from("first")).want("m").Expiration, "1")
		must(t, n.end(n.process))
		if report, err := leveret("check", "--data-dir", n.dir).CombinedOutput(); err != nil {
			t.Fatalf("check: %v: %s", err, report)
		}
	})
	acrossRestarts(t, "an emptied stream goes on counting", func(t *testing.T, n *node, c *client) {
		q := c.queue(stream, table{"x-max-age": "1s"})
		c.fill(q, "a", "b")
		c.awaitReady(q, 0)
		c.sync(q)

		c = n.restart()
		s := c.read(q, from("first"))
		c.fill(q, "c")
		equal(t, "offset", offsetOf(s.want("c")), 2)
	})
}
