package amqp091

import (
	"errors"
	"sync"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
)

const (
	// The output at which consumers leave their rotations: the less, the more
	// connections have some.
	leastDeliveryRoom, mostDeliveryRoom = 4 << 10, 256 << 10
	// outputLimit is the output at which a client that does not read is no
	// longer read from, and loses its direct replies.
	outputLimit     = 16 << 20
	maxPooledOutput = 1 << 20
)

var outputPool = sync.Pool{New: func() any { return new(outbox) }}

// outbox is output that the writer takes at once.
type outbox struct {
	properties []byte // scratch for those that a delivery changes
	frames     []byte
	// Large bodies are read from the store as they are written.
	blobs     []outboxBlob
	blobBytes uint64
}

type outboxBlob struct {
	at      int // in frames
	channel uint16
	blob    record.Blob
}

type output struct {
	box      *outbox // nil if nothing waits
	writing  bool
	room     int64
	finished bool          // further output is dropped
	taken    chan struct{} // if not nil, closed when the writer takes a box or stops
	waiting  []*consumer   // for room in the box

	warnedOfFrame  bool // that one was larger than the client allows
	wrote          bool // since the last heartbeat tick
	heartbeatTimer *time.Timer
}

// outbox returns the box to append to, and sees that it will be written.
// c.mu must be held.
func (c *conn) outbox() *outbox {
	if c.box == nil {
		c.box = outputPool.Get().(*outbox)
		if !c.writing {
			c.writing = true
			c.room = c.server.Limits.BufferMemory / 2 / c.server.writers.Add(1) // a box that fills, and one that is written
			go c.writeLoop()
		}
	}
	return c.box
}

func (c *conn) hasRoom() bool {
	return c.box == nil || int64(len(c.box.frames))+int64(c.box.blobBytes) < min(max(c.room, leastDeliveryRoom), mostDeliveryRoom)
}

func (c *conn) overLimit() bool { return c.box != nil && len(c.box.frames) > outputLimit }

func (c *conn) send(channel uint16, m amqp.Method) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.appendMethod(channel, m)
}

// appendMethod needs c.mu held.
func (c *conn) appendMethod(channel uint16, m amqp.Method) {
	box := c.outbox()
	box.frames = amqp.AppendMethod(box.frames, channel, m)
}

// appendContent needs c.mu held, and a blob pinned until it returns.
func (c *conn) appendContent(channel uint16, content *record.Content) {
	if len(content.Properties) > c.frameMax-message.HeaderFrameOverhead {
		c.fitFrame(content)
	}
	box := c.outbox()
	box.frames = amqp.AppendContentHeader(box.frames, channel, content.BodySize(), content.Properties)
	box.frames = amqp.AppendBody(box.frames, channel, content.Body, c.frameMax)
	if blob := content.Blob; blob.ID != 0 {
		c.server.Store.Pin(blob)
		box.blobs = append(box.blobs, outboxBlob{len(box.frames), channel, blob})
		box.blobBytes += blob.Size
	}
}

// fitFrame needs c.mu held. What cannot be made to fit is sent all the same, as
// RabbitMQ sends it and most clients take it.
func (c *conn) fitFrame(content *record.Content) {
	if message.FitFrame(content, c.frameMax-message.HeaderFrameOverhead) || c.warnedOfFrame {
		return
	}
	c.warnedOfFrame = true
	c.server.Log.Warn().Stringer("peer", c.sock.RemoteAddr()).Str("user", c.user).Int("properties", len(content.Properties)).Int("frame_max", c.frameMax).
		Msg("a message's properties are larger than the client's frames, so it may refuse them: raise its frame_max")
}

func (c *conn) writeLoop() {
	defer c.server.writers.Add(-1)
	for {
		c.mu.Lock()
		box, drop := c.box, c.finished
		c.box, c.writing, c.wrote = nil, box != nil, true
		if c.taken != nil {
			close(c.taken)
			c.taken = nil
		}
		c.mu.Unlock()
		if box == nil {
			return
		}
		if !drop {
			c.checkWrite(c.write(box))
		}
		c.recycle(box)
		c.resume(&c.waiting, c.hasRoom)
	}
}

// checkWrite gives up on output after a failure, but leaves the reader a
// moment to take what the client sent before it went.
func (c *conn) checkWrite(err error) {
	if err == nil {
		return
	}
	c.mu.Lock()
	c.finished = true
	c.mu.Unlock()
	c.post(func() error {
		c.writeFailure = err
		c.setTimeLimit(closeTimeout)
		return nil
	})
}

func (c *conn) write(box *outbox) error {
	var piece, frames []byte
	done := 0
	for _, b := range box.blobs {
		frames = append(frames[:0], box.frames[done:b.at]...)
		done = b.at
		for offset := uint64(0); offset < b.blob.Size; offset += uint64(len(piece)) {
			c.server.pieceTurns <- struct{}{}
			var err error
			piece, err = c.server.Store.ReadBlob(piece[:0], b.blob, offset)
			if err != nil {
				<-c.server.pieceTurns
				return c.breakOff(frames, err)
			}
			frames = amqp.AppendBody(frames, b.channel, piece, c.frameMax)
			written := 0
			if c.raw != nil {
				written = tryWrite(c.raw, frames)
				c.octets.add(stats.BytesOut, written)
			}
			<-c.server.pieceTurns // before any wait for the client
			if written < len(frames) {
				if err := c.writeFrames(frames[written:]); err != nil {
					return err
				}
			}
			frames = frames[:0]
		}
	}
	if done == len(box.frames) {
		return nil
	}
	return c.writeFrames(box.frames[done:])
}

// breakOff ends the connection in a body that cannot be completed, after the
// frames before it. Nothing else makes every client drop the part that it has.
func (c *conn) breakOff(frames []byte, why error) error {
	return errors.Join(why, c.writeFrames(frames), c.sock.Close())
}

func (c *conn) writeFrames(frames []byte) error {
	n, err := c.sock.Write(frames)
	c.octets.add(stats.BytesOut, n)
	return err
}

func (c *conn) recycle(box *outbox) {
	for _, b := range box.blobs {
		c.server.Store.Unpin(b.blob)
	}
	if cap(box.frames) <= maxPooledOutput {
		*box = outbox{frames: box.frames[:0], properties: box.properties}
		outputPool.Put(box)
	}
}

// awaitWriter waits while busy, which is called with c.mu held, says so.
func (c *conn) awaitWriter(busy func() bool, giveUp <-chan struct{}) {
	for {
		c.mu.Lock()
		if !busy() {
			c.mu.Unlock()
			return
		}
		if c.taken == nil {
			c.taken = make(chan struct{})
		}
		taken := c.taken
		c.mu.Unlock()
		select {
		case <-taken:
		case <-giveUp:
			return
		}
	}
}

// finishOutput writes what is left, within closeTimeout, and then nothing more.
func (c *conn) finishOutput() {
	_ = c.sock.SetWriteDeadline(time.Now().Add(closeTimeout)) // fails only on a closed socket, whose write ends too
	c.awaitWriter(func() bool {
		if c.heartbeatTimer != nil {
			c.heartbeatTimer.Stop()
			c.heartbeatTimer = nil
		}
		c.finished = c.finished || !c.writing
		return c.writing
	}, nil)
}

func (c *conn) startHeartbeats() {
	if c.heartbeat == 0 {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	// Ticks come four to an interval, so an idle connection gets a heartbeat at every other.
	tick := c.heartbeat / 4
	c.heartbeatTimer = time.AfterFunc(tick, func() {
		c.mu.Lock()
		defer c.mu.Unlock()
		if c.heartbeatTimer == nil {
			return
		}
		if !c.wrote && !c.writing {
			box := c.outbox()
			box.frames = amqp.AppendHeartbeat(box.frames)
		}
		c.wrote = false
		c.heartbeatTimer.Reset(tick)
	})
}
