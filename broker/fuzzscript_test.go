package broker

import (
	"math"

	"github.com/leveret/leveret/amqp"
)

// choices turns a fuzzer's bytes into scripts. Names come from small sets, so
// that methods meet what earlier ones made, and most choices are the valid ones.
type choices struct {
	input []byte
	blobs int
}

func (c *choices) next() byte {
	if len(c.input) == 0 {
		return 0
	}
	b := c.input[0]
	c.input = c.input[1:]
	return b
}

func pick[T any](c *choices, from ...T) T { return from[int(c.next())%len(from)] }

// mostly is pick, but now and then takes one of odd.
func mostly[T any](c *choices, usual []T, odd ...T) T {
	if c.rarely() {
		return pick(c, odd...)
	}
	return pick(c, usual...)
}

func (c *choices) flag() bool   { return c.next()%2 == 1 }
func (c *choices) rarely() bool { return c.next()%16 == 15 }
func (c *choices) tag() uint64  { return mostly(c, []uint64{0, 1, 2, 3}, 9, math.MaxUint64) }
func (c *choices) key() string  { return pick(c, "a", "b", "c", "1", "", "#", "a.*") }

func (c *choices) queue() string {
	return mostly(c, []string{"a", "b", "c"}, "", "amq.rabbitmq.reply-to", "amq.x", "\xff\n")
}

func (c *choices) exchange() string {
	return mostly(c, []string{"x", "amq.fanout", "amq.topic", "amq.headers", "y"}, "", "amq.rabbitmq.trace", "\x00")
}

func (c *choices) table() (t amqp.Table) {
	for range pick(c, 0, 0, 1, 2, 3) {
		number := pick[int64](c, 1, 0, 2, 5, 1000)
		field := pick(c, []amqp.Field{
			{Name: "x-dead-letter-exchange", Value: pick(c, "", "amq.fanout", "x")}, {Name: "alternate-exchange", Value: "y"},
			{Name: "x-message-ttl", Value: number}, {Name: "x-expires", Value: number}, {Name: "x-max-length", Value: number},
			{Name: "x-max-length-bytes", Value: number}, {Name: "x-max-priority", Value: number}, {Name: "x-priority", Value: number},
			{Name: "x-delivery-limit", Value: number}, {Name: "x-consumer-timeout", Value: number},
			{Name: "x-overflow", Value: pick(c, "reject-publish", "reject-publish-dlx")}, {Name: "x-queue-type", Value: "quorum"},
			{Name: "x-single-active-consumer", Value: true}, {Name: "x-dead-letter-strategy", Value: "at-least-once"},
			{Name: "x-queue-mode", Value: "lazy"}, {Name: "x-match", Value: "any"}, {Name: "hash-header", Value: "x-match"},
			{Name: "CC", Value: []any{"a", "b"}}, {Name: "BCC", Value: []any{"c"}}, {Name: "x-death", Value: []any{amqp.Table{}}},
		}...)
		if c.rarely() {
			field.Value = pick[any](c, nil, int64(-1), int64(math.MaxInt64), "", true, math.NaN(), []any{nil}, amqp.Table{})
		}
		t = append(t, field)
	}
	return t
}

// scripts returns a few connections' worth. The first begins with things to use.
func (c *choices) scripts() (all []script) {
	s := loggedIn().send(1,
		&amqp.QueueDeclare{Queue: "a", Durable: true, Arguments: amqp.Table{{Name: "x-dead-letter-exchange", Value: "amq.fanout"}}},
		&amqp.QueueDeclare{Queue: "b"}, &amqp.QueueBind{Queue: "b", Exchange: "amq.fanout"},
		&amqp.ExchangeDeclare{Exchange: "x", Type: "direct", Durable: true},
	)
	channel := uint16(1)
	for steps := 0; len(c.input) > 0 && steps < 300; steps++ {
		// A refusal may have closed the channel, so move on now and then.
		if c.next()%5 == 4 {
			if c.flag() {
				s = s.send(channel, &amqp.ChannelClose{})
			}
			channel++
			s = s.send(channel, &amqp.ChannelOpen{}, pick[amqp.Method](c, &amqp.BasicQos{}, &amqp.TxSelect{}, &amqp.ConfirmSelect{}))
		}
		switch kind := c.next() % 64; {
		case kind < 20:
			s = c.publish(s, channel)
		case kind < 60:
			s = s.send(channel, c.method())
		default:
			all, s, channel = append(all, c.ending(s, channel)), loggedIn(), 1
		}
	}
	return append(all, c.ending(s, channel))
}

func (c *choices) publish(s script, channel uint16) script {
	m := &amqp.BasicPublish{RoutingKey: c.key(), Mandatory: c.flag()}
	if c.flag() {
		m.Exchange = c.exchange()
	}
	p := amqp.Properties{
		Present:      amqp.HasDeliveryMode | amqp.HasPriority | amqp.HasHeaders,
		DeliveryMode: pick[uint8](c, 2, 1), Priority: pick[uint8](c, 0, 1, 9, 255), Headers: c.table().Append(nil),
	}
	if c.flag() {
		p.Present, p.Expiration = p.Present|amqp.HasExpiration, []byte(mostly(c, []string{"0", "1", "60000"}, "-1", "", "99999999999999999999"))
	}
	if c.rarely() {
		p.Present, p.ReplyTo = p.Present|amqp.HasReplyTo, []byte("amq.rabbitmq.reply-to")
	}
	size := mostly(c, []int{10, 0, 3000}, scriptFrameMax, 1<<20+1)
	if size > 3000 {
		if c.blobs++; c.blobs > 3 {
			size = 1
		}
	}
	return s.publish(channel, m, p, size)
}

func (c *choices) method() amqp.Method {
	type maker = func() amqp.Method
	plain := func(m ...amqp.Method) maker { return func() amqp.Method { return pick(c, m...) } }
	consumer := func() string { return pick(c, "", "", "one", "two") }
	return pick(c,
		func() amqp.Method {
			return &amqp.QueueDeclare{Queue: c.queue(), Passive: c.rarely(), Durable: c.flag(), Exclusive: c.rarely(), AutoDelete: c.rarely(), NoWait: c.flag(), Arguments: c.table()}
		},
		func() amqp.Method { return &amqp.QueueDeclare{Queue: "c", Durable: true, Arguments: c.table()} },
		func() amqp.Method {
			return &amqp.QueueBind{Queue: c.queue(), Exchange: c.exchange(), RoutingKey: c.key(), Arguments: c.table()}
		},
		func() amqp.Method {
			return &amqp.BasicConsume{Queue: c.queue(), ConsumerTag: consumer(), NoAck: c.flag(), Exclusive: c.rarely(), NoWait: c.flag(), Arguments: c.table()}
		},
		func() amqp.Method { return &amqp.BasicGet{Queue: c.queue(), NoAck: c.flag()} },
		func() amqp.Method { return &amqp.BasicCancel{ConsumerTag: consumer(), NoWait: c.flag()} },
		func() amqp.Method { return &amqp.BasicQos{PrefetchCount: pick[uint16](c, 1, 2, 0), Global: c.flag()} },
		func() amqp.Method { return &amqp.BasicNack{Multiple: true, Requeue: c.flag()} },
		func() amqp.Method {
			tag, multiple, requeue := c.tag(), c.flag(), c.flag()
			return pick[amqp.Method](c, &amqp.BasicAck{DeliveryTag: tag, Multiple: multiple}, &amqp.BasicReject{DeliveryTag: tag, Requeue: requeue},
				&amqp.BasicNack{DeliveryTag: tag, Multiple: multiple, Requeue: requeue}, &amqp.BasicRecover{Requeue: true}, &amqp.BasicRecoverAsync{Requeue: true})
		},
		plain(&amqp.TxSelect{}, &amqp.TxSelect{}, &amqp.ConfirmSelect{}, &amqp.ChannelFlow{Active: true}),
		plain(&amqp.TxCommit{}, &amqp.TxCommit{}, &amqp.TxRollback{}),
		func() amqp.Method {
			kind := pick(c, "direct", "fanout", "topic", "headers", "x-consistent-hash", "x-modulus-hash", "x-random")
			return &amqp.ExchangeDeclare{Exchange: c.exchange(), Type: kind, Passive: c.rarely(), Durable: c.flag(), AutoDelete: c.flag(), Internal: c.rarely(), Arguments: c.table()}
		},
		func() amqp.Method {
			return &amqp.ExchangeBind{Source: c.exchange(), Destination: c.exchange(), RoutingKey: c.key(), Arguments: c.table()}
		},
		func() amqp.Method {
			q, x, key := c.queue(), c.exchange(), c.key()
			return pick[amqp.Method](c, &amqp.QueuePurge{Queue: q}, &amqp.QueueDelete{Queue: q, IfUnused: c.rarely(), IfEmpty: c.rarely()},
				&amqp.QueueUnbind{Queue: q, Exchange: x, RoutingKey: key}, &amqp.ExchangeDelete{Exchange: x, IfUnused: c.flag()},
				&amqp.ExchangeUnbind{Source: x, Destination: c.exchange(), RoutingKey: key})
		},
	)()
}

// ending finishes a script well, or with something that a connection is closed for.
func (c *choices) ending(s script, open uint16) script {
	channel := pick(c, open, open, 0, open+1, math.MaxUint16)
	switch c.next() % 8 {
	case 0:
		return s.send(0, &amqp.ConnectionClose{})
	case 1:
		return s.send(channel, c.method())
	case 2:
		return s.send(channel, pick[amqp.Method](c, &amqp.ChannelOpen{}, &amqp.ChannelCloseOk{}, &amqp.ChannelFlow{}, &amqp.BasicRecover{},
			&amqp.ConnectionOpen{}, &amqp.ConnectionTuneOk{}, &amqp.ConnectionUpdateSecret{}, &amqp.BasicDeliver{}, &amqp.AccessRequest{},
			&amqp.BasicQos{PrefetchSize: 1}, &amqp.BasicPublish{Immediate: true}))
	case 3: // content that does not fit its header
		size := pick[uint64](c, 0, 5, 1<<20+1, 1<<40, math.MaxUint64)
		s = amqp.AppendContentHeader(s.send(open, &amqp.BasicPublish{RoutingKey: "a"}), channel, size, []byte{0, 0})
		return script(amqp.AppendBody(s, open, make([]byte, c.next()), scriptFrameMax)).send(open, c.method())
	case 4: // a damaged byte
		s[len(s)-1-int(c.next())%len(s)] ^= c.next()
	case 5:
		return s[:len(s)-int(c.next())%len(s)]
	}
	return s
}
