package vhost

import "github.com/leveret/leveret/internal/stats"

// Meters are a node's totals.
type Meters struct {
	Sampler *stats.Sampler
	// Churn counts the connections, channels and queues that come and go.
	Churn *stats.Tally
	Totals
	ByType map[QueueType]*stats.Meter
}

// Totals are those of a node or a vhost.
type Totals struct{ Connections, Channels, Queues *stats.Meter }

func newTotals(s *stats.Sampler) Totals { return Totals{s.Total(), s.Total(), s.Total()} }

// NewMeters returns a node's totals, all zero.
func NewMeters(s *stats.Sampler) *Meters {
	return &Meters{s, s.Tally(), newTotals(s), map[QueueType]*stats.Meter{Classic: s.Total(), Quorum: s.Total(), Stream: s.Total()}}
}

// meterSet holds the lists of totals that a vhost's meters share.
type meterSet struct {
	own                   Totals
	connections, channels []*stats.Meter
	queues                map[QueueType][]*stats.Meter
}

func newMeterSet(node *Meters) meterSet {
	own := newTotals(node.Sampler)
	set := meterSet{
		own: own, connections: []*stats.Meter{own.Connections, node.Connections}, channels: []*stats.Meter{own.Channels, node.Channels},
		queues: map[QueueType][]*stats.Meter{},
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
