package socket

import (
	"runtime"
	"sync"
	"time"

	"github.com/leveret/leveret/internal/stats"
)

// A queue deals its messages to its consumers one by one. If those are on many
// connections, and each had a writer of its own, nearly every message would cost a
// write, a wake-up of its client and the read of an acknowledgement. That work
// would crowd out the publisher, and keep the writes small.
//
// So such connections stand in line for a few shared writers, and gather
// deliveries while they wait. No timer is involved: a line with nobody in it
// writes at once, and the longer it is, the more each write carries.

const (
	// worthAWrite is the output that gains nothing by waiting, and may as well use any core.
	worthAWrite = 32 << 10
	// A shared writer works for a stint between yields, and for 1/waitPerStint of what the last one cost it.
	stint        = 100 * time.Microsecond
	waitPerStint = 8
)

// line is the connections that wait for a shared writer, first come first served.
type line struct {
	// Lock order: a session's lock, then mu.
	mu          sync.Mutex
	first, last *Conn
	spare       int // how many more shared writers may start
}

// place is a connection's standing in the line.
type place struct {
	// The session's lock guards these two. A connection that has been given a writer
	// of its own no longer waits, but stays listed until its turn comes.
	waits, listed bool
	behind        *Conn // line.mu guards it
}

// waitInLine needs the session's lock held, output, and no writer.
func (c *Conn) waitInLine() {
	c.place.waits = true
	if !c.place.listed {
		c.place.listed = true
		c.server.line.add(c)
	}
}

func (l *line) add(c *Conn) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.last == nil {
		l.first = c
	} else {
		l.last.place.behind = c
	}
	l.last = c
	if l.spare > 0 {
		l.spare--
		go l.serve()
	}
}

// next returns nil if the line is empty, and the shared writer must then stop.
func (l *line) next() *Conn {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.first
	if c == nil {
		l.spare++
		return nil
	}
	l.first = c.place.behind
	c.place.behind = nil
	if l.first == nil {
		l.last = nil
	}
	return c
}

// serve is a shared writer. It never waits for a client, or for the store.
func (l *line) serve() {
	yieldAt := time.Now().Add(stint)
	for c := l.next(); c != nil; c = l.next() {
		if box := c.takeTurn(); box != nil {
			c.writeInTurn(box)
		}
		if time.Until(yieldAt) <= 0 {
			yieldAt = yield()
		}
	}
}

// yield lets readers go first, as what they bring makes the coming writes larger. It
// returns when to yield again: later after a long wait, so that busy cores cannot starve the line.
func yield() (next time.Time) {
	began := time.Now()
	runtime.Gosched()
	return time.Now().Add(max(stint, time.Since(began)/waitPerStint))
}

// takeTurn returns nil if the connection no longer waits.
func (c *Conn) takeTurn() *Outbox {
	c.Session.Lock()
	defer c.Session.Unlock()
	c.place.listed = false
	if !c.place.waits {
		return nil
	}
	if c.finished {
		c.startWriter()
		return nil
	}
	c.place.waits = false
	return c.handOverBox()
}

// writeInTurn leaves what the socket does not take at once to a writer of the connection's own.
func (c *Conn) writeInTurn(box *Outbox) {
	n := tryWrite(c.raw, box.Frames)
	c.Session.CountBytes(stats.BytesOut, n)
	if n < len(box.Frames) {
		box.Frames = box.Frames[:copy(box.Frames, box.Frames[n:])]
		go func() {
			c.writeBox(box, false)
			c.writeLoop()
		}()
		return
	}
	c.recycle(box)
	c.endTurn()
	c.Session.OutputHasRoom()
}

// endTurn sees to the output that came during the turn.
func (c *Conn) endTurn() {
	c.Session.Lock()
	defer c.Session.Unlock()
	switch {
	case c.box == nil:
		c.handOverBox()
	case c.box.isUrgent:
		c.startWriter()
	default:
		c.waitInLine()
	}
}
