package amqp091

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
)

// A connection reads into the smallest of these until a read fills it, and
// steps down again when a shrinkInterval has passed without need of more. The
// last is only for a frame that needs it.
var (
	bufferSizes = [...]int{2 << 10, 32 << 10, 256 << 10, MaxFrameMax + amqp.FrameOverhead}
	bufferPools [len(bufferSizes)]sync.Pool
)

const (
	largestForSpeed = 2
	shrinkInterval  = 100 * time.Millisecond
	// missedHeartbeats is how many intervals of silence mean that a client is gone.
	missedHeartbeats = 2
)

type input struct {
	buffer     *[]byte
	sizeClass  int
	unread     []byte // a part of buffer
	filled     bool   // the last read left no room
	peak       int    // the most that was needed since the last shrinkInterval
	lastActive time.Time
	timeLimit  time.Time

	ignorePosts bool
	hasPosts    atomic.Bool
	posted      chan struct{}
	postsMu     sync.Mutex
	posts       []func() error
}

// post has the reading goroutine run f between frames. An error from f ends
// the connection. post does not block, and may be called under any lock.
func (c *conn) post(f func() error) {
	c.postsMu.Lock()
	c.posts = append(c.posts, f)
	c.hasPosts.Store(true)
	c.postsMu.Unlock()
	select {
	case c.posted <- struct{}{}:
	default:
	}
	_ = c.sock.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed socket, whose read ends too
}

func (c *conn) runPosts() error {
	if c.ignorePosts || !c.hasPosts.Load() {
		return nil
	}
	c.postsMu.Lock()
	posts := c.posts
	c.posts = nil
	c.hasPosts.Store(false)
	c.postsMu.Unlock()
	for _, f := range posts {
		if err := f(); err != nil {
			return err
		}
	}
	return nil
}

// bufferedFrame takes a frame from the buffer, or says how many bytes that needs.
func (c *conn) bufferedFrame() (f amqp.Frame, need int, err error) {
	// frame_max counts the framing too, but RabbitMQ tolerates clients that forget.
	f, size, err := amqp.ParseFrame(c.unread, c.frameMax)
	if err != nil || size > len(c.unread) {
		return f, size, err
	}
	c.unread = c.unread[size:]
	return f, 0, nil
}

// nextFrame waits for a frame, which is valid until the next read.
func (c *conn) nextFrame() (amqp.Frame, error) {
	for {
		f, need, err := c.bufferedFrame()
		if err != nil || need == 0 {
			return f, err
		}
		if err := c.fill(need); err != nil {
			return f, err
		}
	}
}

func (c *conn) nextBytes(n int) ([]byte, error) {
	if err := c.fill(n); err != nil {
		return nil, err
	}
	b := c.unread[:n]
	c.unread = c.unread[n:]
	return b, nil
}

// discardInput ends a stream that cannot be parsed: it sends what is left,
// then the end of its own stream, and waits for the client's.
func (c *conn) discardInput() {
	c.finishOutput()
	if half, ok := c.sock.(interface{ CloseWrite() error }); ok && half.CloseWrite() == nil {
		c.awaitHangUp()
	}
}

// awaitHangUp lets the client close the socket first. One that meets the end
// of the stream just after its close-ok may report that as a failure.
func (c *conn) awaitHangUp() {
	c.ignorePosts = true
	c.finishOutput()
	c.setTimeLimit(hangUpTimeout)
	for c.unread = nil; c.fill(1) == nil; c.unread = nil {
	}
}

// fill reads until need bytes are unread. Views into the buffer do not survive it.
func (c *conn) fill(need int) error {
	c.lastActive = time.Now() // time spent on the last frames is not the client's silence
	class := c.sizeClass
	if c.filled && c.vhost != nil && class < largestForSpeed && c.server.inputMemory.left.Load() > 0 {
		class++
	}
	for bufferSizes[class] < need {
		class++
	}
	if grew := class > c.sizeClass; c.moveTo(class) && grew {
		c.armDeadline()
	}
	for len(c.unread) < need {
		// After any change of deadline, which may have undone a post's.
		if err := c.runPosts(); err != nil {
			return err
		}
		have := len(c.unread)
		n, err := c.sock.Read((*c.buffer)[have:])
		c.unread = (*c.buffer)[:have+n]
		c.octets.add(stats.BytesIn, n)
		c.filled, c.peak = have+n == len(*c.buffer), max(c.peak, have+n, need)
		switch {
		case n > 0 && have+n < need:
			c.lastActive = time.Now()
		case n > 0:
		case errors.Is(err, os.ErrDeadlineExceeded):
			if err := c.deadlinePassed(); err != nil {
				return err
			}
		case err != nil:
			return err
		}
	}
	return nil
}

// moveTo puts the unread bytes at the start of a buffer of the given class,
// and reports whether that is another buffer.
func (c *conn) moveTo(class int) (changed bool) {
	buffer := c.buffer
	if changed = buffer == nil || class != c.sizeClass; changed {
		if buffer, _ = bufferPools[class].Get().(*[]byte); buffer == nil {
			buffer = new(make([]byte, bufferSizes[class]))
		}
		c.server.inputMemory.give(bufferSizes[0] - bufferSizes[class])
	}
	unread := (*buffer)[:copy(*buffer, c.unread)]
	if changed {
		c.releaseBuffer()
	}
	c.buffer, c.sizeClass, c.unread = buffer, class, unread
	return changed
}

func (c *conn) releaseBuffer() {
	if c.buffer != nil {
		c.server.inputMemory.give(bufferSizes[c.sizeClass] - bufferSizes[0])
		bufferPools[c.sizeClass].Put(c.buffer)
		c.buffer, c.unread = nil, nil
	}
}

// deadlinePassed finds out which of the reasons for a deadline is due. The
// deadline is moved only here, not with every read.
func (c *conn) deadlinePassed() error {
	now := time.Now()
	if !c.timeLimit.IsZero() && !now.Before(c.timeLimit) {
		return cmp.Or(c.writeFailure, fmt.Errorf("the handshake took longer than the limit of %v", c.server.Limits.HandshakeTimeout))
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

// setTimeLimit makes reading fail after d, or with 0 lifts the limit.
func (c *conn) setTimeLimit(d time.Duration) {
	c.lastActive, c.timeLimit = time.Now(), time.Time{}
	if d > 0 {
		c.timeLimit = c.lastActive.Add(d)
	}
	c.armDeadline()
}

func (c *conn) armDeadline() {
	deadline := c.timeLimit
	sooner := func(t time.Time) {
		if deadline.IsZero() || t.Before(deadline) {
			deadline = t
		}
	}
	if c.heartbeat > 0 {
		sooner(c.lastActive.Add(missedHeartbeats * c.heartbeat))
	}
	if c.sizeClass > 0 {
		sooner(time.Now().Add(shrinkInterval))
	}
	_ = c.sock.SetReadDeadline(deadline) // fails only on a closed socket, whose read ends too
}
