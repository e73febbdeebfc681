package perf

import (
	"context"
	"crypto/rand"
	"encoding/binary"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

type publisher struct {
	*run
	connection *connection
	index      int
	// Each unconfirmed message has a place in window, and its due time in
	// dues. They are in order, as amqp091-go puts confirms in order.
	window chan struct{}
	dues   chan time.Duration
}

func (r *run) newPublisher(index int) (*publisher, error) {
	c, err := r.connect("publisher")
	if err != nil {
		return nil, err
	}
	p := &publisher{run: r, connection: c, index: index}
	blockings := c.client.NotifyBlocked(make(chan amqp.Blocking, 1))
	r.workers.Go(func() {
		for b := range blockings {
			r.blocking.Store(&b)
		}
	})
	if r.Window == 0 {
		return p, nil
	}
	if err := c.Confirm(false); err != nil {
		return nil, fmt.Errorf("cannot turn on confirms: %w", err)
	}
	p.window = make(chan struct{}, r.Window)
	p.dues = make(chan time.Duration, r.Window)
	confirms := c.NotifyPublish(make(chan amqp.Confirmation, r.Window))
	r.workers.Go(func() { p.countConfirms(confirms) })
	return p, nil
}

// publish sends this publisher's share of the run's messages, until ctx ends.
func (p *publisher) publish(ctx context.Context) {
	message := amqp.Publishing{Body: make([]byte, p.Size)}
	if p.Persistent {
		message.DeliveryMode = amqp.Persistent
	}
	_, _ = rand.Read(message.Body) // never fails
	pace := schedule{start: p.start, rate: p.Rate}
	for n := int64(p.index); p.Count == 0 || n < p.Count; n += int64(p.Publishers) {
		var due time.Duration
		if p.Rate > 0 {
			due = pace.wait(ctx, n)
		}
		if !p.awaitRoom(ctx) {
			return
		}
		if p.Rate == 0 {
			due = p.now()
		}
		if p.dues != nil {
			p.dues <- due
		}
		binary.BigEndian.PutUint64(message.Body, uint64(due))
		turn := n/int64(p.Publishers) + int64(p.index)
		if err := p.connection.Publish("", p.queues[turn%int64(len(p.queues))], false, false, message); err != nil {
			p.failSoon(fmt.Errorf("cannot publish: %w", err))
			return
		}
		p.published.record(due, p.now())
	}
}

// awaitRoom reports whether to go on.
func (p *publisher) awaitRoom(ctx context.Context) bool {
	if p.window != nil {
		select {
		case p.window <- struct{}{}:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

func (p *publisher) countConfirms(confirms <-chan amqp.Confirmation) {
	for confirm := range confirms {
		select {
		case due := <-p.dues:
			if confirm.Ack {
				p.confirmed.record(due, p.now())
			} else {
				p.refused.Add(1)
			}
			<-p.window
		default:
			p.fail(fmt.Errorf("the broker confirmed message %d, which was not sent", confirm.DeliveryTag))
		}
	}
}
