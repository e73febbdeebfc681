package session

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/publish"
)

// These bound the deliveries that wait to be traced. Like RabbitMQ's, a trace is at most once.
const (
	maxTraced      = 1 << 16
	maxTracedBytes = 16 << 20
)

// tracedDelivery waits for the reader, as a delivery is made under its queue's lock.
type tracedDelivery struct {
	consumer    *Consumer
	message     record.Message // its blob is pinned
	redelivered bool
}

func (ch *Channel) origin() publish.Origin {
	s := ch.session
	return publish.Origin{Node: s.hub.NodeName, Connection: s.name(), User: s.principal.Name, Channel: ch.id}
}

func (ch *Channel) tracePublishes(publishes []publish.Message) {
	s := ch.session
	if !s.vhost.Tracing() {
		return
	}
	origin := ch.origin()
	for i := range publishes {
		congested := publish.TracePublish(s.vhost, origin, &publishes[i])
		s.congested = append(s.congested, congested...)
	}
}

// traceLater needs Session.mu held.
func (c *Consumer) traceLater(d *queue.Delivery) {
	s := c.channel.session
	if c.queue == nil || len(s.traced) >= maxTraced || s.tracedBytes >= maxTracedBytes {
		return
	}
	if blob := d.Message.Blob(); blob.ID != 0 {
		s.hub.Store.Pin(blob)
	}
	s.traced = append(s.traced, tracedDelivery{c, d.Message, d.Redelivered})
	s.tracedBytes += len(d.Message)
	if len(s.traced) == 1 {
		s.Post(func() error {
			s.traceDeliveries()
			return nil
		})
	}
}

func (s *Session) traceDeliveries() {
	s.mu.Lock()
	traced := s.traced
	s.traced = nil
	s.tracedBytes = 0
	s.mu.Unlock()
	for _, d := range traced {
		publish.TraceDelivery(s.vhost, d.consumer.channel.origin(), d.consumer.queue.Name(), d.message, d.redelivered)
		if blob := d.message.Blob(); blob.ID != 0 {
			s.hub.Store.Unpin(blob)
		}
	}
}
