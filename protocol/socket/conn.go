package socket

import (
	"crypto/tls"
	"errors"
	"net"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/session"
)

const (
	// CloseTimeout is how long a client has to answer a close and take its output.
	CloseTimeout  = 3 * time.Second
	hangUpTimeout = time.Second
)

// Conn is a client's socket, with its buffers and its session. A protocol's
// connection embeds it. Its methods are for the session's reader, unless they say otherwise.
//
// An idle Conn costs one goroutine and 2 kB. It borrows larger buffers and a
// writing goroutine only while it is busy.
type Conn struct {
	// Session's lock also guards the output.
	Session *session.Session

	server  *Server
	speaker Speaker
	sock    net.Conn
	raw     syscall.RawConn // nil if sock is more than a socket, as with TLS

	// The reader's own.
	input
	heartbeat    time.Duration // 0 for none
	writeFailure error

	output
}

// Speaker is a protocol's connection. It embeds the Conn.
type Speaker interface {
	session.Wire
	conn() *Conn

	// AppendHeartbeat appends something that the client takes as a sign of life, and
	// otherwise ignores. Any goroutine may call it.
	AppendHeartbeat(frames []byte) []byte
}

func (c *Conn) conn() *Conn { return c } //nolint:unused // a Speaker of another package has it by embedding

// Attach starts the zero Conn in speaker, with a new session. Close must follow.
func (s *Server) Attach(stream net.Conn, protocol *session.Protocol, speaker Speaker) {
	c := speaker.conn()
	c.server = s
	c.speaker = speaker
	c.sock = stream
	if plain, ok := stream.(syscall.Conn); ok {
		c.raw, _ = plain.SyscallConn() // without it, the writer does all
	}
	c.Session = s.hub.Connect(protocol, speaker)
}

// Close follows the session's End. It writes what is left, within CloseTimeout, and forgets the session.
func (c *Conn) Close() {
	c.finishOutput()
	c.releaseBuffer()
	if err := c.sock.Close(); err != nil && !errors.Is(err, net.ErrClosed) {
		c.Session.Log(zerolog.DebugLevel).Err(err).Msg("cannot close a socket")
	}
	c.Session.Forget()
}

// AwaitHangUp lets the client close the socket first. One that meets the end of
// the stream just after the last answer may report that as a failure.
func (c *Conn) AwaitHangUp() {
	c.finishOutput()
	c.Linger(hangUpTimeout)
	for {
		c.unread = nil
		if c.Fill(1) != nil {
			return
		}
	}
}

// DiscardInput ends a stream that cannot be parsed: it sends what is left,
// then the end of its own stream, and waits for the client's.
func (c *Conn) DiscardInput() {
	c.finishOutput()
	if closeWrite(c.sock) == nil {
		c.AwaitHangUp()
	}
}

// RemoteAddr implements session.Wire.
func (c *Conn) RemoteAddr() net.Addr { return c.sock.RemoteAddr() }

// LocalAddr implements session.Wire.
func (c *Conn) LocalAddr() net.Addr { return c.sock.LocalAddr() }

// TLS implements session.Wire.
func (c *Conn) TLS() *tls.ConnectionState {
	if secure, ok := c.sock.(*tls.Conn); ok {
		return new(secure.ConnectionState())
	}
	return nil
}

// IsInProcess implements session.Wire.
func (c *Conn) IsInProcess() bool {
	_, is := c.sock.(pipe)
	return is
}

// Wake implements session.Wire, by a deadline that has passed.
func (c *Conn) Wake() {
	_ = c.sock.SetReadDeadline(time.Unix(1, 0)) // fails only on a closed socket, whose read ends too
}

// LimitWrites implements session.Wire.
func (c *Conn) LimitWrites() {
	_ = c.sock.SetWriteDeadline(time.Now().Add(CloseTimeout)) // fails only on a closed socket, whose write ends too
}

// Failure implements session.Wire.
func (c *Conn) Failure() error { return c.writeFailure }
