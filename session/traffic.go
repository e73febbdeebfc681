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
	// Deliveries counts their deliveries, gets and acknowledgements, by the type of the queue.
	Deliveries map[setting.QueueType]*stats.Shared

	sizes sharedSizes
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
		t.Deliveries = map[setting.QueueType]*stats.Shared{}
		for _, kind := range setting.QueueTypes {
			t.Deliveries[kind] = new(stats.Shared)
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
