package cluster

import (
	"context"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"sync"
	"time"
)

// network is TCP in memory. What is lost or crosses a cut is sent again, and
// holds up all behind it; so loss is a delay, or ends its connection.
type network struct {
	mu        sync.Mutex
	changed   sync.Cond
	random    *rand.Rand
	listeners map[string]*endpoint
	cuts      map[[2]string]bool
	pipes     []*pipe
	maxDelay  time.Duration
	loss      float64 // the chance that one sending of a packet is lost
}

func newNetwork(seed uint64) *network {
	n := &network{random: rand.New(rand.NewPCG(seed, 1)), listeners: map[string]*endpoint{}, cuts: map[[2]string]bool{}, maxDelay: time.Millisecond}
	n.changed.L = &n.mu
	return n
}

func (n *network) change(f func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	f()
	n.changed.Broadcast()
	for _, p := range n.pipes {
		p.changed.Broadcast()
	}
}

func (n *network) cut(from, to string) { n.change(func() { n.cuts[[2]string{from, to}] = true }) }
func (n *network) heal()               { n.change(func() { clear(n.cuts) }) }

// reset loses what is on its way from a node, and ends its connections.
func (n *network) reset(address string) {
	n.change(func() {
		for _, p := range n.pipes {
			if p.from.address == address || p.to.address == address {
				p.packets, p.closed = nil, true
			}
		}
	})
}

// endpoint is one boot of a node. It implements mesh.Network and net.Listener.
type endpoint struct {
	*network
	address         string
	incoming        []net.Conn
	listening, dead bool
}

// die silences the endpoint, so that its peers hear of nothing that it does from now on.
func (e *endpoint) die() { e.change(func() { e.dead = true }) }

func (e *endpoint) Listen() (net.Listener, error) {
	e.change(func() { e.listeners[e.address], e.listening = e, true })
	return e, nil
}

func (e *endpoint) Addr() net.Addr { return &net.UnixAddr{Name: e.address} }

func (e *endpoint) Close() error {
	e.change(func() { e.listening, e.incoming = false, nil })
	return nil
}

func (e *endpoint) Accept() (conn net.Conn, _ error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for len(e.incoming) == 0 {
		if !e.listening {
			return nil, net.ErrClosed
		}
		e.changed.Wait()
	}
	conn, e.incoming = e.incoming[0], e.incoming[1:]
	return conn, nil
}

func (e *endpoint) Dial(_ context.Context, address string) (net.Conn, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	to := e.listeners[address]
	if to == nil || !to.listening || to.dead || e.dead {
		return nil, errors.New("connection refused")
	}
	out, in := &pipe{from: e, to: to}, &pipe{from: to, to: e}
	out.changed.L, in.changed.L = &e.mu, &e.mu
	e.pipes = append(slices.DeleteFunc(e.pipes, func(p *pipe) bool { return p.abandoned }), out, in)
	to.incoming = append(to.incoming, &conn{in: out, out: in})
	e.changed.Broadcast()
	return &conn{in: in, out: out}, nil
}

type pipe struct {
	from, to          *endpoint
	changed           sync.Cond
	packets           []packet
	closed, abandoned bool // by its writer, and by its reader
	deadline          time.Time
}

type packet struct {
	data []byte
	at   time.Time
}

type conn struct {
	net.Conn
	in, out *pipe
}

func (c *conn) Read(b []byte) (int, error) {
	p, n := c.in, c.in.to.network
	n.mu.Lock()
	defer n.mu.Unlock()
	for {
		wake, open := p.deadline, !n.cuts[[2]string{p.from.address, p.to.address}] && !p.to.dead
		switch now := time.Now(); {
		case p.abandoned:
			return 0, net.ErrClosed
		case open && len(p.packets) > 0 && !p.packets[0].at.After(now):
			size := copy(b, p.packets[0].data)
			if p.packets[0].data = p.packets[0].data[size:]; len(p.packets[0].data) == 0 {
				p.packets = p.packets[1:]
			}
			return size, nil
		case open && len(p.packets) == 0 && p.closed:
			return 0, io.EOF
		case !wake.IsZero() && !wake.After(now):
			return 0, os.ErrDeadlineExceeded
		case open && len(p.packets) > 0 && (wake.IsZero() || p.packets[0].at.Before(wake)):
			wake = p.packets[0].at
		}
		if wake.IsZero() {
			p.changed.Wait()
			continue
		}
		timer := time.AfterFunc(time.Until(wake), func() {
			n.mu.Lock()
			defer n.mu.Unlock()
			p.changed.Broadcast()
		})
		p.changed.Wait()
		timer.Stop()
	}
}

func (c *conn) Write(b []byte) (int, error) {
	p, n := c.out, c.out.to.network
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.closed || c.in.abandoned {
		return 0, net.ErrClosed
	}
	if !p.from.dead {
		delay := time.Duration(n.random.Int64N(int64(n.maxDelay)))
		for again := 200 * time.Millisecond; n.random.Float64() < n.loss && again < time.Minute; again *= 2 {
			delay += again
		}
		p.packets = append(p.packets, packet{slices.Clone(b), time.Now().Add(delay)})
		p.changed.Broadcast()
	}
	return len(b), nil
}

func (c *conn) Close() error {
	c.in.to.mu.Lock()
	defer c.in.to.mu.Unlock()
	c.in.abandoned, c.out.closed = true, c.out.closed || !c.out.from.dead
	c.in.changed.Broadcast()
	c.out.changed.Broadcast()
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.in.to.mu.Lock()
	defer c.in.to.mu.Unlock()
	c.in.deadline = t
	c.in.changed.Broadcast()
	return nil
}

func (c *conn) SetDeadline(t time.Time) error  { return c.SetReadDeadline(t) }
func (*conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr            { return c.in.to.Addr() }
func (c *conn) RemoteAddr() net.Addr           { return c.in.from.Addr() }
