package session

import (
	"sync/atomic"

	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost/publish"
)

// octets counts a connection's bytes. It implements stats.Source.
type octets struct {
	counts [stats.BytesOut + 1]atomic.Int64
	meter  atomic.Pointer[stats.Meter] // nil during the handshake
}

// CountBytes counts what the socket has carried, as stats.BytesIn or stats.BytesOut. Any goroutine may call it.
func (s *Session) CountBytes(kind stats.Kind, n int) {
	o := &s.octets
	o.counts[kind].Add(int64(n))
	if m := o.meter.Load(); m != nil {
		m.Changed()
	}
}

func (o *octets) Counts() stats.Counts {
	return stats.Counts{stats.BytesIn: o.counts[stats.BytesIn].Load(), stats.BytesOut: o.counts[stats.BytesOut].Load()}
}

// channelCounts is a channel as a stats.Source.
type channelCounts Channel

func (ch *channelCounts) Counts() stats.Counts {
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	ch.deliveries.flush()
	return ch.counts
}

// count needs Session.mu held.
func (ch *Channel) count(kind stats.Kind, n int) {
	ch.counts[kind] += int64(n)
	ch.meter.Changed()
}

// count counts one for the channel and for the protocol. It needs Session.mu held.
func (c *Consumer) count(kind stats.Kind) {
	c.channel.count(kind, 1)
	if c.deliveries != nil {
		c.channel.deliveries.count(c.deliveries, kind)
	}
}

// countDelivery needs Session.mu held.
func (c *Consumer) countDelivery(redelivered bool) {
	kind := stats.Deliver
	switch {
	case c.fromGet && c.noAck:
		kind = stats.GetNoAck
	case c.fromGet:
		kind = stats.Get
	case c.noAck:
		kind = stats.DeliverNoAck
	}
	if redelivered {
		c.count(stats.Redeliver)
	}
	c.count(kind)
}

// countPublishes takes those that have been routed, of which returned go back.
func (ch *Channel) countPublishes(publishes []publish.Message, mandatory []int, returned int) {
	var sizes batchSizes
	routed, unroutable := 0, 0
	for i := range publishes {
		p := &publishes[i]
		routed += p.Targets
		if p.Targets == 0 {
			unroutable++
		}
		sizes.add(p.BodySize())
	}
	ch.session.traffic.sizes.add(&sizes)

	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	if unroutable > 0 {
		ch.session.noteUnroutable(publishes, mandatory)
	}
	ch.counts[stats.Routed] += int64(routed)
	ch.counts[stats.ReturnUnroutable] += int64(returned)
	ch.counts[stats.DropUnroutable] += int64(unroutable - returned)
	if ch.confirming {
		ch.counts[stats.PublishConfirming] += int64(len(publishes))
	} else if ch.tx != nil {
		ch.uncommittedPublishes += len(publishes)
	}
	ch.count(stats.Publish, len(publishes))
}
