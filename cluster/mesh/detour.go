package mesh

import (
	"context"
	"errors"
	"io"
	"net"
	"time"
)

// Two nodes that cannot reach each other keep their link through a third, which
// passes on the bytes of each connection between them. To all above the mesh it is
// a link like any other. It goes down once more when the direct way is back.
const (
	// steadyAfter is the age of a link that a detour may use. Were it younger,
	// the direct attempt that has just failed might only have come too early.
	steadyAfter = greetingTimeout + Silence/2
	// detourPause spaces the searches for a detour, which are in vain while a node is down.
	detourPause = Silence
	// The direct way is tried every probePause, and taken after so many successes in a row.
	probePause, probesNeeded = 2 * Silence, 2
)

var errNoDetour = errors.New("no third node reaches it either")

// canCarry reports whether a detour may use a link, which may be nil.
func (l *link) canCarry() bool {
	return l != nil && l.conn != nil && l.via == 0 && time.Since(l.since) >= steadyAfter
}

// findDetour opens a link through any node that has a direct one with both ends.
func (m *Mesh) findDetour(ctx context.Context, to NodeID) (*opened, error) {
	for _, via := range m.Connected() {
		if !m.link(via).canCarry() {
			continue
		}
		conn, err := m.openVia(ctx, via, to, forLink)
		if err == nil || isExpulsion(err) {
			return conn, err
		}
	}
	return nil, errNoDetour
}

func (m *Mesh) openVia(ctx context.Context, via, to NodeID, purpose Purpose) (*opened, error) {
	conn, err := m.openDirect(ctx, via, forDetour)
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
	if Receive(Patient{near, greetingTimeout}, &to) != nil || !m.link(to).canCarry() {
		return
	}
	// From here on the two ends set the limits.
	if near.SetDeadline(time.Time{}) != nil {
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

// awaitDirectWay ends a link that takes a detour, once it need not.
func (m *Mesh) awaitDirectWay(l *link, to NodeID) {
	defer l.cancel()
	for successes := 0; successes < probesNeeded; {
		select {
		case <-time.After(probePause):
		case <-l.ctx.Done():
			return
		}
		conn, err := m.openDirect(l.ctx, to, ForHTTP) // any purpose but forLink, which would replace the link
		if err != nil {
			successes = 0
			continue
		}
		_ = conn.Close()
		successes++
	}
}

// Via returns the node through which the link to another goes, or 0.
func (m *Mesh) Via(id NodeID) NodeID {
	if l := m.link(id); l != nil {
		return l.via
	}
	return 0
}
