package sim

import (
	"io"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// pipe is one direction of a connection. Its methods need the network's lock.
type pipe struct {
	from, to *Endpoint
	changed  sync.Cond
	packets  []packet
	unread   int

	closed        bool // by its writer
	abandoned     bool // by its reader
	readDeadline  time.Time
	writeDeadline time.Time
}

type packet struct {
	data    []byte
	arrives time.Time
}

func newPipe(from, to *Endpoint) *pipe {
	p := &pipe{from: from, to: to}
	p.changed.L = &from.Network.mu
	from.Network.pipes[p] = struct{}{}
	return p
}

func (p *pipe) discard() {
	p.packets = nil
	p.unread = 0
}

// wait returns at the next change, or else at the given time unless that is zero.
func (p *pipe) wait(until time.Time) {
	if !until.IsZero() {
		timer := time.AfterFunc(time.Until(until), func() {
			p.changed.L.Lock()
			defer p.changed.L.Unlock()
			p.changed.Broadcast()
		})
		defer timer.Stop()
	}
	p.changed.Wait()
}

// take copies what has arrived.
func (p *pipe) take(b []byte, now time.Time) (size int) {
	for size < len(b) && len(p.packets) > 0 && !p.packets[0].arrives.After(now) {
		first := &p.packets[0]
		n := copy(b[size:], first.data)
		size += n
		first.data = first.data[n:]
		if len(first.data) == 0 {
			p.packets = p.packets[1:]
		}
	}
	if p.isFull() {
		p.changed.Broadcast()
	}
	p.unread -= size
	return size
}

func (p *pipe) isFull() bool { return p.from.Window > 0 && p.unread >= p.from.Window }

func hasPassed(deadline time.Time) bool { return !deadline.IsZero() && !deadline.After(time.Now()) }

type conn struct {
	in, out       *pipe
	local, remote net.Addr
}

func (c *conn) Read(b []byte) (int, error) {
	p := c.in
	n := p.to.Network
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		now := time.Now()
		open := !n.cuts[direction{p.from.Host, p.to.Host}] && !p.to.dead
		wake := p.readDeadline
		switch {
		case p.abandoned:
			return 0, net.ErrClosed
		case p.to.thaws.After(now):
			wake = p.to.thaws
		case hasPassed(p.readDeadline):
			return 0, os.ErrDeadlineExceeded
		case !open:
		case len(p.packets) == 0:
			if p.closed {
				return 0, io.EOF
			}
		case !p.packets[0].arrives.After(now):
			return p.take(b, now), nil
		case wake.IsZero() || p.packets[0].arrives.Before(wake):
			wake = p.packets[0].arrives
		}
		p.wait(wake)
	}
}

func (c *conn) Write(b []byte) (int, error) {
	p := c.out
	if p.from.Sending != nil {
		p.from.Sending(p.to, b)
	}
	n := p.from.Network
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		switch {
		case p.closed || c.in.abandoned:
			return 0, net.ErrClosed
		case hasPassed(p.writeDeadline):
			return 0, os.ErrDeadlineExceeded
		case p.from.dead || p.abandoned || len(b) == 0:
			return len(b), nil
		case p.isFull():
			p.wait(p.writeDeadline)
			continue
		}
		leaves := time.Now()
		if p.from.thaws.After(leaves) {
			leaves = p.from.thaws
		}
		p.packets = append(p.packets, packet{slices.Clone(b), leaves.Add(n.delay(p))})
		p.unread += len(b)
		p.changed.Broadcast()
		return len(b), nil
	}
}

func (c *conn) Close() error {
	c.change(c.close)
	return nil
}

// close needs the network's lock.
func (c *conn) close() {
	c.in.abandoned = true
	c.in.discard()
	delete(c.in.to.Network.pipes, c.in)
	if !c.out.from.dead {
		c.out.closed = true
	}
	c.in.changed.Broadcast()
	c.out.changed.Broadcast()
}

func (c *conn) change(f func()) {
	c.in.changed.L.Lock()
	defer c.in.changed.L.Unlock()
	f()
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.change(func() {
		c.in.readDeadline = t
		c.in.changed.Broadcast()
	})
	return nil
}

func (c *conn) SetWriteDeadline(t time.Time) error {
	c.change(func() {
		c.out.writeDeadline = t
		if c.out.isFull() {
			c.out.changed.Broadcast()
		}
	})
	return nil
}

func (c *conn) SetDeadline(t time.Time) error {
	_ = c.SetReadDeadline(t) // neither fails
	return c.SetWriteDeadline(t)
}

func (c *conn) LocalAddr() net.Addr  { return c.local }
func (c *conn) RemoteAddr() net.Addr { return c.remote }
