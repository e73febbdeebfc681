package session

import (
	"errors"
	"fmt"
	"io"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Session is one client's connection, without its socket and its frames.
type Session struct {
	hub      *Hub
	protocol *Protocol
	traffic  *Traffic
	wire     Wire
	owner    vhost.Owner
	posts    posts
	octets   octets

	evicted          atomic.Bool
	heldBack         atomic.Bool
	mayHoldMemory    atomic.Bool  // in an open transaction or a half-sent publish
	unfinishedOnDisk atomic.Int64 // the bytes that those have in the store
	sender           atomic.Pointer[senders.Sender]

	// These do not change once the session is open.
	principal  *auth.Principal
	mechanism  string
	client     Client
	vhost      *vhost.VHost
	openedAt   time.Time
	meter      *stats.Meter // nil unless it has been opened
	stopExpiry func() bool  // nil unless the login runs out
	isVisit    bool

	// The reader's own.
	known       rights
	work        *work    // nil between reads
	borrower    *Channel // its half-received message points into the read buffer
	congested   []<-chan struct{}
	ownsQueues  bool
	lastProbe   *probe
	voidTags    int   // deliveries that were taken back, and that the client has yet to settle
	interrupted error // what ended a wait in the middle of a flush
	missed      int   // copies whose queue was deleted between routing and delivery

	// mu guards the fields below, the parts of channels and consumers that say so,
	// and the protocol's output. Lock order: a queue's lock, then mu. Never call a
	// queue while holding it, as queues call back to deliver.
	mu          sync.Mutex
	awaitRoom   []*Consumer // they found no room in the output
	traced      []tracedDelivery
	tracedBytes int
	lostKeys    []lostKey // oldest first
	// Only the reader changes channels, so it reads them unlocked.
	channels map[uint16]*Channel
}

// Client is what a client has said of itself, and agreed to.
type Client struct {
	Properties amqp.RawTable // encoded, which is a tenth of the size
	FrameMax   int
	ChannelMax uint16
	Heartbeat  time.Duration
	// HearsCancels says that it would learn of it if the broker ended one of its consumers.
	HearsCancels bool
	// IsBlameless says that its failures are not its messages' fault, as with a
	// shovel. What it gives back by ending counts towards no delivery limit.
	IsBlameless bool
	// IgnoresCC says that its publishes to the default exchange are for one queue only.
	IgnoresCC bool
	// Lasting says that its publishes are kept as persistent ones are, whatever their delivery mode.
	Lasting bool
}

// Lock takes the session's lock, which also guards the protocol's output. Any goroutine may.
func (s *Session) Lock() { s.mu.Lock() }

// Unlock undoes Lock.
func (s *Session) Unlock() { s.mu.Unlock() }

// IsOpen reports whether Open has succeeded.
func (s *Session) IsOpen() bool { return s.meter != nil }

// name is the client's address, an arrow and the node's.
func (s *Session) name() string {
	if s.isVisit {
		return s.wire.RemoteAddr().String()
	}
	return fmt.Sprintf("%s -> %s", s.wire.RemoteAddr(), s.wire.LocalAddr())
}

// Log starts an entry that names the client.
func (s *Session) Log(level zerolog.Level) *zerolog.Event {
	entry := s.hub.Log.WithLevel(level).Stringer("peer", s.wire.RemoteAddr())
	if s.vhost == nil {
		return entry
	}
	return entry.Str("user", s.principal.Name).Str("vhost", s.vhost.Name())
}

// ErrClientClosed is the reason to give End when a client has said goodbye.
var ErrClientClosed = errors.New("closed by the client")

// Refusal is an error that ends a session, and of which the client is to be told.
type Refusal struct {
	Reason *amqp.Error
	Cause  amqp.MethodID // what the client did, or 0
}

func (r *Refusal) Error() string { return r.Reason.Error() }

// Refuse turns an error with a reply code into a Refusal, and passes any other.
func Refuse(err error, cause amqp.MethodID) error {
	if reason, ok := errors.AsType[*amqp.Error](err); ok {
		return &Refusal{reason, cause}
	}
	return err
}

// shutDown lets the confirms of what was already published go out first.
func (s *Session) shutDown() error {
	if s.IsOpen() {
		record.Sync(s.vhost.Journal())
	}
	return Refuse(amqp.Errorf(amqp.ConnectionForced, "broker forced connection closure with reason 'shutdown'"), 0)
}

// End gives back all that the session holds. The protocol says goodbye only
// afterwards, so a client that hears it finds its exclusive queues gone, and its
// acknowledgements safe.
func (s *Session) End(why error) {
	if s.IsOpen() {
		s.hub.dismiss(s)
		s.Flush()
		s.noteEnd(why)
	}
	s.logEnd(why)
	s.releaseChannels(errors.Is(why, ErrClientClosed))
	s.traceDeliveries()
	if s.ownsQueues && !s.hub.isStopping() {
		s.releaseQueues()
	}
}

// Forget follows End, once the socket is closed.
func (s *Session) Forget() {
	if s.stopExpiry != nil {
		s.stopExpiry()
	}
	if s.IsOpen() {
		s.announceConnection("connection.closed")
		s.meter.Retire()
	}
	s.hub.forget(s)
}

func (s *Session) logEnd(why error) {
	switch {
	case errors.Is(why, ErrClientClosed) || s.hub.isStopping():
		s.Log(zerolog.InfoLevel).Msg("connection closed")
	case errors.Is(why, io.EOF) && !s.IsOpen():
		s.Log(zerolog.DebugLevel).Msg("a client left before logging in") // as TCP health checks do
	case errors.Is(why, io.EOF):
		s.Log(zerolog.WarnLevel).Msg("a client left without closing its connection")
	default:
		s.Log(zerolog.WarnLevel).Str("reason", why.Error()).Msg("connection ended")
	}
}

func (s *Session) releaseChannels(orderly bool) {
	// All are muted first, or what one gives back could be delivered on another.
	s.mu.Lock()
	for _, ch := range s.channels {
		ch.muted = true
	}
	s.mu.Unlock()

	outcome := queue.Fail
	if orderly {
		outcome = queue.Requeue
	}
	settledDurable := false
	for _, ch := range s.channels {
		ch.release(outcome)
		if orderly {
			_ = ch.syncForwarded() // what is not settled in time is delivered again
		}
		ch.Forget()
		settledDurable = settledDurable || ch.settledDurable
	}
	if orderly && settledDurable {
		record.Sync(s.vhost.Journal())
	}
}

// releaseQueues goes on while the cluster has no majority. Each try waits for one.
func (s *Session) releaseQueues() {
	for {
		_, err := s.vhost.Do(vhost.ReleaseOwner{Owner: s.owner})
		if err == nil {
			return
		}
		s.Log(zerolog.ErrorLevel).Err(err).Msg("cannot delete a connection's exclusive queues")
		reason, coded := errors.AsType[*amqp.Error](err)
		lacksMajority := coded && reason.Code == amqp.InternalError
		if !lacksMajority || s.hub.isStopping() {
			return
		}
	}
}
