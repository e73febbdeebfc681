package mesh

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	heartbeatInterval = 100 * time.Millisecond
	// Silence is how long a peer may send nothing before its link is down.
	Silence     = time.Second
	redialPause = 100 * time.Millisecond
	// MaxFrame holds the largest import.
	MaxFrame = 1 << 30
	// roomBytes is how much may wait for a link before senders that can wait do.
	roomBytes = 4 << 20
	// maxWaitingBytes ends a link whose peer talks and does not listen.
	maxWaitingBytes = 2 * MaxFrame
)

// Kind tells frames apart. 0 is a heartbeat.
type Kind uint8

// The kinds, by the part of the cluster that takes them.
const (
	RaftFrame Kind = iota + 1
	ResignFrame
	TransferFrame
	RequestsFrame
	EventsFrame
	ReportsFrame
	PieceFrame
	ReplyFrame
	AppliedFrame
	SettledFrame
	CallFrame
	AnswerFrame
	AlarmsFrame

	// These are sent only at the SecondLevel.
	LevelFrame
	LoanFrame
	LoanAnswerFrame
	LoanEndFrame
	PromiseCountFrame
)

// Membership is who a node is, and what it does with its links. For one peer,
// the calls come one at a time. They must wait for nothing but the disk.
type Membership struct {
	Cluster string
	Self    NodeID
	// Receive owns the payload. An error ends the link.
	Receive func(from NodeID, kind Kind, payload []byte) error
	Changed func(peer NodeID, up bool)
	// Expelled is given ErrRemoved or ErrOutdated.
	Expelled func(why error)
	// Start is the count with which the node has started, and IsOutdated judges a peer's.
	Start      PromiseCount
	IsOutdated func(peer NodeID, start PromiseCount) bool
}

type peer struct {
	address string
	forget  func()
	// link is nil while the peer is down. last also covers one that is starting or ending.
	link, last *link
}

type link struct {
	conn   net.Conn // nil for the node's link to itself
	knows  Level    // the highest that the peer knows
	via    NodeID   // the third node that carries it, or 0
	since  time.Time
	ctx    context.Context
	cancel func()
	ended  chan struct{}
	wake   chan struct{}

	mu      sync.Mutex
	waiting []frame
	bytes   int
	room    chan struct{}
}

type frame struct {
	kind  Kind
	parts [][]byte
	size  int
	task  func() // in place of the rest, on the node's link to itself
}

func (m *Mesh) newLink(conn net.Conn, knows Level, via NodeID) *link {
	l := &link{conn: conn, knows: max(knows, FirstLevel), via: via, since: time.Now(), ended: make(chan struct{}), wake: make(chan struct{}, 1)}
	l.ctx, l.cancel = context.WithCancel(m.ctx)
	return l
}

// Start makes the node a member, with a link to itself.
func (m *Mesh) Start(member Membership) {
	self := m.newLink(nil, m.knows, 0)
	m.mu.Lock()
	m.member = member
	m.peers[member.Self] = &peer{link: self}
	m.mu.Unlock()
	m.running.Go(func() {
		for m.ctx.Err() == nil {
			for _, f := range self.take(nil) {
				if f.task != nil {
					f.task()
				} else if err := member.Receive(member.Self, f.kind, slices.Concat(f.parts...)); err != nil {
					panic(err)
				}
				self.sent(f.size)
			}
		}
	})
}

// SetPeers gives the members' addresses. Any other id up to lastID has been removed.
func (m *Mesh) SetPeers(addresses map[NodeID]string, lastID NodeID) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.lastID = lastID
	for id, p := range m.peers {
		if _, stays := addresses[id]; !stays && id <= lastID && id != m.member.Self {
			if delete(m.peers, id); p.last != nil {
				p.last.cancel()
			}
			if p.forget != nil {
				p.forget()
			}
		}
	}
	for id, address := range addresses {
		if m.peers[id] == nil {
			m.peers[id] = &peer{}
		}
		p := m.peers[id]
		if p.address = address; p.forget == nil && id != m.member.Self && m.ctx.Err() == nil {
			var ctx context.Context
			ctx, p.forget = context.WithCancel(m.ctx)
			m.running.Go(func() { m.dialLoop(ctx, id) })
		}
	}
}

// dialLoop only asks a newer node, now and then, whether this one is still a member.
func (m *Mesh) dialLoop(ctx context.Context, to NodeID) {
	purpose, pause := forLink, redialPause
	if to > m.member.Self {
		purpose, pause = ForHTTP, 2*Silence
	}
	var searched time.Time // for a detour
	for ; ctx.Err() == nil; m.pause(pause) {
		if m.Up(to) || m.isMuted() {
			continue
		}
		conn, err := m.openDirect(ctx, to, purpose)
		needsDetour := purpose == forLink && err != nil && !isExpulsion(err)
		if needsDetour && m.Level() >= SecondLevel && time.Since(searched) >= detourPause {
			searched = time.Now()
			around, detourErr := m.findDetour(ctx, to)
			if !errors.Is(detourErr, errNoDetour) {
				conn, err = around, detourErr
			}
		}
		switch {
		case isExpulsion(err):
			m.member.Expelled(err)
			return
		case errors.Is(err, ErrWrongSecret):
			m.warnings.Warn().Uint16("node", uint16(to)).Err(err).Msg("cannot reach a member")
		case err != nil:
			m.log.Debug().Uint16("node", uint16(to)).Err(err).Msg("cannot reach a member")
		default:
			if purpose == forLink {
				m.serveDialed(conn, to)
			}
			_ = conn.Close()
		}
	}
}

func (m *Mesh) serveDialed(conn *opened, to NodeID) {
	l := m.newLink(conn, conn.knows, conn.via)
	if l.via != 0 {
		m.running.Go(func() { m.awaitDirectWay(l, to) })
	}
	m.serve(l, to)
}

func (m *Mesh) isMuted() bool {
	m.mu.RLock()
	defer m.mu.RUnlock()
	return m.muted
}

// Mute takes all links down and keeps them so, or lets them come back.
func (m *Mesh) Mute(muted bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.muted = muted
	for _, p := range m.peers {
		if muted && p.last != nil {
			p.last.cancel()
		}
	}
}

// serve runs a link, in place of any older one to the same peer.
func (m *Mesh) serve(l *link, id NodeID) {
	defer close(l.ended)
	defer l.cancel()
	context.AfterFunc(l.ctx, func() { _ = l.conn.SetDeadline(time.Now()); hangUp(l.conn) })
	m.mu.Lock()
	if m.peers[id] == nil && id > m.lastID {
		m.peers[id] = &peer{} // it joined while this node was away
	}
	p := m.peers[id]
	if p == nil || m.muted {
		m.mu.Unlock()
		return
	}
	older := p.last
	p.last = l
	m.mu.Unlock()
	if older != nil {
		older.cancel()
		<-older.ended
	}
	m.running.Go(l.writeLoop)
	m.setLink(id, p, l)
	err := m.readLoop(l, id)
	l.cancel()
	m.setLink(id, p, nil)
	if m.ctx.Err() == nil {
		m.log.Debug().Uint16("node", uint16(id)).Err(err).Msg("a link ended")
	}
}

func (m *Mesh) setLink(id NodeID, p *peer, l *link) {
	m.mu.Lock()
	p.link = l
	if l != nil {
		m.tellLevel(l)
	}
	m.mu.Unlock()
	m.member.Changed(id, l != nil)
}

func (m *Mesh) readLoop(l *link, from NodeID) error {
	in := bufio.NewReaderSize(Patient{l.conn, Silence}, 64<<10)
	for l.ctx.Err() == nil {
		data, err := readFrame(in, MaxFrame)
		if err == nil && len(data) > 0 {
			err = m.member.Receive(from, Kind(data[0]), data[1:])
		}
		if err != nil {
			return err
		}
	}
	return l.ctx.Err()
}

func (l *link) writeLoop() {
	defer l.cancel()
	out, beat := bufio.NewWriterSize(l.conn, 64<<10), time.NewTicker(heartbeatInterval)
	defer beat.Stop()
	for l.ctx.Err() == nil {
		frames := l.take(beat.C)
		if len(frames) == 0 {
			_, _ = out.Write(make([]byte, 4)) // Flush has the error
		}
		for _, f := range frames {
			_, _ = out.Write(append(binary.BigEndian.AppendUint32(out.AvailableBuffer(), uint32(f.size+1)), byte(f.kind)))
			for _, part := range f.parts {
				_, _ = out.Write(part)
			}
			l.sent(f.size)
		}
		if out.Flush() != nil {
			return
		}
	}
}

func (l *link) take(beat <-chan time.Time) (frames []frame) {
	select {
	case <-l.wake:
	case <-beat:
	case <-l.ctx.Done():
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	frames, l.waiting = l.waiting, nil
	return frames
}

func (l *link) sent(bytes int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.bytes -= bytes; l.room != nil && l.bytes < roomBytes {
		close(l.room)
		l.room = nil
	}
}

func (m *Mesh) link(to NodeID) *link {
	m.mu.RLock()
	defer m.mu.RUnlock()
	if p := m.peers[to]; p != nil {
		return p.link
	}
	return nil
}

// Up reports whether there is a link to a node.
func (m *Mesh) Up(id NodeID) bool { return m.link(id) != nil }

// Connected returns the nodes that are up, this one among them, in no order.
func (m *Mesh) Connected() (ids []NodeID) {
	m.mu.RLock()
	defer m.mu.RUnlock()
	for id, p := range m.peers {
		if p.link != nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// Send keeps the parts of a payload and never waits. It reports whether the link is up.
func (m *Mesh) Send(to NodeID, kind Kind, parts ...[]byte) bool {
	f := frame{kind: kind, parts: parts}
	for _, part := range parts {
		f.size += len(part)
	}
	return m.link(to).add(f)
}

// Post runs a task in line with the frames that the node sends to itself, which saves encoding one.
func (m *Mesh) Post(task func()) {
	m.mu.RLock()
	self := m.member.Self
	m.mu.RUnlock()
	m.link(self).add(frame{task: task})
}

func (l *link) add(f frame) (up bool) {
	if l == nil {
		return false
	}
	l.mu.Lock()
	l.waiting, l.bytes = append(l.waiting, f), l.bytes+f.size
	overrun := int64(l.bytes) > maxWaitingBytes
	l.mu.Unlock()
	if overrun && l.conn != nil {
		l.cancel()
	}
	select {
	case l.wake <- struct{}{}:
	default:
	}
	return true
}

// Waiting returns the bytes that are not yet written to a node.
func (m *Mesh) Waiting(to NodeID) int {
	l := m.link(to)
	if l == nil {
		return 0
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.bytes
}

// AwaitRoom waits until a link has little to write, and reports whether it is still up.
func (m *Mesh) AwaitRoom(to NodeID) bool {
	l := m.link(to)
	if l == nil {
		return false
	}
	l.mu.Lock()
	if l.bytes >= roomBytes && l.room == nil {
		l.room = make(chan struct{})
	}
	room := l.room
	l.mu.Unlock()
	if room != nil {
		select {
		case <-room:
		case <-l.ctx.Done():
		}
	}
	return l.ctx.Err() == nil
}
