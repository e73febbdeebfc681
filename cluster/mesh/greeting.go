package mesh

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"time"

	"github.com/leveret/leveret/internal/clock"
)

const (
	greetingTimeout = 2 * time.Second
	// maxGreetings bounds the accepted connections that have yet to say who they are.
	maxGreetings = 256
)

// For these reasons a cluster has no place for a node.
var (
	ErrRemoved  = errors.New("this node was removed from its cluster. To join again, start it on an empty data folder")
	ErrOutdated = errors.New("this node's data folder is an older copy of a cluster's member, which would undo what that member has promised since. " +
		"If the cluster runs, start on an empty folder; if it is lost, see leveret detach --help")
)

// IsExpulsion reports whether the cluster has refused this node for good.
func IsExpulsion(err error) bool { return errors.Is(err, ErrRemoved) || errors.Is(err, ErrOutdated) }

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

// The end that accepts.

func (m *Mesh) acceptLoop() {
	ungreeted := make(chan struct{}, maxGreetings)
	greeted := func() { <-ungreeted }
	for m.ctx.Err() == nil {
		conn, err := m.listener.Accept()
		if err != nil {
			clock.Sleep(m.ctx, redialPause)
			continue
		}
		select {
		case ungreeted <- struct{}{}:
			m.running.Go(func() { m.accept(conn, greeted) })
		default:
			hangUp(conn)
		}
	}
}

// accept calls greeted once it waits for the greeting no longer.
func (m *Mesh) accept(conn net.Conn, greeted func()) {
	defer hangUp(conn)
	spare := hangUpWith(m.ctx, conn)
	defer spare()

	var g greeting
	_ = conn.SetDeadline(time.Now().Add(greetingTimeout)) // it fails only if the read does
	err := Receive(conn, &g)
	greeted()
	if err != nil {
		m.warnOfStranger(conn, err)
		return
	}

	serve, a := m.admit(g)
	if serve != nil && m.isOutdated(g.Purpose, g.From, g.introduction) {
		serve = nil
		a = answer{Refusal: "it knows this node to have stored more", Outdated: true}
	}
	a.introduction = m.introduce()
	if err := Send(conn, a); err != nil {
		m.warnOfStranger(conn, err)
		return
	}
	if serve == nil {
		return
	}
	if err := conn.SetDeadline(time.Time{}); err == nil {
		serve(conn, g.From)
	}
}

func (m *Mesh) warnOfStranger(conn net.Conn, err error) {
	if !errors.Is(err, io.EOF) && m.ctx.Err() == nil {
		m.warnings.Warn().Stringer("peer", conn.RemoteAddr()).Err(err).Msg("a connection to the cluster port was turned away")
	}
}

// admit returns either a handler or a refusal, in which "it" is this node.
func (m *Mesh) admit(g greeting) (Handler, answer) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	serve := m.handlers[g.Purpose]
	if g.Purpose == forPeer && m.member.Self != 0 {
		serve = func(conn net.Conn, from NodeID) { m.serve(m.newPeerConn(conn, g.Knows, g.Via), from) }
	}
	if err := m.checkLevel(g.Knows); err != nil {
		m.warnings.Warn().Uint16("node", uint16(g.From)).Err(err).Msg("a node was turned away")
		return nil, answer{Refusal: err.Error()}
	}
	switch {
	case g.Protocol != protocol:
		return nil, answer{Refusal: fmt.Sprintf("it speaks cluster protocol %d, and this node %d", protocol, g.Protocol)}
	case serve == nil || m.muted:
		return nil, answer{Refusal: "it is not ready"}
	case g.Purpose == ForJoining:
		return serve, answer{}
	case g.Cluster != m.member.Cluster:
		return nil, answer{Refusal: "it belongs to another cluster"}
	case g.From <= m.lastID && m.peers[g.From] == nil:
		return nil, answer{Refusal: "it has removed this node", Removed: true}
	case g.To != m.member.Self:
		return nil, answer{Refusal: "another member has taken its address"}
	}
	return serve, answer{}
}

// The end that dials.

// dialed is a connection whose greeting was accepted.
type dialed struct {
	net.Conn
	knows Level  // the highest that the other end does
	via   NodeID // the third node that carries it, or 0
	spare func() bool
}

func (c *dialed) Close() error {
	c.spare()
	hangUp(c.Conn)
	return nil
}

// Open connects to a member, by the same way as its peer connection. The caller
// closes the connection, or else Close does.
func (m *Mesh) Open(ctx context.Context, to NodeID, purpose Purpose) (net.Conn, error) {
	if via := m.Via(to); via != 0 {
		return asConn(m.dialVia(ctx, via, to, purpose))
	}
	return asConn(m.dialDirect(ctx, to, purpose))
}

// OpenToJoin connects to any node, for ForJoining.
func (m *Mesh) OpenToJoin(ctx context.Context, address string) (net.Conn, error) {
	return asConn(m.dial(ctx, address, 0, ForJoining))
}

// asConn keeps a nil pointer out of the interface.
func asConn(conn *dialed, err error) (net.Conn, error) {
	if err != nil {
		return nil, err
	}
	return conn, nil
}

func (m *Mesh) dialDirect(ctx context.Context, to NodeID, purpose Purpose) (*dialed, error) {
	address := m.addressOf(to)
	if address == "" {
		return nil, fmt.Errorf("node %d has no known address", to)
	}
	return m.dial(ctx, address, to, purpose)
}

func (m *Mesh) dial(ctx context.Context, address string, to NodeID, purpose Purpose) (*dialed, error) {
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	stopFollowingMesh := context.AfterFunc(m.ctx, cancel)
	defer stopFollowingMesh()
	conn, err := m.network.Dial(ctx, address)
	if err != nil {
		return nil, err
	}
	return m.greet(ctx, conn, address, greeting{Purpose: purpose, To: to})
}

// greet fills in what g says of this node. It closes the connection if it fails.
func (m *Mesh) greet(ctx context.Context, conn net.Conn, address string, g greeting) (*dialed, error) {
	g.Protocol = protocol
	g.introduction = m.introduce()
	m.mu.RLock()
	g.Cluster = m.member.Cluster
	g.From = m.member.Self
	m.mu.RUnlock()

	a, err := exchangeGreeting(ctx, conn, address, g)
	if err == nil {
		err = m.checkAnswer(address, g, a)
	}
	if err != nil {
		hangUp(conn)
		return nil, err
	}
	return &dialed{Conn: conn, knows: a.Knows, via: g.Via, spare: hangUpWith(m.ctx, conn)}, nil
}

func exchangeGreeting(ctx context.Context, conn net.Conn, address string, g greeting) (a answer, err error) {
	spare := hangUpWith(ctx, conn)
	err = Send(conn, g)
	if err == nil {
		err = Receive(conn, &a)
	}
	if inTime := spare(); !inTime {
		err = fmt.Errorf("%s does not answer", address)
	}
	return a, err
}

func (m *Mesh) checkAnswer(address string, g greeting, a answer) error {
	switch {
	case a.Removed:
		return ErrRemoved
	case a.Outdated:
		return ErrOutdated
	case a.Refusal != "":
		return fmt.Errorf("%s refuses: %s", address, a.Refusal)
	case m.isOutdated(g.Purpose, g.To, a.introduction):
		return fmt.Errorf("%s has started on an older copy of its data folder", address)
	}
	return m.checkLevel(a.Knows)
}
