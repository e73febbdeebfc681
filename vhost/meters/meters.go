// Package meters has the totals of a node and of each vhost, to which the meters
// of connections, channels and queues add up.
package meters

import (
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
)

// Totals are those of a node or a vhost.
type Totals struct{ Connections, Channels, Queues *stats.Meter }

func newTotals(s *stats.Sampler) Totals {
	return Totals{Connections: s.Total(), Channels: s.Total(), Queues: s.Total()}
}

// Node has a node's totals.
type Node struct {
	Sampler *stats.Sampler
	// Churn counts the connections, channels and queues that come and go.
	Churn *stats.Tally
	Totals
	Exits Exits
}

// NewNode returns totals that are all zero.
func NewNode(s *stats.Sampler) *Node {
	return &Node{Sampler: s, Churn: s.Tally(), Totals: newTotals(s)}
}

// VHost has a vhost's totals, and makes the meters that add to those and to the node's.
type VHost struct {
	Totals
	sampler      *stats.Sampler
	nodeChannels *stats.Meter
	// All meters of one kind share the list of their totals.
	connections, queues []*stats.Meter
}

// NewVHost returns totals that are all zero.
func (n *Node) NewVHost() *VHost {
	v := &VHost{Totals: newTotals(n.Sampler), sampler: n.Sampler, nodeChannels: n.Channels}
	v.connections = []*stats.Meter{v.Connections, n.Connections}
	v.queues = []*stats.Meter{v.Queues, n.Queues}
	return v
}

// Connection returns a meter for a connection to the vhost.
func (v *VHost) Connection(source stats.Source) *stats.Meter {
	return v.sampler.Meter(source, v.connections)
}

// Channel returns a meter for one of its channels, which also adds to the total of its protocol.
func (v *VHost) Channel(source stats.Source, protocol *stats.Meter) *stats.Meter {
	return v.sampler.Meter(source, []*stats.Meter{v.Channels, v.nodeChannels, protocol})
}

// Queue returns a meter for one of its queues.
func (v *VHost) Queue(source stats.Source) *stats.Meter { return v.sampler.Meter(source, v.queues) }

// QueueCounts returns a queue's counts as its meter takes them.
func QueueCounts(s queue.Status, a queue.Activity) stats.Counts {
	return stats.Counts{
		stats.Publish: a.Published, stats.DiskWrite: a.Written,
		stats.Deliver: a.Delivered, stats.DeliverNoAck: a.DeliveredNoAck, stats.Redeliver: a.Redelivered,
		stats.Get: a.Got, stats.GetNoAck: a.GotNoAck, stats.GetEmpty: a.GotEmpty, stats.Ack: a.Acked,
		stats.Ready: s.Ready, stats.Unacked: s.Unacked, stats.Delayed: s.Delayed,
	}
}
