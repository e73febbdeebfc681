// Package rig lets tests replace a node's disk and clock, and see its sockets.
// The parts travel in a context, so that package broker need not export them.
package rig

import (
	"context"
	"net"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/queue"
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
}

type key struct{}

// With returns a context for broker.StartContext.
func With(ctx context.Context, p Parts) context.Context { return context.WithValue(ctx, key{}, p) }

// From returns parts that have a Clock and UsedMemory.
func From(ctx context.Context) Parts {
	p, _ := ctx.Value(key{}).(Parts)
	if p.Clock == nil {
		p.Clock = clock.System{}
	}
	if p.UsedMemory == nil {
		p.UsedMemory = resource.UsedMemory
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
