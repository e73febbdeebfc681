package vhost

import (
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost/setting"
)

// Meters are a node's totals.
type Meters struct {
	Sampler *stats.Sampler
	// Churn counts the connections, channels and queues that come and go.
	Churn *stats.Tally
	Totals
	ByType map[setting.QueueType]*stats.Meter
	Exits  ExitTotals
}

// Totals are those of a node or a vhost.
type Totals struct{ Connections, Channels, Queues *stats.Meter }

func newTotals(s *stats.Sampler) Totals { return Totals{s.Total(), s.Total(), s.Total()} }

// NewMeters returns a node's totals, all zero.
func NewMeters(s *stats.Sampler) *Meters {
	byType := map[setting.QueueType]*stats.Meter{setting.Classic: s.Total(), setting.Quorum: s.Total(), setting.Stream: s.Total()}
	return &Meters{Sampler: s, Churn: s.Tally(), Totals: newTotals(s), ByType: byType}
}

// meterSet holds the lists of totals that a vhost's meters share.
type meterSet struct {
	own                   Totals
	connections, channels []*stats.Meter
	queues                map[setting.QueueType][]*stats.Meter
}

func newMeterSet(node *Meters) meterSet {
	own := newTotals(node.Sampler)
	set := meterSet{
		own: own, connections: []*stats.Meter{own.Connections, node.Connections}, channels: []*stats.Meter{own.Channels, node.Channels},
		queues: map[setting.QueueType][]*stats.Meter{},
	}
	for kind, total := range node.ByType {
		set.queues[kind] = []*stats.Meter{own.Queues, node.Queues, total}
	}
	return set
}

// Totals returns the vhost's totals.
func (v *VHost) Totals() Totals { return v.meters.own }

// ConnectionMeter returns a meter for a connection to the vhost.
func (v *VHost) ConnectionMeter(source stats.Source) *stats.Meter {
	return v.env.Meters.Sampler.Meter(source, v.meters.connections)
}

// ChannelMeter returns a meter for one of its channels.
func (v *VHost) ChannelMeter(source stats.Source) *stats.Meter {
	return v.env.Meters.Sampler.Meter(source, v.meters.channels)
}

// Counts implements stats.Source.
func (o *metered) Counts() stats.Counts {
	s, a := o.messages.Peek()
	return stats.Counts{
		stats.Publish: a.Published, stats.DiskWrite: a.Written, stats.Deliver: a.Delivered, stats.DeliverNoAck: a.DeliveredNoAck,
		stats.Get: a.Got, stats.GetNoAck: a.GotNoAck, stats.GetEmpty: a.GotEmpty, stats.Redeliver: a.Redelivered,
		stats.Ack: a.Acked, stats.Ready: s.Ready, stats.Unacked: s.Unacked, stats.Delayed: s.Delayed,
	}
}

// metered is a Queue as its meter sees it.
type metered Queue

// notePublisher credits the batch's sender in each of its queues.
func (b *Batch) notePublisher() {
	if b.From == nil || len(b.queues.members) == 0 {
		return
	}
	now := b.queues.members[0].vhost.env.Queues.Clock.Now().Unix()
	for i, q := range b.queues.members {
		if count := len(b.parcels[i].messages); count > 0 {
			q.publishers.Note(b.From, count, now)
		}
	}
}

// sender is the queue as the source of what it passes on. It is made when first needed.
func (q *Queue) sender(kind senders.Kind, name string) *senders.Sender {
	if q.asSender.Load() == nil {
		q.asSender.CompareAndSwap(nil, &senders.Sender{Kind: kind, Name: name})
	}
	return q.asSender.Load()
}

// Publishers returns those who have lately sent the queue the most.
func (q *Queue) Publishers() []senders.Share {
	return q.publishers.Shares(q.vhost.env.Queues.Clock.Now().Unix())
}
