// Package mesh connects the nodes of a cluster, and knows nothing of what they say.
//
// Each pair of nodes has one peer connection, for both directions, which the newer
// node dials. While it is up, its frames arrive once and in order. When any may be
// lost, both ends are told that it went down. A node is also its own peer, so
// callers need no second path for it. Long transfers and HTTP get connections of
// their own, which hold up no frame.
//
// Every connection begins with a greeting (greeting.go), which keeps out strangers,
// removed members and builds that are too old for the cluster's Level.
package mesh

import (
	"context"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"
)

// NodeID names a member for good: none is given out twice, and a newer member has a higher one. 0 is no node.
type NodeID uint16

// Membership is who a node is, and what it does with its peer connections. For
// one peer, the calls come one at a time. They must wait for nothing but the disk.
type Membership struct {
	Cluster string
	Self    NodeID
	// Receive owns the payload. An error ends the connection.
	Receive func(from NodeID, kind Kind, payload []byte) error
	Changed func(peer NodeID, up bool)
	// Expelled is given ErrRemoved or ErrOutdated.
	Expelled func(why error)
	// Start is the count with which the node has started, and IsOutdated judges a peer's.
	Start      PromiseCount
	IsOutdated func(peer NodeID, start PromiseCount) bool
}

// Handler serves a connection whose greeting was accepted. It is closed afterwards.
type Handler func(conn net.Conn, from NodeID)

// Mesh is safe for concurrent use.
type Mesh struct {
	network  Network
	listener net.Listener
	log      zerolog.Logger
	warnings zerolog.Logger // strangers and retries must not flood the log
	ctx      context.Context
	cancel   func()
	running  sync.WaitGroup
	knows    Level
	level    atomic.Uint32 // changes under mu

	// mu guards the rest, and comes before a peer connection's lock.
	mu       sync.RWMutex
	handlers map[Purpose]Handler
	member   Membership // empty until Start, and fixed from then on
	peers    map[NodeID]*peer
	lastID   NodeID // the highest that this node knows to be given out
	muted    bool
}

// Listen returns a mesh that answers nothing until Handle or Start. It tells its peers that it knows the given level.
func Listen(network Network, knows Level, log zerolog.Logger) (*Mesh, error) {
	listener, err := network.Listen()
	if err != nil {
		return nil, err
	}
	m := &Mesh{
		network:  network,
		listener: listener,
		log:      log,
		warnings: log.Sample(&zerolog.BurstSampler{Burst: 3, Period: 10 * time.Second}),
		knows:    knows,
		handlers: map[Purpose]Handler{},
		peers:    map[NodeID]*peer{},
	}
	m.level.Store(uint32(FirstLevel))
	m.handlers[forDetour] = m.carry
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.running.Go(m.acceptLoop)
	return m, nil
}

// Handle has each connection for a purpose served.
func (m *Mesh) Handle(purpose Purpose, serve Handler) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[purpose] = serve
}

// Start makes the node a member, connected to itself.
func (m *Mesh) Start(member Membership) {
	self := m.newPeerConn(nil, m.knows, 0)
	m.mu.Lock()
	m.member = member
	m.peers[member.Self] = &peer{up: self}
	m.mu.Unlock()
	m.running.Go(func() { m.selfLoop(self) })
}

// Close returns when no handler runs any more.
func (m *Mesh) Close() {
	m.cancel()
	_ = m.listener.Close()
	m.running.Wait()
}

// hangUp does not wait to say goodbye, as TLS would.
func hangUp(conn net.Conn) {
	if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = wrapped.NetConn()
	}
	_ = conn.Close()
}

// hangUpWith hangs up when a context ends, unless spare is called before.
func hangUpWith(ctx context.Context, conn net.Conn) (spare func() (inTime bool)) {
	return context.AfterFunc(ctx, func() { hangUp(conn) })
}

// Patient gives each read and write of a connection its own time limit.
type Patient struct {
	net.Conn
	Limit time.Duration
}

func (c Patient) Read(p []byte) (int, error) {
	if err := c.SetReadDeadline(time.Now().Add(c.Limit)); err != nil {
		return 0, err
	}
	return c.Conn.Read(p)
}

func (c Patient) Write(p []byte) (int, error) {
	if err := c.SetWriteDeadline(time.Now().Add(c.Limit)); err != nil {
		return 0, err
	}
	return c.Conn.Write(p)
}
