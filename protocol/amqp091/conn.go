package amqp091

import (
	"errors"
	"io"
	"net"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

type conn struct {
	server            *Server
	raw               syscall.RawConn // nil if sock is more than a socket, as with TLS
	sock              net.Conn
	owner             vhost.Owner
	octets            octets
	evicted, heldBack atomic.Bool
	mayHoldMemory     atomic.Bool  // in an open transaction or a half-sent publish
	unfinishedOnDisk  atomic.Int64 // the bytes that those have in the store
	sender            atomic.Pointer[senders.Sender]

	// Settled by the handshake.
	user, mechanism  string
	unrestricted     *rights // nil but for one of the node's own links
	clientProperties []byte  // an encoded table, which is a tenth of the size
	openedAt         time.Time
	meter            *stats.Meter
	vhost            *vhost.VHost
	frameMax         int
	channelMax       uint16
	heartbeat        time.Duration
	wantsCancels     bool
	wantsBlocked     bool
	isLink           bool // a shovel or a federation link, whose failures are not its messages' fault
	ignoresCC        bool // in publishes to the default exchange, as a link that fills one queue asks

	// The reading goroutine's own.
	input
	known        rights
	lastChannel  *channel
	work         *work    // nil between reads
	borrower     *channel // its half-received message points into the read buffer
	congested    []<-chan struct{}
	ownsQueues   bool
	lastProbe    *probe
	voidTags     int // deliveries that were taken back, and that the client has yet to settle
	writeFailure error
	interrupted  error // what ended a wait in the middle of a flush; it ends the connection

	// mu guards output, and the parts of channels and consumers that say so.
	// Lock order: a queue's lock, then mu. Never call a queue while holding it.
	mu sync.Mutex
	output
	traced      []tracedDelivery
	tracedBytes int
	lostKeys    []lostKey // oldest first
	// Only the reading goroutine changes channels, so it reads them unlocked.
	channels map[uint16]*channel
}

func newConn(s *Server, sock net.Conn, owner vhost.Owner) *conn {
	c := &conn{server: s, sock: sock, owner: owner, frameMax: s.Limits.InitialFrameMax, input: input{posted: make(chan struct{}, 1)}}
	if plain, ok := sock.(syscall.Conn); ok {
		c.raw, _ = plain.SyscallConn() // without it, the writer does all
	}
	return c
}

// errClientClosed ends a connection whose client sent connection.close.
var errClientClosed = errors.New("closed by the client")

// refusal ends a connection with a connection.close.
type refusal struct {
	reason *amqp.Error
	cause  amqp.MethodID
}

func (r *refusal) Error() string { return r.reason.Error() }

// refuse turns an error with a reply code into a refusal, and passes any other.
func refuse(err error, cause amqp.MethodID) error {
	if reason := (*amqp.Error)(nil); errors.As(err, &reason) {
		return &refusal{reason, cause}
	}
	return err
}

func (c *conn) log(e *zerolog.Event) *zerolog.Event {
	if e = e.Stringer("peer", c.sock.RemoteAddr()); c.vhost != nil {
		e = e.Str("user", c.user).Str("vhost", c.vhost.Name())
	}
	return e
}

func (c *conn) serve() {
	err := c.handshake()
	if err == nil {
		c.log(c.server.Log.Info()).Msg("connection opened")
		c.announceConnection("connection.created")
		err = c.readLoop()
		c.server.dismiss(c)
		c.flush()
		c.noteEnd(err)
		defer c.meter.Retire()
		defer c.announceConnection("connection.closed")
	}
	c.logEnd(err)
	c.end(err)
}

func (c *conn) logEnd(err error) {
	switch log := &c.server.Log; {
	case errors.Is(err, errClientClosed) || c.server.isStopping():
		c.log(log.Info()).Msg("connection closed")
	case c.vhost == nil && errors.Is(err, io.EOF):
		c.log(log.Debug()).Msg("a client left before logging in") // as TCP health checks do
	case errors.Is(err, io.EOF):
		c.log(log.Warn()).Msg("a client left without closing its connection")
	default:
		c.log(log.Warn()).Str("reason", err.Error()).Msg("connection ended")
	}
}

// releaseQueues goes on while the cluster has no majority. Each try waits for one.
func (c *conn) releaseQueues() {
	for {
		_, err := c.vhost.Do(vhost.ReleaseOwner{Owner: c.owner})
		if err == nil {
			return
		}
		c.log(c.server.Log.Error()).Err(err).Msg("cannot delete a connection's exclusive queues")
		if reason := (*amqp.Error)(nil); !errors.As(err, &reason) || reason.Code != amqp.InternalError || c.server.isStopping() {
			return
		}
	}
}

// end gives back all that the connection holds before it says goodbye, so a
// client that has its close-ok finds its exclusive queues gone.
func (c *conn) end(err error) {
	c.flush()
	c.mu.Lock()
	for _, ch := range c.channels {
		ch.muted = true
	}
	c.mu.Unlock()
	settled, outcome := false, queue.Fail
	if errors.Is(err, errClientClosed) {
		outcome = queue.Requeue
	}
	for _, ch := range c.channels {
		ch.release(outcome)
		if outcome == queue.Requeue {
			_ = ch.syncStandIns() // what is not settled in time is delivered again
		}
		ch.forget()
		settled = settled || ch.settledDurable
	}
	c.traceDeliveries()
	if c.ownsQueues && !c.server.isStopping() {
		c.releaseQueues()
	}

	var refused *refusal
	switch {
	case errors.Is(err, errClientClosed):
		if settled {
			record.Sync(c.server.Store)
		}
		c.reply(0, &amqp.ConnectionCloseOk{})
		c.awaitHangUp()
	case errors.As(err, &refused):
		c.reply(0, &amqp.ConnectionClose{Code: refused.reason.Code, Text: refused.reason.ReplyText(), Cause: refused.cause})
		c.awaitCloseOk()
	}
	c.finishOutput()
	c.releaseBuffer()
	if err := c.sock.Close(); err != nil && !errors.Is(err, net.ErrClosed) {
		c.log(c.server.Log.Debug()).Err(err).Msg("cannot close a socket")
	}
}

// awaitCloseOk reads on, since closing a socket with unread input resets it,
// and the client would lose the reason.
func (c *conn) awaitCloseOk() {
	c.ignorePosts = true
	c.setTimeLimit(closeTimeout)
	for {
		f, err := c.nextFrame()
		if damaged := (*amqp.Error)(nil); errors.As(err, &damaged) {
			c.discardInput()
		}
		if err != nil {
			return
		}
		if f.Channel == 0 && f.Type == amqp.FrameMethod {
			switch amqp.PeekMethodID(f.Payload) {
			case amqp.ConnectionCloseID:
				c.reply(0, &amqp.ConnectionCloseOk{})
				c.awaitHangUp()
				return
			case amqp.ConnectionCloseOkID:
				return
			}
		}
	}
}

// shutDown lets the confirms of what was already published go out first.
func (c *conn) shutDown() error {
	if c.vhost != nil {
		record.Sync(c.server.Store)
	}
	return refuse(amqp.Errorf(amqp.ConnectionForced, "broker forced connection closure with reason 'shutdown'"), 0)
}
