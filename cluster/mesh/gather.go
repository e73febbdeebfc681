package mesh

import (
	"bufio"
	"crypto/tls"
	"net"
	"sync"
)

// TLS writes each record of 16 kB with a system call of its own, and each of those
// wakes the peer. So the records of one write are gathered below it.
const gatherSize = 256 << 10

var gatherBuffers = sync.Pool{New: func() any { return bufio.NewWriterSize(nil, gatherSize) }}

// secureConn takes one Write at a time. Close waits up to five seconds for one that is stuck, and hangUp does not.
type secureConn struct {
	*tls.Conn
	below *gatherer
}

func newSecureConn(conn net.Conn, config *tls.Config, side func(net.Conn, *tls.Config) *tls.Conn) secureConn {
	below := &gatherer{Conn: conn}
	return secureConn{Conn: side(below, config), below: below}
}

func (c secureConn) Write(p []byte) (int, error) {
	if err := c.Handshake(); err != nil { // its writes wait for answers
		return 0, err
	}
	c.below.begin()
	n, err := c.Conn.Write(p)
	if flushErr := c.below.end(); flushErr != nil {
		return 0, flushErr
	}
	return n, err
}

type gatherer struct {
	net.Conn

	// mu is needed because TLS also writes while it reads.
	mu     sync.Mutex
	buffer *bufio.Writer // nil unless it gathers
}

func (g *gatherer) begin() {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.buffer = gatherBuffers.Get().(*bufio.Writer)
	g.buffer.Reset(g.Conn)
}

func (g *gatherer) Write(p []byte) (int, error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.buffer == nil {
		return g.Conn.Write(p)
	}
	return g.buffer.Write(p)
}

func (g *gatherer) end() error {
	g.mu.Lock()
	defer g.mu.Unlock()
	err := g.buffer.Flush()
	g.buffer.Reset(nil)
	gatherBuffers.Put(g.buffer)
	g.buffer = nil
	return err
}
