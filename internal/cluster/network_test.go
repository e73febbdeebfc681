package cluster

import (
	"net"
	"time"

	"github.com/leveret/leveret/internal/sim"
)

// network is the simulated one, on which a host goes by its address.
type network struct {
	*sim.Network
	maxDelay time.Duration
	loss     float64
}

func newNetwork(seed uint64) *network {
	return &network{Network: sim.NewNetwork(seed), maxDelay: sim.UsualDelay}
}

// change puts into effect what f does to maxDelay and loss.
func (n *network) change(f func()) {
	f()
	n.SetDelay(n.maxDelay)
	n.SetLoss(n.loss)
}

func (n *network) cut(from, to string)  { n.Cut(from, to) }
func (n *network) heal()                { n.Heal() }
func (n *network) reset(address string) { n.Reset(address) }

// endpoint is one boot of a node. It implements mesh.Network.
type endpoint struct{ *sim.Endpoint }

func (n *network) newEndpoint(address string) *endpoint {
	return &endpoint{&sim.Endpoint{Network: n.Network, Host: address}}
}

func (e *endpoint) Listen() (net.Listener, error) { return e.Endpoint.Listen(e.Host), nil }

func (e *endpoint) die() { e.Die() }
