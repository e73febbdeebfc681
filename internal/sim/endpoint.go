package sim

import (
	"context"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"time"
)

// Endpoint is a process on a host, from its start to its end. Set the exported
// fields before its first use.
type Endpoint struct {
	Network *Network
	// Host is the name that cuts go by. If it is an IP address, connections have TCP addresses.
	Host string
	// Client spares its connections the network's delay and loss, and has them
	// learn at once that the other end has died.
	Client bool
	// Window is how many unread bytes make a write wait. With 0 none waits.
	Window int
	// Sending, unless it is nil, is called before each write, with no lock held.
	Sending func(to *Endpoint, data []byte)

	dead  bool
	thaws time.Time
}

// keepAlive is when Go first probes an idle connection.
const keepAlive = 15 * time.Second

// Die is a power cut: what the endpoint has sent still arrives, and then its
// peers hear nothing more, until TCP's keep-alive ends their connections.
func (e *Endpoint) Die() {
	e.end(false)
	time.AfterFunc(keepAlive, e.Exit)
}

// Exit is Die, but the system closes the sockets.
func (e *Endpoint) Exit() { e.end(true) }

func (e *Endpoint) end(closesAll bool) {
	e.Network.change(func() {
		e.dead = true
		for p := range e.Network.pipes {
			if p.from == e && (closesAll || p.to.Client) {
				p.closed = true
			}
		}
	})
}

// Freeze has the endpoint read nothing, and holds back what it writes, for a while.
func (e *Endpoint) Freeze(d time.Duration) {
	e.Network.change(func() { e.thaws = time.Now().Add(d) })
}

// Frozen returns how long a Freeze has yet to last.
func (e *Endpoint) Frozen() time.Duration {
	e.Network.mu.Lock()
	defer e.Network.mu.Unlock()
	return max(time.Until(e.thaws), 0)
}

// Listen takes an address over from any earlier endpoint, unless this one is dead.
func (e *Endpoint) Listen(address string) net.Listener {
	n := e.Network
	n.mu.Lock()
	defer n.mu.Unlock()
	l := &listener{endpoint: e, address: parseAddress(address)}
	l.changed.L = &n.mu
	if !e.dead {
		n.listeners[address] = l
	}
	return l
}

// Dial connects at once, or fails at once. Only the bytes meet a cut.
func (e *Endpoint) Dial(_ context.Context, address string) (net.Conn, error) {
	n := e.Network
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.listeners[address]
	if l == nil || l.closed || l.endpoint.dead || e.dead {
		return nil, fmt.Errorf("dial %s: connection refused", address)
	}
	n.lastPort = n.lastPort%60000 + 1
	local := parseAddress(fmt.Sprint(e.Host, ":", n.lastPort))
	out := newPipe(e, l.endpoint)
	in := newPipe(l.endpoint, e)
	l.incoming = append(l.incoming, &conn{in: out, out: in, local: l.address, remote: local})
	l.changed.Broadcast()
	return &conn{in: in, out: out, local: local, remote: l.address}, nil
}

func parseAddress(address string) net.Addr {
	parsed, err := netip.ParseAddrPort(address)
	if err != nil {
		return &net.UnixAddr{Name: address}
	}
	return net.TCPAddrFromAddrPort(parsed)
}

type listener struct {
	endpoint *Endpoint
	address  net.Addr
	changed  sync.Cond
	incoming []*conn
	closed   bool
}

func (l *listener) Addr() net.Addr { return l.address }

func (l *listener) Accept() (net.Conn, error) {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	for len(l.incoming) == 0 {
		if l.closed {
			return nil, net.ErrClosed
		}
		l.changed.Wait()
	}
	next := l.incoming[0]
	l.incoming = l.incoming[1:]
	return next, nil
}

func (l *listener) Close() error {
	l.changed.L.Lock()
	defer l.changed.L.Unlock()
	for _, c := range l.incoming {
		c.close()
	}
	l.incoming = nil
	l.closed = true
	l.changed.Broadcast()
	return nil
}
