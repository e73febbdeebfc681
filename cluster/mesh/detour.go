package mesh

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// Two nodes that cannot reach each other connect through a third, which passes on
// the bytes of each connection between them. To all above the mesh it is a peer
// connection like any other. It goes down once more when the direct way is back.
const (
	// steadyAfter is the age of a connection that a detour may use. Were it younger,
	// the direct attempt that has just failed might only have come too early.
	steadyAfter = greetingTimeout + Silence/2
	// detourPause spaces the searches for a detour, which are in vain while a node is down.
	detourPause = Silence
	// The direct way is tried every probePause, and taken after so many successes in a row.
	probePause   = 2 * Silence
	probesNeeded = 2
)

var errNoDetour = errors.New("no third node reaches it either")

// canCarry reports whether a detour may use a peer connection, which may be nil.
func (c *peerConn) canCarry() bool {
	return c != nil && !c.isToSelf() && c.via == 0 && time.Since(c.since) >= steadyAfter
}

// findDetour makes a peer connection through any node that has a direct one with both ends.
func (m *Mesh) findDetour(ctx context.Context, to NodeID) (*dialed, error) {
	for _, via := range m.Connected() {
		if !m.connTo(via).canCarry() {
			continue
		}
		conn, err := m.dialVia(ctx, via, to, forPeer)
		if err == nil || IsExpulsion(err) {
			return conn, err
		}
	}
	return nil, errNoDetour
}

func (m *Mesh) dialVia(ctx context.Context, via, to NodeID, purpose Purpose) (*dialed, error) {
	conn, err := m.dialDirect(ctx, via, forDetour)
	if err != nil {
		return nil, err
	}
	if err := Send(conn, to); err != nil {
		hangUp(conn)
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, greetingTimeout)
	defer cancel()
	return m.greet(ctx, conn, m.addressOf(to), greeting{Purpose: purpose, To: to, Via: via})
}

// carry is the third node's part. It hangs up if it has no way on.
func (m *Mesh) carry(near net.Conn, _ NodeID) {
	var to NodeID
	if err := Receive(Patient{near, greetingTimeout}, &to); err != nil {
		return
	}
	if !m.connTo(to).canCarry() {
		return
	}
	// From here on the two ends set the limits.
	if err := near.SetDeadline(time.Time{}); err != nil {
		return
	}
	ctx, cancel := context.WithTimeout(m.ctx, greetingTimeout)
	defer cancel()
	far, err := m.network.Dial(ctx, m.addressOf(to))
	if err != nil {
		return
	}
	pass := func(dst, src net.Conn) {
		_, _ = io.Copy(dst, src) // the two ends find out for themselves
		hangUp(near)
		hangUp(far)
	}
	m.running.Go(func() { pass(near, far) })
	pass(far, near)
}

// awaitDirectWay ends a peer connection that takes a detour, once it need not.
func (m *Mesh) awaitDirectWay(c *peerConn, to NodeID) {
	defer c.end()
	for successes := 0; successes < probesNeeded; {
		select {
		case <-time.After(probePause):
		case <-c.ctx.Done():
			return
		}
		if err := m.probe(c.ctx, to); err != nil {
			successes = 0
			continue
		}
		successes++
	}
}

// Via returns the node through which the peer connection to another goes, or 0.
func (m *Mesh) Via(id NodeID) NodeID {
	if c := m.connTo(id); c != nil {
		return c.via
	}
	return 0
}
