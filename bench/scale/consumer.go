package main

import (
	"encoding/binary"
	"strconv"

	"github.com/leveret/leveret/amqp"
)

var (
	deliverID = new(amqp.BasicDeliver).ID()
	getOkID   = new(amqp.BasicGetOk).ID()
)

// A consumer checks that what it reads is whole and in order.
type consumer struct {
	*conn
	received tally
	anyOrder bool
	lowest   []uint64 // by stream, the lowest seq that may still come
	ack      amqp.BasicAck
	tags     int
}

// newConsumer takes a prefetch of 0 as no limit.
func (t *trial) newConsumer(prefetch uint16) *consumer {
	c := &consumer{conn: t.dial()}
	call[*amqp.BasicQosOk](c.conn, &amqp.BasicQos{PrefetchCount: prefetch})
	return c
}

// subscribe asks for no reply, which would come between deliveries.
func (c *consumer) subscribe(queue string, noAck bool) {
	c.send(&amqp.BasicConsume{Queue: queue, ConsumerTag: consumerTag(c.tags), NoAck: noAck, NoWait: true})
	c.tags++
}

func consumerTag(i int) string { return "c" + strconv.Itoa(i) }

// next reads a delivery, or the answer to a basic.get.
func (c *consumer) next() (l label, tag uint64) {
	payload := c.frame(amqp.FrameMethod)
	id := amqp.PeekMethodID(payload)
	switch {
	case id == deliverID && len(payload) > 4 && len(payload) >= 13+int(payload[4]):
		tag = binary.BigEndian.Uint64(payload[5+int(payload[4]):]) // after the consumer tag
	case id == getOkID && len(payload) >= 12:
		tag = binary.BigEndian.Uint64(payload[4:])
	default:
		c.unexpected(payload)
	}
	l = c.readBody()
	c.received.add(l)
	if !c.anyOrder {
		c.checkOrder(l)
	}
	return l, tag
}

// readBody checks frame by frame, so that a large body is never held.
func (c *consumer) readBody() label {
	size, _, err := amqp.ParseContentHeader(c.frame(amqp.FrameHeader))
	c.t.check(err)
	if size < labelBytes {
		c.t.failf("a body of only %d bytes came", size)
	}
	var head [labelBytes]byte
	var l label
	for offset := 0; offset < int(size); {
		part := c.frame(amqp.FrameBody)
		if offset < labelBytes {
			n := copy(head[offset:], part)
			l = parseLabel(head[:])
			part = part[n:]
			offset += n
		}
		if offset+len(part) > int(size) || !l.matches(part, offset) {
			c.t.failf("message %d of stream %d is damaged", l.seq, l.stream)
		}
		offset += len(part)
	}
	if size != uint64(l.size) {
		c.t.failf("message %d of stream %d has %d bytes in place of %d", l.seq, l.stream, size, l.size)
	}
	return l
}

func (c *consumer) checkOrder(l label) {
	if missing := int(l.stream) + 1 - len(c.lowest); missing > 0 {
		c.lowest = append(c.lowest, make([]uint64, missing)...)
	}
	if l.seq < c.lowest[l.stream] {
		c.t.failf("message %d of stream %d came after message %d", l.seq, l.stream, c.lowest[l.stream]-1)
	}
	c.lowest[l.stream] = l.seq + 1
}

// acknowledge settles one message, as most applications do, not a range.
func (c *consumer) acknowledge(tag uint64) {
	c.ack.DeliveryTag = tag
	c.send(&c.ack)
}

// drain reads and acknowledges n messages.
func (c *consumer) drain(n int) {
	for range n {
		_, tag := c.next()
		c.acknowledge(tag)
	}
	c.flush()
}

// share returns the i-th of n nearly equal parts.
func share[T any](all []T, i, n int) []T { return all[len(all)*i/n : len(all)*(i+1)/n] }

func receivedBy(consumers []*consumer) (total tally) {
	for _, c := range consumers {
		total.merge(c.received)
	}
	return total
}
