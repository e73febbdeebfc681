// Package session is all that a client does, whatever protocol it speaks:
// logging in, rights, limits, back-pressure, publishing and its confirms,
// transactions, consuming and settling, events, traces and counters. A protocol
// only parses what its client sends into calls on a Session, and formats what
// the session tells its Wire. Errors are *amqp.Error, whose reply codes another
// protocol maps to its own.
//
// A session has one goroutine, the one that reads its socket, called the reader
// here. It makes all calls unless a method says otherwise, and owns all state
// but that under the session's lock. Queues deliver, and commits confirm, by
// appending to the protocol's output under that lock. Other goroutines that need
// more post a function to the reader.
//
// The unit of work is one socket read. Publishes and settlements only gather
// until the protocol calls EndRead, before it reads again, or CatchUp, before any
// other request. Then they reach each queue in one call.
package session

import (
	"cmp"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// Options is what a Hub works with.
type Options struct {
	Topology *topology.Topology
	Store    *persist.Store
	Clock    queue.Clock
	Log      zerolog.Logger

	// NodeName is also the cluster's name, unless the topology has one.
	NodeName string
	// OwnersAfter is below the ids of the sessions, which no other node's may share.
	OwnersAfter vhost.Owner
	Limits      Limits
	Logins      *auth.Chain
	SASL        auth.SASL
}

// Hub is what the sessions of one node share, over all protocols. It is safe for concurrent use.
type Hub struct {
	Options
	Attempts auth.Attempts
	// InputMemory is for sockets' read buffers, and for publishes that are half received.
	InputMemory Allowance

	stopping context.Context
	stop     context.CancelFunc
	movers   sync.WaitGroup // see chunkMover

	alarm             atomic.Pointer[alarm]
	memoryShort       atomic.Bool
	diskShortSince    time.Time // Relieve's own
	transactionMemory Allowance
	loadedSteps       chan struct{} // see maxLoadedSteps
	holds             holdPool

	census    census
	consumers atomic.Int64
	incidents incidents

	mu        sync.Mutex
	sessions  map[*Session]struct{} // also those that have yet to log in
	lastOwner vhost.Owner
	traffic   map[string]*Traffic // by Protocol.Key
}

// NewHub returns a hub with no sessions.
func NewHub(o Options) *Hub {
	h := &Hub{
		Options:     o,
		loadedSteps: make(chan struct{}, maxLoadedSteps),
		holds:       holdPool{limit: int64(o.Limits.Unacked), waiting: map[*Consumer]struct{}{}},
		census:      census{open: map[*Session]struct{}{}, vhostConnections: counter{}, userConnections: counter{}, userChannels: counter{}},
		sessions:    map[*Session]struct{}{},
		lastOwner:   o.OwnersAfter,
		traffic:     map[string]*Traffic{},
	}
	h.stopping, h.stop = context.WithCancel(context.Background())
	h.InputMemory.Give(int(o.Limits.BufferMemory))
	h.transactionMemory.Give(int(o.Limits.BufferMemory))
	o.Topology.OnRevocation(h.revoke)
	return h
}

// ClusterName returns the name that clients are told.
func (h *Hub) ClusterName() string {
	return cmp.Or(h.Topology.GlobalText(topology.ClusterName), h.NodeName)
}

// Connect returns the session of a client that has just connected. LogIn and
// Open come next. End and Forget must follow, however far the client gets.
func (h *Hub) Connect(protocol *Protocol, wire Wire) *Session {
	s := &Session{hub: h, protocol: protocol, traffic: h.trafficOf(protocol.Key), wire: wire}
	s.posts.arrived = make(chan struct{}, 1)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lastOwner++
	s.owner = h.lastOwner
	h.sessions[s] = struct{}{}
	if h.isStopping() {
		s.Post(s.shutDown)
	}
	return s
}

func (h *Hub) forget(s *Session) {
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(h.sessions, s)
}

// Stopping returns a context that ends with Stop.
func (h *Hub) Stopping() context.Context { return h.stopping }

func (h *Hub) isStopping() bool { return h.stopping.Err() != nil }

// Stop has every session confirm what has been published, and end with
// CONNECTION_FORCED. It does not wait for that.
func (h *Hub) Stop() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.stop()
	for s := range h.sessions {
		s.Post(s.shutDown)
	}
}

// Wait returns once the commits that outlive their sessions have stopped. It is
// for after Stop, when the sessions have ended.
func (h *Hub) Wait() { h.movers.Wait() }
