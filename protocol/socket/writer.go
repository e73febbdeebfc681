package socket

import (
	"errors"

	"github.com/leveret/leveret/internal/stats"
)

// startWriter gives the connection a writer of its own. It needs the session's lock held.
func (c *Conn) startWriter() {
	c.place.waits = false
	go c.writeLoop()
}

// writeLoop is the writer: a goroutine that lasts as long as there is output.
func (c *Conn) writeLoop() {
	for {
		box, drop := c.takeBox()
		if box == nil {
			return
		}
		c.writeBox(box, drop)
	}
}

func (c *Conn) writeBox(box *Outbox, drop bool) {
	if !drop {
		c.checkWrite(c.write(box))
	}
	c.recycle(box)
	c.Session.OutputHasRoom()
}

func (c *Conn) takeBox() (box *Outbox, drop bool) {
	c.Session.Lock()
	defer c.Session.Unlock()
	return c.handOverBox(), c.finished
}

// handOverBox returns nil if there is no more output, and the writer must then stop. It needs the session's lock held.
func (c *Conn) handOverBox() *Outbox {
	box := c.box
	c.box = nil
	c.wrote = true
	if box == nil {
		c.writing = false
		c.server.writers.Add(-1)
	}
	if c.taken != nil {
		close(c.taken)
		c.taken = nil
	}
	return box
}

// checkWrite gives up on output after a failure, but leaves the reader a
// moment to take what the client sent before it went.
func (c *Conn) checkWrite(err error) {
	if err == nil {
		return
	}
	c.Session.Lock()
	c.finished = true
	c.Session.Unlock()
	c.Session.Post(func() error {
		c.writeFailure = err
		c.SetTimeLimit(CloseTimeout)
		return nil
	})
}

func (c *Conn) write(box *Outbox) error {
	var buffers bodyBuffers
	written := 0
	for _, body := range box.bodies {
		// The frames before a body go out with its first piece.
		buffers.frames = append(buffers.frames[:0], box.Frames[written:body.at]...)
		written = body.at
		if err := c.writeBody(body, &buffers); err != nil {
			return err
		}
	}
	return c.writeFrames(box.Frames[written:])
}

// bodyBuffers are reused for all the large bodies of a box.
type bodyBuffers struct{ piece, frames []byte }

func (c *Conn) writeBody(body largeBody, b *bodyBuffers) error {
	for offset := uint64(0); offset < body.blob.Size; offset += uint64(len(b.piece)) {
		unwritten, err := c.startPiece(body, offset, b)
		if err != nil {
			// Nothing but the end of the connection makes every client drop the part that it has.
			return errors.Join(err, c.writeFrames(b.frames), c.sock.Close())
		}
		if err := c.writeFrames(unwritten); err != nil {
			return err
		}
		b.frames = b.frames[:0]
	}
	return nil
}

// startPiece reads and frames a piece, and writes what the socket takes at once.
// Its turn ends before any wait for the client.
func (c *Conn) startPiece(body largeBody, offset uint64, b *bodyBuffers) (unwritten []byte, err error) {
	c.server.pieceTurns <- struct{}{}
	defer func() { <-c.server.pieceTurns }()
	b.piece, err = c.server.hub.Store.ReadBlob(b.piece[:0], body.blob, offset)
	if err != nil {
		return nil, err
	}
	b.frames = body.framer.AppendPiece(b.frames, b.piece)
	if c.raw == nil {
		return b.frames, nil
	}
	n := tryWrite(c.raw, b.frames)
	c.Session.CountBytes(stats.BytesOut, n)
	return b.frames[n:], nil
}

func (c *Conn) writeFrames(frames []byte) error {
	if len(frames) == 0 {
		return nil
	}
	n, err := c.sock.Write(frames)
	c.Session.CountBytes(stats.BytesOut, n)
	return err
}
