package socket

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
)

// MaxFill is the most that Fill may be asked for: a frame of 1 MiB and its framing.
const MaxFill = 1<<20 + amqp.FrameOverhead

// A connection reads into the smallest of these until a read fills it, and
// steps down again when a shrinkInterval has passed without need of more. The
// last is only for a frame that needs it.
var (
	bufferSizes = [...]int{2 << 10, 32 << 10, 256 << 10, MaxFill}
	bufferPools [len(bufferSizes)]sync.Pool
)

const (
	largestForSpeed = 2 // an index into bufferSizes
	shrinkInterval  = 100 * time.Millisecond
	// missedHeartbeats is how many intervals of silence mean that a client is gone.
	missedHeartbeats = 2
)

type input struct {
	buffer     *[]byte
	sizeClass  int
	unread     []byte // a part of buffer
	filled     bool   // the last read left no room
	lingering  bool   // the session has ended, so its posts are not run
	peak       int    // the most that was needed since the last shrinkInterval
	lastActive time.Time
	timeLimit  time.Duration // 0 for none
	timeUp     time.Time     // when that ends
}

// Unread returns the input that has yet to be taken. It is valid until the next Fill.
func (c *Conn) Unread() []byte { return c.unread }

// Take drops the first n bytes of Unread.
func (c *Conn) Take(n int) { c.unread = c.unread[n:] }

// Fill reads until Unread has need bytes, and runs the session's posts meanwhile.
// Views into the buffer do not survive it, so Session.EndRead comes first.
func (c *Conn) Fill(need int) error {
	c.lastActive = time.Now() // time spent on the last frames is not the client's silence
	c.growFor(need)
	for len(c.unread) < need {
		// This comes after any change of deadline, which may have undone a Wake.
		if !c.lingering {
			if err := c.Session.RunPosts(); err != nil {
				return err
			}
		}
		if err := c.read(need); err != nil {
			return err
		}
	}
	return nil
}

func (c *Conn) growFor(need int) {
	class := c.sizeClass
	isBusy := c.filled && c.Session.IsOpen()
	if isBusy && class < largestForSpeed && !c.server.hub.InputMemory.IsSpent() {
		class++
	}
	for bufferSizes[class] < need {
		class++
	}
	grows := class > c.sizeClass
	c.moveTo(class)
	if grows {
		c.armDeadline() // to shrink again
	}
}

func (c *Conn) read(need int) error {
	buffer := *c.buffer
	had := len(c.unread)
	n, err := c.sock.Read(buffer[had:])
	c.unread = buffer[:had+n]
	c.Session.CountBytes(stats.BytesIn, n)
	c.filled = len(c.unread) == len(buffer)
	c.peak = max(c.peak, len(c.unread), need)
	switch {
	case n > 0 && len(c.unread) < need:
		c.lastActive = time.Now()
	case n > 0:
	case errors.Is(err, os.ErrDeadlineExceeded):
		return c.deadlinePassed()
	default:
		return err
	}
	return nil
}

// moveTo puts the unread bytes at the start of a buffer of the given class.
func (c *Conn) moveTo(class int) {
	if c.buffer != nil && class == c.sizeClass {
		c.unread = (*c.buffer)[:copy(*c.buffer, c.unread)]
		return
	}
	buffer, _ := bufferPools[class].Get().(*[]byte)
	if buffer == nil {
		buffer = new(make([]byte, bufferSizes[class]))
	}
	c.server.hub.InputMemory.Overdraw(bufferSizes[class] - bufferSizes[0])
	size := copy(*buffer, c.unread)
	c.releaseBuffer()
	c.buffer = buffer
	c.sizeClass = class
	c.unread = (*buffer)[:size]
}

func (c *Conn) releaseBuffer() {
	if c.buffer == nil {
		return
	}
	c.server.hub.InputMemory.Give(bufferSizes[c.sizeClass] - bufferSizes[0])
	bufferPools[c.sizeClass].Put(c.buffer)
	c.buffer = nil
	c.unread = nil
}

// deadlinePassed finds out which of the reasons for a deadline is due. The
// deadline is moved only here, not with every read.
func (c *Conn) deadlinePassed() error {
	now := time.Now()
	if c.timeLimit > 0 && !now.Before(c.timeUp) {
		return cmp.Or(c.writeFailure, fmt.Errorf("the handshake took longer than the limit of %v", c.timeLimit))
	}
	if c.heartbeat > 0 && now.Sub(c.lastActive) >= missedHeartbeats*c.heartbeat {
		return fmt.Errorf("missed heartbeats from client, timeout: %v", c.heartbeat)
	}
	class := 0
	for class < c.sizeClass && bufferSizes[class] <= c.peak {
		class++
	}
	c.moveTo(class)
	c.peak = 0
	c.armDeadline()
	return nil
}

// SetTimeLimit makes Fill fail after d, or with 0 lifts the limit.
func (c *Conn) SetTimeLimit(d time.Duration) {
	c.lastActive = time.Now()
	c.timeLimit = d
	c.timeUp = c.lastActive.Add(d)
	c.armDeadline()
}

// Linger allows reading for d after the session's End. Closing a socket with unread
// input resets it, and the client would lose the last that it was told.
func (c *Conn) Linger(d time.Duration) {
	c.lingering = true
	c.SetTimeLimit(d)
}

func (c *Conn) armDeadline() {
	var deadline time.Time
	noLaterThan := func(t time.Time) {
		if deadline.IsZero() || t.Before(deadline) {
			deadline = t
		}
	}
	if c.timeLimit > 0 {
		noLaterThan(c.timeUp)
	}
	if c.heartbeat > 0 {
		noLaterThan(c.lastActive.Add(missedHeartbeats * c.heartbeat))
	}
	if c.sizeClass > 0 {
		noLaterThan(time.Now().Add(shrinkInterval))
	}
	_ = c.sock.SetReadDeadline(deadline) // fails only on a closed socket, whose read ends too
}
