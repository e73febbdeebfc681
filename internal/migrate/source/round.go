package source

import (
	"bytes"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/verbatim"
)

const (
	// maxBody is the most that RabbitMQ can be set to take.
	maxBody = 512 << 20
	// After lingering this long, a round ends at the first lull.
	linger, lull = 2 * time.Second, 20 * time.Millisecond
)

// Look returns a queue's counts.
func (c *Conn) Look(queue string) (ready int64, consumers int, err error) {
	ok, err := call[*amqp.QueueDeclareOk](c, channel, &amqp.QueueDeclare{Queue: queue, Passive: true})
	if err != nil {
		return 0, 0, err
	}
	return int64(ok.MessageCount), int(ok.ConsumerCount), nil
}

// Request asks for a round of messages. None is acknowledged before the round
// ends, so the broker never sends more than Count.
type Request struct {
	Queue string
	Count uint16
	// ByGet makes no consumer, whose end would delete an auto-delete queue.
	ByGet bool
	// Offset, for a stream, is where to start.
	Offset any
	// First and Between are how long a silence ends the round.
	First, Between time.Duration
}

type round struct {
	Request
	tag        string
	received   uint16
	firstAt    time.Time
	cancelling bool
	missing    uint64 // of the last message's body
}

// Delivery is a message whose body is still to be read.
type Delivery struct {
	verbatim.Head
	Tag         uint64
	Redelivered bool
}

// Begin starts a round, which the caller must follow to its end with Next.
func (c *Conn) Begin(r Request) error {
	// A quorum queue would take a tag that still holds messages for the same consumer.
	c.rounds++
	c.round = round{Request: r, tag: fmt.Sprint("leveret-migrate-", c.rounds)}
	if _, err := call[*amqp.BasicQosOk](c, channel, &amqp.BasicQos{PrefetchCount: r.Count}); err != nil || r.ByGet {
		return err
	}
	consume := &amqp.BasicConsume{Queue: r.Queue, ConsumerTag: c.round.tag}
	if r.Offset != nil {
		consume.Arguments = amqp.Table{{Name: "x-stream-offset", Value: r.Offset}}
	}
	_, err := call[*amqp.BasicConsumeOk](c, channel, consume)
	return err
}

// Next returns nil at the round's end. It skips a body that was not read.
func (c *Conn) Next() (*Delivery, error) {
	if err := c.readBody(func([]byte) {}); err != nil {
		return nil, err
	}
	r := &c.round
	if r.ByGet && r.received == r.Count {
		return nil, nil
	}
	m, err := c.nextMethod()
	switch m := m.(type) {
	case nil:
		if errors.Is(err, errQuiet) {
			return nil, c.fail(err)
		}
		return nil, err
	case *amqp.BasicDeliver:
		return c.readHead(m.DeliveryTag, m.Redelivered, m.Exchange, m.RoutingKey)
	case *amqp.BasicGetOk:
		return c.readHead(m.DeliveryTag, m.Redelivered, m.Exchange, m.RoutingKey)
	case *amqp.BasicCancelOk, *amqp.BasicGetEmpty:
		return nil, nil
	}
	return nil, c.fail(fmt.Errorf("the source sent %s where a message was due", m.ID()))
}

func (c *Conn) nextMethod() (amqp.Method, error) {
	r := &c.round
	var request amqp.Method
	switch {
	case r.ByGet:
		request = &amqp.BasicGet{Queue: r.Queue}
	case r.cancelling:
		return c.method(replyTimeout)
	default:
		if r.received < r.Count {
			if m, err := c.method(r.patience()); !errors.Is(err, errQuiet) {
				return m, err
			}
		}
		r.cancelling, request = true, &amqp.BasicCancel{ConsumerTag: r.tag}
	}
	if err := c.send(channel, request); err != nil {
		return nil, err
	}
	return c.method(replyTimeout)
}

// patience keeps a stream that is being published to from holding a round open.
func (r *round) patience() time.Duration {
	if r.received == 0 {
		return r.First
	} else if r.Offset != nil && time.Since(r.firstAt) > linger {
		return lull
	}
	return r.Between
}

func (c *Conn) readHead(tag uint64, redelivered bool, exchange, key string) (*Delivery, error) {
	payload, err := c.content(amqp.FrameHeader)
	if err != nil {
		return nil, err
	}
	size, properties, err := amqp.ParseContentHeader(payload)
	if err == nil && size > maxBody {
		err = fmt.Errorf("the source announced a body of %d bytes, and one may have %d", size, maxBody)
	}
	if err != nil {
		return nil, c.fail(err)
	}
	r := &c.round
	if r.received++; r.received == 1 {
		r.firstAt = time.Now()
	}
	r.missing = size
	head := verbatim.Head{Exchange: []byte(exchange), RoutingKey: []byte(key), Properties: bytes.Clone(properties), BodySize: size}
	return &Delivery{head, tag, redelivered}, nil
}

// AppendBody appends the body of the message that Next has just returned.
func (c *Conn) AppendBody(dst []byte) ([]byte, error) {
	dst = slices.Grow(dst, int(c.round.missing))
	err := c.readBody(func(part []byte) { dst = append(dst, part...) })
	return dst, err
}

func (c *Conn) readBody(use func([]byte)) error {
	for r := &c.round; r.missing > 0; {
		part, err := c.content(amqp.FrameBody)
		if err != nil {
			return err
		} else if uint64(len(part)) > r.missing {
			return c.fail(errors.New("the source sent a longer body than it announced"))
		}
		r.missing -= uint64(len(part))
		use(part)
	}
	return nil
}

// Ack acknowledges one message, or with earlier also all before it.
func (c *Conn) Ack(tag uint64, earlier bool) error {
	return c.settle(&amqp.BasicAck{DeliveryTag: tag, Multiple: earlier})
}

// GiveBack requeues a message, and all before it that are not acknowledged.
func (c *Conn) GiveBack(tag uint64) error {
	return c.settle(&amqp.BasicNack{DeliveryTag: tag, Multiple: true, Requeue: true})
}

func (c *Conn) settle(m amqp.Method) error {
	if !c.channelOpen {
		return errors.New("the source has closed the channel")
	}
	return c.send(channel, m)
}
