// Package mesh connects the nodes of a cluster. Each pair has one link, which
// the newer node dials. While a link is up its frames arrive once and in
// order; when any may be lost, both ends are told that it went down. Long
// transfers and requests get connections of their own.
package mesh

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/internal/wire"
)

const (
	// Protocol is the form of a greeting. What follows one goes by the Level.
	Protocol = 1

	greetingTimeout = 2 * time.Second
	maxGreetings    = 256
	maxMessage      = 1 << 20
)

// NodeID names a member for good: none is given out twice. 0 is no node.
type NodeID uint16

// Purpose says what a connection is for.
type Purpose uint8

// Only ForJoining is open to a node that is not a member.
const (
	forLink Purpose = iota
	ForJoining
	ForSnapshot
	ForHTTP

	// These are asked for only at the SecondLevel.
	ForBodies
	forDetour
	ForVerifying
)

type greeting struct {
	Protocol int
	Purpose  Purpose
	Cluster  string
	From, To NodeID
	Via      NodeID `cbor:",omitempty"`
	introduction
}

type answer struct {
	Refusal  string
	Removed  bool
	Outdated bool `cbor:",omitempty"`
	introduction
}

// introduction is what each end of a connection says of itself. The first release says none of it.
type introduction struct {
	Knows Level        `cbor:",omitempty"`
	Start PromiseCount `cbor:",omitzero"`
}

// PromiseCount rises as a member stores votes and entries, so an older copy of its folder has a lower one.
type PromiseCount struct {
	Process uint64 // tells one start of the member from another
	Count   uint64
}

// For these reasons a cluster has no place for a node.
var (
	ErrRemoved  = errors.New("this node was removed from its cluster. To join again, start it on an empty data folder")
	ErrOutdated = errors.New("this node's data folder is an older copy of a cluster's member, which would undo what that member has promised since. " +
		"If the cluster runs, start on an empty folder; if it is lost, see leveret detach --help")
)

// isExpulsion reports whether the cluster has refused this node for good.
func isExpulsion(err error) bool { return errors.Is(err, ErrRemoved) || errors.Is(err, ErrOutdated) }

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
	level    atomic.Uint32

	mu       sync.RWMutex
	handlers map[Purpose]func(net.Conn, NodeID)
	member   Membership
	peers    map[NodeID]*peer
	lastID   NodeID
	muted    bool
}

// Listen returns a mesh that answers nothing until Handle or Start. It tells its peers that it knows the given level.
func Listen(network Network, knows Level, log zerolog.Logger) (*Mesh, error) {
	listener, err := network.Listen()
	if err != nil {
		return nil, err
	}
	m := &Mesh{
		network: network, listener: listener, log: log, warnings: log.Sample(&zerolog.BurstSampler{Burst: 3, Period: 10 * time.Second}),
		handlers: map[Purpose]func(net.Conn, NodeID){}, peers: map[NodeID]*peer{}, knows: knows,
	}
	m.level.Store(uint32(FirstLevel))
	m.handlers[forDetour] = m.carry
	m.ctx, m.cancel = context.WithCancel(context.Background())
	m.running.Go(m.acceptLoop)
	return m, nil
}

// Handle has each connection for a purpose served, and closed afterwards.
func (m *Mesh) Handle(purpose Purpose, serve func(conn net.Conn, from NodeID)) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.handlers[purpose] = serve
}

// Close returns when no handler runs any more.
func (m *Mesh) Close() {
	m.cancel()
	_ = m.listener.Close()
	m.running.Wait()
}

func (m *Mesh) acceptLoop() {
	greetings := make(chan struct{}, maxGreetings)
	for m.ctx.Err() == nil {
		conn, err := m.listener.Accept()
		if err != nil {
			m.pause(redialPause)
			continue
		}
		select {
		case greetings <- struct{}{}:
			m.running.Go(func() { m.accept(conn, greetings) })
		default:
			hangUp(conn)
		}
	}
}

func (m *Mesh) pause(d time.Duration) {
	select {
	case <-time.After(d):
	case <-m.ctx.Done():
	}
}

// hangUp does not wait to say goodbye, as TLS would.
func hangUp(conn net.Conn) {
	if wrapped, ok := conn.(interface{ NetConn() net.Conn }); ok {
		conn = wrapped.NetConn()
	}
	_ = conn.Close()
}

func (m *Mesh) accept(conn net.Conn, greetings <-chan struct{}) {
	defer hangUp(conn)
	defer context.AfterFunc(m.ctx, func() { hangUp(conn) })()
	var g greeting
	var serve func(net.Conn, NodeID)
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout))
	err := Receive(conn, &g)
	if <-greetings; err == nil {
		var a answer
		serve, a = m.admit(g)
		if serve != nil && m.isOutdated(g.Purpose, g.From, g.introduction) {
			serve, a = nil, answer{Refusal: "it knows this node to have stored more", Outdated: true}
		}
		a.introduction = m.introduce()
		err = Send(conn, a)
	}
	if err != nil && !errors.Is(err, io.EOF) && m.ctx.Err() == nil {
		m.warnings.Warn().Stringer("peer", conn.RemoteAddr()).Err(err).Msg("a connection to the cluster port was turned away")
	}
	if err == nil && serve != nil && conn.SetDeadline(time.Time{}) == nil {
		serve(conn, g.From)
	}
}

func (m *Mesh) admit(g greeting) (func(net.Conn, NodeID), answer) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	serve := m.handlers[g.Purpose]
	if g.Purpose == forLink && m.member.Self != 0 {
		serve = func(conn net.Conn, from NodeID) { m.serve(m.newLink(conn, g.Knows, g.Via), from) }
	}
	if err := m.checkLevel(g.Knows); err != nil {
		m.warnings.Warn().Uint16("node", uint16(g.From)).Err(err).Msg("a node was turned away")
		return nil, answer{Refusal: err.Error()}
	}
	switch {
	case g.Protocol != Protocol:
		return nil, answer{Refusal: fmt.Sprintf("it speaks cluster protocol %d, and this node %d", Protocol, g.Protocol)}
	case serve == nil || m.muted:
		return nil, answer{Refusal: "it is not ready"}
	case g.Purpose == ForJoining:
	case g.Cluster != m.member.Cluster:
		return nil, answer{Refusal: "it belongs to another cluster"}
	case g.From <= m.lastID && m.peers[g.From] == nil:
		return nil, answer{Refusal: "it has removed this node", Removed: true}
	case g.To != m.member.Self:
		return nil, answer{Refusal: "another member has taken its address"}
	}
	return serve, answer{}
}

func (m *Mesh) introduce() introduction {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return introduction{Knows: m.knows, Start: m.member.Start}
}

// isOutdated judges a peer. A node that asks to join is no member, and has promised nothing.
func (m *Mesh) isOutdated(purpose Purpose, id NodeID, other introduction) bool {
	m.mu.RLock()
	judge := m.member.IsOutdated
	m.mu.RUnlock()
	return purpose != ForJoining && judge != nil && judge(id, other.Start)
}

// Open connects to a member. The caller closes the connection, or else Close does.
func (m *Mesh) Open(ctx context.Context, to NodeID, purpose Purpose) (net.Conn, error) {
	var conn *opened
	var err error
	if via := m.Via(to); via != 0 {
		conn, err = m.openVia(ctx, via, to, purpose)
	} else {
		conn, err = m.openDirect(ctx, to, purpose)
	}
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (m *Mesh) openDirect(ctx context.Context, to NodeID, purpose Purpose) (*opened, error) {
	address := m.addressOf(to)
	if address == "" {
		return nil, fmt.Errorf("node %d has no known address", to)
	}
	return m.openAt(ctx, address, to, purpose)
}

func (m *Mesh) addressOf(id NodeID) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.peers[id]; p != nil {
		return p.address
	}
	return ""
}

// OpenToJoin connects to any node, for ForJoining.
func (m *Mesh) OpenToJoin(ctx context.Context, address string) (net.Conn, error) {
	conn, err := m.openAt(ctx, address, 0, ForJoining)
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (m *Mesh) openAt(ctx context.Context, address string, to NodeID, purpose Purpose) (*opened, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	defer context.AfterFunc(m.ctx, cancel)()
	conn, err := m.network.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return m.greet(ctx, conn, address, greeting{Purpose: purpose, To: to})
}

// greet fills in what g says of this node. It closes the connection if it fails.
func (m *Mesh) greet(ctx context.Context, conn net.Conn, address string, g greeting) (*opened, error) {
	g.Protocol = Protocol
	g.introduction = m.introduce()
	m.mu.RLock()
	g.Cluster, g.From = m.member.Cluster, m.member.Self
	m.mu.RUnlock()
	var a answer
	keep := context.AfterFunc(ctx, func() { hangUp(conn) })
	err := Send(conn, g)
	if err == nil {
		err = Receive(conn, &a)
	}
	switch {
	case !keep():
		err = fmt.Errorf("%s does not answer", address)
	case a.Removed:
		err = ErrRemoved
	case a.Outdated:
		err = ErrOutdated
	case a.Refusal != "":
		err = fmt.Errorf("%s refuses: %s", address, a.Refusal)
	case err == nil && m.isOutdated(g.Purpose, g.To, a.introduction):
		err = fmt.Errorf("%s has started on an older copy of its data folder", address)
	case err == nil:
		err = m.checkLevel(a.Knows)
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	return &opened{Conn: conn, knows: a.Knows, via: g.Via, forget: context.AfterFunc(m.ctx, func() { hangUp(conn) })}, nil
}

// opened is a connection whose greeting was accepted.
type opened struct {
	net.Conn
	knows  Level
	via    NodeID
	forget func() bool
}

func (c *opened) Close() error {
	c.forget()
	hangUp(c.Conn)
	return nil
}

// Send writes a small value after its length.
func Send(w io.Writer, value any) error {
	data := wire.Encode(value)
	_, err := w.Write(append(binary.BigEndian.AppendUint32(nil, uint32(len(data))), data...))
	return err
}

// Receive reads what Send wrote, and nothing beyond it.
func Receive(r io.Reader, into any) error {
	data, err := readFrame(r, maxMessage)
	if err != nil {
		return err
	}
	return wire.Decode(data, into)
}

func readFrame(r io.Reader, limit uint32) ([]byte, error) {
	var head [4]byte
	if _, err := io.ReadFull(r, head[:]); err != nil {
		return nil, err
	}
	size := binary.BigEndian.Uint32(head[:])
	if size > limit {
		return nil, fmt.Errorf("a frame of %d bytes is over the limit of %d", size, limit)
	}
	data := make([]byte, size)
	_, err := io.ReadFull(r, data)
	return data, err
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
