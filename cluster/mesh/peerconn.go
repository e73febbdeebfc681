package mesh

import (
	"bufio"
	"context"
	"encoding/binary"
	"net"
	"slices"
	"sync"
	"time"
)

const (
	heartbeatInterval = 100 * time.Millisecond
	// Silence is how long a peer may send nothing before it is down. Any bytes count, so bulk cannot starve heartbeats.
	Silence    = time.Second
	bufferSize = 64 << 10
	// roomBytes is how much may wait for a peer connection before senders that can wait do.
	roomBytes = 4 << 20
	// maxWaitingBytes ends the connection to a peer that talks and does not listen.
	maxWaitingBytes = 2 * maxFrame
)

// peerConn is one peer connection, from when it comes up until it goes down.
type peerConn struct {
	conn  net.Conn // nil for the node's connection to itself
	knows Level    // the highest that the peer knows
	via   NodeID   // the third node that carries it, or 0
	since time.Time
	ctx   context.Context
	end   func()        // ends ctx, and does not wait
	done  chan struct{} // closes once the member has been told of the end
	wake  chan struct{}

	// mu guards the rest.
	mu           sync.Mutex
	waiting      []frame
	waitingBytes int           // with those that are being written
	room         chan struct{} // what AwaitRoom waits on, or nil
}

type frame struct {
	kind  Kind
	parts [][]byte // of the payload
	size  int
	task  func() // in place of the rest, on the node's connection to itself
}

func (m *Mesh) newPeerConn(conn net.Conn, knows Level, via NodeID) *peerConn {
	c := &peerConn{
		conn:  conn,
		knows: max(knows, FirstLevel),
		via:   via,
		since: time.Now(),
		done:  make(chan struct{}),
		wake:  make(chan struct{}, 1),
	}
	c.ctx, c.end = context.WithCancel(m.ctx)
	return c
}

func (c *peerConn) isToSelf() bool { return c.conn == nil }

// interrupt ends a read or write that is under way.
func (c *peerConn) interrupt() {
	_ = c.conn.SetDeadline(time.Now())
	hangUp(c.conn)
}

// Send keeps the parts of a payload and never waits. It reports whether the peer is up.
func (m *Mesh) Send(to NodeID, kind Kind, parts ...[]byte) bool {
	c := m.connTo(to)
	if c == nil {
		return false
	}
	f := frame{kind: kind, parts: parts}
	for _, part := range parts {
		f.size += len(part)
	}
	c.add(f)
	return true
}

// Post runs a task in line with the frames that the node sends to itself, which saves encoding one.
func (m *Mesh) Post(task func()) {
	m.mu.RLock()
	self := m.member.Self
	m.mu.RUnlock()
	if c := m.connTo(self); c != nil {
		c.add(frame{task: task})
	}
}

func (c *peerConn) add(f frame) {
	c.mu.Lock()
	c.waiting = append(c.waiting, f)
	c.waitingBytes += f.size
	isOverrun := int64(c.waitingBytes) > maxWaitingBytes
	c.mu.Unlock()
	if isOverrun && !c.isToSelf() {
		c.end()
	}
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// take waits for frames. It returns none at a beat, or at the end.
func (c *peerConn) take(beat <-chan time.Time) []frame {
	select {
	case <-c.wake:
	case <-beat:
	case <-c.ctx.Done():
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	frames := c.waiting
	c.waiting = nil
	return frames
}

func (c *peerConn) noteSent(f frame) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.waitingBytes -= f.size
	if c.room != nil && c.waitingBytes < roomBytes {
		close(c.room)
		c.room = nil
	}
}

// writeLoop leaves the errors of its writes to Flush, which has the first.
func (c *peerConn) writeLoop() {
	defer c.end()
	out := bufio.NewWriterSize(c.conn, bufferSize)
	beat := time.NewTicker(heartbeatInterval)
	defer beat.Stop()
	for c.ctx.Err() == nil {
		frames := c.take(beat.C)
		if len(frames) == 0 {
			_, _ = out.Write(binary.BigEndian.AppendUint32(out.AvailableBuffer(), 0))
		}
		for _, f := range frames {
			head := binary.BigEndian.AppendUint32(out.AvailableBuffer(), uint32(1+f.size))
			_, _ = out.Write(append(head, byte(f.kind)))
			for _, part := range f.parts {
				_, _ = out.Write(part)
			}
			c.noteSent(f)
		}
		if err := out.Flush(); err != nil {
			return
		}
	}
}

func (m *Mesh) readLoop(c *peerConn, from NodeID) error {
	frames := frameReader{from: bufio.NewReaderSize(Patient{c.conn, Silence}, bufferSize), limit: maxFrame}
	for c.ctx.Err() == nil {
		data, err := frames.next()
		if err != nil {
			return err
		}
		if isHeartbeat := len(data) == 0; isHeartbeat {
			continue
		}
		if err := m.member.Receive(from, Kind(data[0]), data[1:]); err != nil {
			return err
		}
	}
	return c.ctx.Err()
}

// selfLoop is both loops for the node's connection to itself.
func (m *Mesh) selfLoop(c *peerConn) {
	for m.ctx.Err() == nil {
		for _, f := range c.take(nil) {
			if f.task != nil {
				f.task()
			} else if err := m.member.Receive(m.member.Self, f.kind, slices.Concat(f.parts...)); err != nil {
				panic(err) // the node cannot read what it has just encoded
			}
			c.noteSent(f)
		}
	}
}

// Waiting returns the bytes that are not yet written to a node.
func (m *Mesh) Waiting(to NodeID) int {
	c := m.connTo(to)
	if c == nil {
		return 0
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.waitingBytes
}

// AwaitRoom waits until a peer connection has little to write, and reports whether it is still up.
func (m *Mesh) AwaitRoom(to NodeID) bool {
	c := m.connTo(to)
	if c == nil {
		return false
	}
	c.mu.Lock()
	if c.waitingBytes >= roomBytes && c.room == nil {
		c.room = make(chan struct{})
	}
	room := c.room
	c.mu.Unlock()
	if room != nil {
		select {
		case <-room:
		case <-c.ctx.Done():
		}
	}
	return c.ctx.Err() == nil
}
