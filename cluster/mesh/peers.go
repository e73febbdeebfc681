package mesh

import (
	"context"
	"errors"
	"time"

	"github.com/leveret/leveret/internal/clock"
)

const (
	redialPause = 100 * time.Millisecond
	// membershipCheckPause spaces the questions to a newer node that does not dial.
	membershipCheckPause = 2 * Silence
)

// peer is a member, which may be this node. The mesh's lock guards it.
type peer struct {
	address     string
	stopDialing func() // nil until its dial loop runs
	// up is nil while the peer is down. latest also covers a connection that is starting or ending.
	up     *peerConn
	latest *peerConn
}

// SetPeers gives the members' addresses. Any other id up to lastID has been removed.
func (m *Mesh) SetPeers(addresses map[NodeID]string, lastID NodeID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastID = lastID
	for id := range m.peers {
		_, stays := addresses[id]
		if !stays && id <= lastID && id != m.member.Self {
			m.removePeer(id)
		}
	}
	for id, address := range addresses {
		if m.peers[id] == nil {
			m.peers[id] = &peer{}
		}
		p := m.peers[id]
		p.address = address
		if p.stopDialing == nil && id != m.member.Self && m.ctx.Err() == nil {
			ctx, cancel := context.WithCancel(m.ctx)
			p.stopDialing = cancel
			m.running.Go(func() { m.dialLoop(ctx, id) })
		}
	}
}

// removePeer needs m.mu.
func (m *Mesh) removePeer(id NodeID) {
	p := m.peers[id]
	delete(m.peers, id)
	if p.latest != nil {
		p.latest.end()
	}
	if p.stopDialing != nil {
		p.stopDialing()
	}
}

func (m *Mesh) addressOf(id NodeID) string {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.peers[id]; p != nil {
		return p.address
	}
	return ""
}

// dialLoop keeps up the connection to an older node. A newer node dials by itself,
// unless it has removed this one, which would then never hear. So it is asked now and then.
func (m *Mesh) dialLoop(ctx context.Context, to NodeID) {
	isOlder := to < m.member.Self
	pause := membershipCheckPause
	if isOlder {
		pause = redialPause
	}
	var detourSoughtAt time.Time
	for ; ctx.Err() == nil; clock.Sleep(m.ctx, pause) {
		if m.Up(to) || m.isMuted() {
			continue
		}
		var err error
		if isOlder {
			err = m.connect(ctx, to, &detourSoughtAt)
		} else {
			err = m.probe(ctx, to)
		}
		switch {
		case IsExpulsion(err):
			m.member.Expelled(err)
			return
		case errors.Is(err, ErrWrongSecret):
			m.warnings.Warn().Uint16("node", uint16(to)).Err(err).Msg("cannot reach a member")
		case err != nil:
			m.log.Debug().Uint16("node", uint16(to)).Err(err).Msg("cannot reach a member")
		}
	}
}

// probe greets a node directly, and hangs up. Any purpose would do but forPeer, which replaces the peer connection.
func (m *Mesh) probe(ctx context.Context, to NodeID) error {
	conn, err := m.dialDirect(ctx, to, ForHTTP)
	if err != nil {
		return err
	}
	return conn.Close()
}

// connect makes a peer connection, and returns nil when that has ended.
func (m *Mesh) connect(ctx context.Context, to NodeID, detourSoughtAt *time.Time) error {
	conn, err := m.dialDirect(ctx, to, forPeer)
	needsDetour := err != nil && !IsExpulsion(err)
	if needsDetour && m.Level() >= SecondLevel && time.Since(*detourSoughtAt) >= detourPause {
		*detourSoughtAt = time.Now()
		detour, detourErr := m.findDetour(ctx, to)
		if !errors.Is(detourErr, errNoDetour) {
			conn, err = detour, detourErr
		}
	}
	if err != nil {
		return err
	}
	c := m.newPeerConn(conn, conn.knows, conn.via)
	if c.via != 0 {
		m.running.Go(func() { m.awaitDirectWay(c, to) })
	}
	m.serve(c, to)
	return conn.Close()
}

// serve runs a peer connection, whichever end has dialed, once any older one to the same peer has ended.
func (m *Mesh) serve(c *peerConn, id NodeID) {
	defer close(c.done)
	defer c.end()
	context.AfterFunc(c.ctx, c.interrupt)

	p, older := m.adopt(c, id)
	if p == nil {
		return
	}
	if older != nil {
		older.end()
		<-older.done
	}
	m.running.Go(c.writeLoop)
	m.setUp(id, p, c)
	err := m.readLoop(c, id)
	c.end()
	m.setUp(id, p, nil)
	if m.ctx.Err() == nil {
		m.log.Debug().Uint16("node", uint16(id)).Err(err).Msg("a peer connection ended")
	}
}

// adopt makes c a peer's latest connection. It returns no peer if there is to be none.
func (m *Mesh) adopt(c *peerConn, id NodeID) (p *peer, older *peerConn) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.peers[id] == nil && id > m.lastID {
		m.peers[id] = &peer{} // it joined while this node was away
	}
	p = m.peers[id]
	if p == nil || m.muted {
		return nil, nil
	}
	older = p.latest
	p.latest = c
	return p, older
}

// setUp takes nil for a peer that is down.
func (m *Mesh) setUp(id NodeID, p *peer, c *peerConn) {
	m.mu.Lock()
	p.up = c
	if c != nil {
		m.tellLevel(c)
	}
	m.mu.Unlock()
	m.member.Changed(id, c != nil)
}

// Mute ends all peer connections and keeps them down, or lets them come back.
func (m *Mesh) Mute(muted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.muted = muted
	if !muted {
		return
	}
	for _, p := range m.peers {
		if p.latest != nil {
			p.latest.end()
		}
	}
}

func (m *Mesh) isMuted() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.muted
}

// connTo returns nil for a peer that is down.
func (m *Mesh) connTo(id NodeID) *peerConn {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.peers[id]; p != nil {
		return p.up
	}
	return nil
}

// Up reports whether there is a peer connection to a node.
func (m *Mesh) Up(id NodeID) bool { return m.connTo(id) != nil }

// Connected returns the nodes that are up, this one among them, in no order.
func (m *Mesh) Connected() (ids []NodeID) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for id, p := range m.peers {
		if p.up != nil {
			ids = append(ids, id)
		}
	}
	return ids
}
