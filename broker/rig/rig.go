// Package rig lets tests replace a node's disk, clock and network, and look inside it.
// The parts travel in a context, so that package broker need not export them.
package rig

import (
	"context"
	"net"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
)

// Parts are the real ones where they are nil.
type Parts struct {
	Files vfs.FS
	Clock queue.Clock
	// Accepted is given each client's socket, and returns what the node is to use for it.
	Accepted func(net.Conn) net.Conn
	// QueueMemory, unless it is 0, replaces the queues' share of the memory budget.
	QueueMemory int64
	// UsedMemory is what the memory alarm goes by.
	UsedMemory func() int64
	// Listen takes the place of TCP for clients. Its listeners must have TCP addresses.
	Listen func(address string) net.Listener
	// ClusterNetwork takes the place of TCP and TLS between members.
	ClusterNetwork mesh.Network
	// LogForTheAbsent, unless it is 0, replaces the bytes of log kept for replicas that are away.
	LogForTheAbsent int64
	// LinkFinishTime, unless it is 0, replaces the time that a link has to finish when it is stopped.
	LinkFinishTime time.Duration
	// Committing is as in persist.Options.
	Committing func(bytes int) (committed func())
	// Running is told each time that the node is ready for clients, and with nil before it stops.
	Running func(*Insides)
}

// Insides are for what no client can see, such as a follower's replica.
type Insides struct {
	Store    *persist.Store
	Budget   *queue.Budget
	Topology *topology.Topology
	Cluster  *cluster.Node // nil on a single node
}

type key struct{}

// With returns a context for broker.StartContext.
func With(ctx context.Context, p Parts) context.Context { return context.WithValue(ctx, key{}, p) }

// From returns parts that have a Clock, UsedMemory and Running.
func From(ctx context.Context) Parts {
	p, _ := ctx.Value(key{}).(Parts)
	if p.Clock == nil {
		p.Clock = clock.System{}
	}
	if p.UsedMemory == nil {
		p.UsedMemory = resource.UsedMemory
	}
	if p.Running == nil {
		p.Running = func(*Insides) {}
	}
	return p
}

// Watch returns a listener that calls Accepted.
func (p Parts) Watch(l net.Listener) net.Listener {
	if p.Accepted == nil {
		return l
	}
	return watched{l, p.Accepted}
}

type watched struct {
	net.Listener
	accepted func(net.Conn) net.Conn
}

func (w watched) Accept() (net.Conn, error) {
	conn, err := w.Listener.Accept()
	if err == nil {
		conn = w.accepted(conn)
	}
	return conn, err
}
