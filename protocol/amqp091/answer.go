package amqp091

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
)

// reply is send for the reading goroutine. A client that waits for just this
// answer gets it without the start of a writer, which costs more than the write.
func (c *conn) reply(channel uint16, m amqp.Method) {
	box := outputPool.Get().(*outbox)
	box.frames = amqp.AppendMethod(box.frames, channel, m)
	c.replyBytes(box.frames)
	c.recycle(box)
}

func (c *conn) replyBytes(frames []byte) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.raw != nil && !c.writing && !c.finished && len(c.unread) == 0 {
		n := tryWrite(c.raw, frames)
		c.octets.add(stats.BytesOut, n)
		frames, c.wrote = frames[n:], true
	}
	if len(frames) > 0 {
		box := c.outbox()
		box.frames = append(box.frames, frames...)
	}
}
