package main

import (
	"github.com/leveret/leveret/amqp"
)

var (
	transient  = amqp.Properties{}
	persistent = amqp.Properties{Present: amqp.HasDeliveryMode, DeliveryMode: 2}
)

// A route is the frames that come before a body, encoded once.
type route struct {
	head []byte
	size int
}

func newRoute(exchange, key string, properties amqp.Properties, size int) route {
	head := amqp.AppendMethod(nil, channel, &amqp.BasicPublish{Exchange: exchange, RoutingKey: key})
	return route{amqp.AppendContentHeader(head, channel, uint64(size), properties.Append(nil)), size}
}

// routesTo returns a route for each key.
func routesTo(exchange string, keys []string, properties amqp.Properties, size int) []route {
	routes := make([]route, len(keys))
	for i, key := range keys {
		routes[i] = newRoute(exchange, key, properties, size)
	}
	return routes
}

type publisher struct {
	*conn
	window    uint64 // the most that may be unconfirmed; 0 asks for no confirms
	sent      tally  // its count is the next message's seq
	confirmed uint64 // every tag up to this one
	beyond    map[uint64]bool
	onConfirm func(seq uint64)
	part      []byte
}

func (t *trial) newPublisher(window uint64) *publisher {
	p := &publisher{conn: t.dial(), window: window, beyond: map[uint64]bool{}}
	if window > 0 {
		call[*amqp.ConfirmSelectOk](p.conn, &amqp.ConfirmSelect{})
	}
	return p
}

// publish may leave the message in the buffer. It returns with room for the next.
func (p *publisher) publish(r route, stream int) {
	l := label{stream: uint32(stream), size: uint32(r.size), seq: p.sent.count}
	p.sent.add(l)
	p.out = append(p.out, r.head...)
	for offset, step := 0, p.frameMax-amqp.FrameOverhead; offset < r.size; offset += step {
		p.part = l.appendPart(p.part[:0], offset, min(offset+step, r.size))
		p.out = amqp.AppendBody(p.out, channel, p.part, p.frameMax)
		if len(p.out) >= flushBytes {
			p.flush()
		}
	}
	for p.window > 0 && p.sent.count-p.confirmed >= p.window {
		p.readConfirm()
	}
}

// fill publishes n messages over the routes in turn, and waits for their confirms.
func (p *publisher) fill(n int, routes ...route) {
	for i := range n {
		p.publish(routes[i%len(routes)], i%len(routes))
	}
	p.finish()
}

func (p *publisher) finish() {
	p.flush()
	for p.window > 0 && p.confirmed < p.sent.count {
		p.readConfirm()
	}
}

func (p *publisher) readConfirm() {
	payload := p.frame(amqp.FrameMethod)
	if amqp.PeekMethodID(payload) != amqp.BasicAckID {
		p.unexpected(payload)
	}
	tag, multiple, err := amqp.ParseAck(payload)
	p.t.check(err)
	if tag > p.sent.count {
		p.t.failf("message %d was confirmed, but only %d were sent", tag, p.sent.count)
	}
	if !multiple && tag > p.confirmed+1 {
		p.beyond[tag] = true
		return
	}
	for p.confirmed < tag || p.beyond[p.confirmed+1] {
		if p.onConfirm != nil {
			p.onConfirm(p.confirmed)
		}
		p.confirmed++
		delete(p.beyond, p.confirmed)
	}
}
