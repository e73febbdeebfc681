package cluster

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/internal/sim"
)

// network is the simulated one, on which a host goes by its address.
type network struct {
	*sim.Network
	maxDelay time.Duration
	loss     float64
	traffic  atomic.Int64 // bytes, in both directions
	dials    atomic.Int64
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
type endpoint struct {
	*sim.Endpoint
	network *network
}

func (n *network) newEndpoint(address string) *endpoint {
	return &endpoint{&sim.Endpoint{Network: n.Network, Host: address}, n}
}

func (e *endpoint) Listen() (net.Listener, error) { return e.Endpoint.Listen(e.Host), nil }

func (e *endpoint) die() { e.Die() }

func (e *endpoint) Dial(ctx context.Context, address string) (net.Conn, error) {
	conn, err := e.Endpoint.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	e.network.dials.Add(1)
	return countedConn{conn, &e.network.traffic}, nil
}

type countedConn struct {
	net.Conn
	traffic *atomic.Int64
}

func (c countedConn) Read(p []byte) (int, error) {
	n, err := c.Conn.Read(p)
	c.traffic.Add(int64(n))
	return n, err
}

func (c countedConn) Write(p []byte) (int, error) {
	c.traffic.Add(int64(len(p)))
	return c.Conn.Write(p)
}
