// Package client is the AMQP 0-9-1 client of links and of the migration. It
// never decodes a message's properties, so they cross byte for byte, and it
// bounds what it holds in each direction, so a slow caller holds the broker back.
//
// A connection has one goroutine that reads, and one that writes while there is
// something to send. Requests are the method structs of package amqp. What the
// broker sends about messages waits in the channel's inbox, in the order of the wire.
package client

import (
	"crypto/tls"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
)

// closeTimeout is how long a broker has to answer a close.
const closeTimeout = 3 * time.Second

// ErrClosed is the error of a connection or a channel that this side has ended.
var ErrClosed = errors.New("the connection or channel is closed")

// Refusal is the broker's reason for closing a channel or a connection.
type Refusal struct {
	Code amqp.Code
	Text string
}

func (r *Refusal) Error() string { return r.Text }

// RefusedWith reports whether err is a Refusal with that code.
func RefusedWith(err error, code amqp.Code) bool {
	refusal, ok := errors.AsType[*Refusal](err)
	return ok && refusal.Code == code
}

// Conn is an open connection. It is safe for concurrent use.
type Conn struct {
	// Server is what the broker said of itself, such as its product and cluster_name.
	Server amqp.Table

	sock       net.Conn
	config     Config
	frameMax   int
	channelMax uint16
	out        writer
	done       chan struct{}
	// contentFrames counts those that have arrived, to tell a long message from silence.
	contentFrames atomic.Uint64

	// mu guards the fields below, and the state of every channel. Lock order:
	// Channel.calling, Channel.sending, Conn.mu, writer.mu.
	mu       sync.Mutex
	err      error
	channels map[uint16]*Channel
	blocked  string
	// closing says that only the answer to connection.close still matters.
	closing   bool
	closeDone bool // the broker has answered it
	// inboxBytes counts the deliveries in all inboxes. The reader waits for room.
	inboxBytes int
	room       sync.Cond
}

// Done is closed when the connection has ended.
func (c *Conn) Done() <-chan struct{} { return c.done }

// Err returns why the connection has ended, or nil while it is open.
func (c *Conn) Err() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.err
}

// Blocked returns why the broker takes no publishes, or "" if it does.
func (c *Conn) Blocked() string {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.blocked
}

// Close gives back what is not acknowledged. It returns nil only if the broker
// has read all that was sent, and waits a few seconds at most for that.
func (c *Conn) Close() error {
	patience := time.AfterFunc(closeTimeout, c.Cut)
	defer patience.Stop()
	c.mu.Lock()
	if !c.closing {
		c.closing = true
		c.out.post(amqp.AppendMethod(nil, 0, &amqp.ConnectionClose{Code: amqp.ReplySuccess}))
		c.room.Signal()
	}
	c.mu.Unlock()

	<-c.done
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.closeDone {
		return nil
	}
	return c.err
}

// Cut ends the connection at once, and with it every call that waits on it.
func (c *Conn) Cut() { c.fail(ErrClosed) }

// CutFor is Cut that gives those calls a cause.
func (c *Conn) CutFor(cause error) { c.fail(cause) }

// fail ends the connection. The first cause is the one that counts.
func (c *Conn) fail(cause error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err != nil {
		return
	}
	c.err = cause
	c.out.stop(cause)
	sock := c.sock
	if secured, ok := sock.(*tls.Conn); ok {
		sock = secured.NetConn() // TLS's own Close waits to write
	}
	_ = sock.Close() // the cause says it all
	close(c.done)
	for _, ch := range c.channels {
		ch.end(cause)
		ch.release()
	}
	c.room.Signal()
}

// beat sends heartbeats until the connection ends.
func (c *Conn) beat() {
	ticker := time.NewTicker(c.config.Heartbeat / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			if c.out.idle() {
				c.out.post(amqp.AppendHeartbeat(nil))
			}
		case <-c.done:
			return
		}
	}
}

// Request makes one call on a channel of its own, as a refusal closes a channel.
func (c *Conn) Request(request amqp.Method) (amqp.Method, error) {
	ch, err := c.Channel()
	if err != nil {
		return nil, err
	}
	defer ch.Close() //nolint:errcheck // the request has had its answer
	return ch.Call(request)
}
