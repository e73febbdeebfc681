package socket

import (
	"sync"
	"time"

	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/session"
)

const (
	// The output at which consumers leave their rotations: the less, the more connections have some.
	leastDeliveryRoom = 4 << 10
	mostDeliveryRoom  = 256 << 10
	// outputLimit is the output at which a client that does not read is no
	// longer read from, and loses its direct replies.
	outputLimit     = 16 << 20
	maxPooledOutput = 1 << 20
)

// Outbox is output that the writer takes at once.
type Outbox struct {
	Frames []byte
	// Scratch is for Consumer.Accept.
	Scratch []byte

	// Large bodies are read from the store as they are written.
	bodies    []largeBody
	bodyBytes uint64
	// isUrgent says that it has something that must not wait in line.
	isUrgent bool
}

// BodyFramer puts the pieces of a large body into a protocol's frames.
type BodyFramer interface {
	// AppendPiece appends the next piece. The writer calls it, with no lock held.
	AppendPiece(frames, piece []byte) []byte
}

type largeBody struct {
	at     int // in Frames
	framer BodyFramer
	blob   record.Blob // pinned
}

var outboxPool = sync.Pool{New: func() any { return new(Outbox) }}

// output is guarded by the session's lock.
type output struct {
	box      *Outbox // nil if nothing waits
	writing  bool    // there is a writer, or it waits in line for one
	finished bool    // further output is dropped
	wrote    bool    // since the last heartbeat tick
	room     int64   // this connection's share of the memory for output
	place    place

	taken          chan struct{} // if not nil, closed when the writer takes a box or stops
	heartbeatTimer *time.Timer
}

// Outbox returns the box to append to, and sees that it will be written. It needs
// the session's lock held, and is then for any goroutine.
func (c *Conn) Outbox() *Outbox {
	needsWriter := c.openBox()
	c.box.isUrgent = true
	if needsWriter || c.place.waits {
		c.startWriter()
	}
	return c.box
}

// OutboxFor is Outbox for a delivery, which may wait in line if its consumer is one of many.
func (c *Conn) OutboxFor(consumer *session.Consumer) *Outbox {
	if c.raw == nil || !consumer.IsOneOfMany() || c.Unsent() >= worthAWrite {
		return c.Outbox()
	}
	if c.openBox() {
		c.waitInLine()
	}
	return c.box
}

// openBox sees that there is a box. It needs the session's lock held.
func (c *Conn) openBox() (needsWriter bool) {
	if c.box != nil {
		return false
	}
	c.box = outboxPool.Get().(*Outbox)
	if c.writing {
		return false
	}
	c.writing = true
	writers := c.server.writers.Add(1)
	c.room = c.server.hub.Limits.BufferMemory / 2 / writers // a box that fills, and one that is written
	return true
}

// AddLargeBody appends a body that is in the store, and pinned during the call. It needs the session's lock held.
// The connection gets a writer of its own, as that has to wait for the store.
func (c *Conn) AddLargeBody(blob record.Blob, framer BodyFramer) {
	c.server.hub.Store.Pin(blob)
	box := c.Outbox()
	box.bodies = append(box.bodies, largeBody{len(box.Frames), framer, blob})
	box.bodyBytes += blob.Size
}

// HasRoom implements session.Wire.
func (c *Conn) HasRoom() bool {
	if c.box == nil || c.finished {
		return !c.finished
	}
	size := int64(len(c.box.Frames)) + int64(c.box.bodyBytes)
	return size < min(max(c.room, leastDeliveryRoom), mostDeliveryRoom)
}

// IsBackedUp implements session.Wire.
func (c *Conn) IsBackedUp() bool { return c.Unsent() > outputLimit }

// Unsent implements session.Wire.
func (c *Conn) Unsent() int {
	if c.box == nil {
		return 0
	}
	return len(c.box.Frames)
}

// Answer sends what appendTo appends. A client that waits for just this answer
// gets it without the start of a writer, which costs more than the write.
func (c *Conn) Answer(appendTo func(frames []byte) []byte) {
	scratch := outboxPool.Get().(*Outbox)
	defer c.recycle(scratch)
	scratch.Frames = appendTo(scratch.Frames)
	frames := scratch.Frames

	c.Session.Lock()
	defer c.Session.Unlock()
	if c.raw != nil && !c.writing && !c.finished && len(c.unread) == 0 {
		n := tryWrite(c.raw, frames)
		c.Session.CountBytes(stats.BytesOut, n)
		c.wrote = true
		frames = frames[n:]
	}
	if len(frames) > 0 {
		box := c.Outbox()
		box.Frames = append(box.Frames, frames...)
	}
}

// Probe implements session.Wire.
func (c *Conn) Probe() { c.Answer(c.speaker.AppendHeartbeat) }

func (c *Conn) recycle(box *Outbox) {
	for _, b := range box.bodies {
		c.server.hub.Store.Unpin(b.blob)
	}
	if cap(box.Frames) <= maxPooledOutput {
		*box = Outbox{Frames: box.Frames[:0], Scratch: box.Scratch}
		outboxPool.Put(box)
	}
}

// AwaitOutput implements session.Wire. It gives up when the node stops.
func (c *Conn) AwaitOutput() {
	for {
		taken := c.takenIfBackedUp()
		if taken == nil {
			return
		}
		select {
		case <-taken:
		case <-c.server.hub.Stopping().Done():
			return
		}
	}
}

func (c *Conn) takenIfBackedUp() <-chan struct{} {
	c.Session.Lock()
	defer c.Session.Unlock()
	if !c.IsBackedUp() {
		return nil
	}
	return c.whenTaken()
}

// whenTaken needs the session's lock held, and a writer.
func (c *Conn) whenTaken() <-chan struct{} {
	if c.taken == nil {
		c.taken = make(chan struct{})
	}
	return c.taken
}

// finishOutput writes what is left, within CloseTimeout, and then nothing more.
func (c *Conn) finishOutput() {
	c.LimitWrites()
	c.Session.Lock()
	defer c.Session.Unlock()
	c.stopHeartbeats()
	for c.writing {
		taken := c.whenTaken()
		c.Session.Unlock() // the writer needs it
		<-taken
		c.Session.Lock()
	}
	c.finished = true
}

// StartHeartbeats sends the client signs of life, and expects them. An interval of 0 does neither.
func (c *Conn) StartHeartbeats(interval time.Duration) {
	c.heartbeat = interval
	if interval == 0 {
		return
	}
	c.Session.Lock()
	defer c.Session.Unlock()
	c.heartbeatTimer = time.AfterFunc(c.heartbeatTick(), c.tickHeartbeat)
}

// heartbeatTick comes four times in an interval, so an idle connection gets a heartbeat at every other.
func (c *Conn) heartbeatTick() time.Duration { return c.heartbeat / 4 }

func (c *Conn) tickHeartbeat() {
	c.Session.Lock()
	defer c.Session.Unlock()
	if c.heartbeatTimer == nil {
		return
	}
	if !c.wrote && !c.writing {
		box := c.Outbox()
		box.Frames = c.speaker.AppendHeartbeat(box.Frames)
	}
	c.wrote = false
	c.heartbeatTimer.Reset(c.heartbeatTick())
}

// stopHeartbeats needs the session's lock held.
func (c *Conn) stopHeartbeats() {
	if c.heartbeatTimer != nil {
		c.heartbeatTimer.Stop()
		c.heartbeatTimer = nil
	}
}
