package session

import (
	"cmp"
	"maps"
	"slices"

	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost/setting"
)

// visitProtocol is the key under which the metrics count visits, as RabbitMQ's do its HTTP API.
const visitProtocol = "amqp091"

// Traffic is what all sessions of one protocol have done, since the node started.
type Traffic struct {
	// Protocol is its Key.
	Protocol string
	// Channels is the total of their channels' meters.
	Channels *stats.Meter

	deliveries map[setting.QueueType]*stats.Shared
	sizes      sharedSizes
}

// Deliveries returns the counts of deliveries, gets and acknowledgements from one type of queue.
func (t *Traffic) Deliveries(kind setting.QueueType) stats.Counts {
	t.Channels.Read() // which has each channel add its deliveryCounts
	return t.deliveries[kind].Counts()
}

// deliveryCounts are those that a channel has yet to add to its protocol's, as an atomic
// addition for each message would show in a profile. Session.mu guards them.
type deliveryCounts struct {
	into   *stats.Shared
	counts [stats.Ack - stats.Deliver + 1]int64 // the kinds from Deliver to Ack
}

func (d *deliveryCounts) count(into *stats.Shared, kind stats.Kind) {
	if into != d.into {
		d.flush()
		d.into = into
	}
	d.counts[kind-stats.Deliver]++
}

func (d *deliveryCounts) flush() {
	for i, n := range d.counts {
		if n > 0 {
			d.into.Add(stats.Deliver+stats.Kind(i), n)
			d.counts[i] = 0
		}
	}
}

// Expect lists a protocol in the metrics before its first client comes.
func (h *Hub) Expect(p *Protocol) {
	h.Attempts.Expect(p.Key)
	h.trafficOf(p.Key)
}

func (h *Hub) trafficOf(protocol string) *Traffic {
	h.mu.Lock()
	defer h.mu.Unlock()
	t := h.traffic[protocol]
	if t == nil {
		t = &Traffic{Protocol: protocol, Channels: h.Topology.Meters().Sampler.Total()}
		t.deliveries = map[setting.QueueType]*stats.Shared{}
		for _, kind := range setting.QueueTypes {
			t.deliveries[kind] = new(stats.Shared)
		}
		h.traffic[protocol] = t
	}
	return t
}

// Traffic returns that of each protocol, in the order of their keys.
func (h *Hub) Traffic() []*Traffic {
	h.mu.Lock()
	defer h.mu.Unlock()
	return slices.SortedFunc(maps.Values(h.traffic), func(a, b *Traffic) int { return cmp.Compare(a.Protocol, b.Protocol) })
}
