package socket

import (
	"bufio"
	"errors"
	"net"

	"github.com/pires/go-proxyproto"
)

// proxyBuffer holds any header of version 1, which must come in one read.
const proxyBuffer = 256

// proxied is a socket that gives the addresses that its proxy saw.
type proxied struct {
	net.Conn
	peer, local net.Addr
	early       []byte // what was read along with the header
}

func readProxyHeader(sock net.Conn) (net.Conn, error) {
	r := bufio.NewReaderSize(sock, proxyBuffer)
	if _, err := r.Peek(1); err != nil {
		return nil, err
	}
	header, err := proxyproto.Read(r)
	if errors.Is(err, proxyproto.ErrNoProxyProtocol) {
		return nil, errors.New("the client sent none, and proxy_protocol requires one")
	}
	if err != nil {
		return nil, err
	}
	c := &proxied{Conn: sock, peer: sock.RemoteAddr(), local: sock.LocalAddr()}
	// A header without addresses is the proxy's own connection, such as a health check.
	if peer, local, ok := header.TCPAddrs(); ok && header.Command.IsProxy() {
		c.peer = peer
		c.local = local
	}
	c.early, err = r.Peek(r.Buffered())
	return c, err
}

func (c *proxied) Read(b []byte) (int, error) {
	if len(c.early) == 0 {
		return c.Conn.Read(b)
	}
	n := copy(b, c.early)
	c.early = c.early[n:]
	return n, nil
}

func (c *proxied) RemoteAddr() net.Addr { return c.peer }
func (c *proxied) LocalAddr() net.Addr  { return c.local }
func (c *proxied) CloseWrite() error    { return closeWrite(c.Conn) }
