package shovel_test

import (
	"bytes"
	"context"
	"errors"
	"net"
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/broker"
)

// network is the links' own, with faults.
type network struct {
	// A connection breaks once it has written or read this many bytes, unless that is 0.
	writeLimit, readLimit atomic.Int64
	// slow can be locked to hold writes back.
	slow        sync.RWMutex
	dials, read atomic.Int64
	// refused is an address that does not answer.
	refused atomic.Value
	// incognito keeps a Leveret from knowing the link for one, so it counts what comes back as RabbitMQ does.
	// Nor does the link know the broker for a Leveret.
	incognito bool
}

func (n *network) use(c *broker.Config) {
	c.DialLink = func(ctx context.Context, address string) (net.Conn, error) {
		if n.refused.Load() == address {
			return nil, errors.New("it does not answer")
		}
		sock, err := new(net.Dialer).DialContext(ctx, "tcp", address)
		if n.dials.Add(1); err != nil {
			return nil, err
		}
		return &faultyConn{Conn: sock, network: n}, nil
	}
}

type faultyConn struct {
	net.Conn
	network *network
	out, in int64
}

func (c *faultyConn) Write(p []byte) (int, error) {
	c.network.slow.RLock()
	defer c.network.slow.RUnlock()
	if limit := c.network.writeLimit.Load(); limit > 0 && c.out+int64(len(p)) > limit {
		_, _ = c.Conn.Write(p[:max(limit-c.out, 0)]) // it breaks anyway
		return 0, c.broken()
	}
	c.out += int64(len(p))
	if c.network.incognito {
		p = bytes.Replace(p, []byte("\x06x-link"), []byte("\x06x-none"), 1)
	}
	return c.Conn.Write(p)
}

func (c *faultyConn) Read(p []byte) (int, error) {
	if limit := c.network.readLimit.Load(); limit > 0 {
		if p = p[:min(int64(len(p)), max(limit-c.in, 0))]; len(p) == 0 {
			return 0, c.broken()
		}
	}
	n, err := c.Conn.Read(p)
	if c.network.incognito && c.in == 0 {
		copy(p, bytes.Replace(p[:n], []byte("\x07Leveret"), []byte("\x07Another"), 1))
	}
	c.in += int64(n)
	c.network.read.Add(int64(n))
	return n, err
}

func (c *faultyConn) broken() error {
	_ = c.Close() // both directions may break
	return net.ErrClosed
}
