package session

import (
	"errors"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Channel is a part of a session with its own order of publishes, its own
// delivery tags and its own failures. A protocol that has no such thing opens one.
type Channel struct {
	session *Session
	wire    ChannelWire
	id      uint16
	meter   *stats.Meter

	// The reader's own.
	closing        bool // the broker has closed it, and the client has yet to agree
	incoming       incoming
	onDisk         int64     // its part of Session.unfinishedOnDisk
	getter         *Consumer // of the last get
	getLoan        holdLoan
	replyConsumer  *Consumer
	committing     *commit
	settledDurable bool                      // it has settled a delivery of a durable queue in this node's store
	unsynced       map[*vhost.Queue]struct{} // the queues that have forwarded one of its settlements

	// Only the reader changes these, under Session.mu, so it reads them unlocked.
	consumers  map[string]*Consumer
	prefetch   int // for each consumer started from now on
	confirming bool
	published  uint64 // the number of the last publish in confirm mode
	tx         *transaction

	// Session.mu guards the rest.
	muted          bool // nothing may follow but its close
	lastTag        uint64
	unacked        unackedList
	sharedPrefetch int
	held           int // by all consumers
	heldFromGet    int
	awaitShared    []*Consumer // they found the shared prefetch full
	confirms       confirmQueue
	watch          timeoutWatch
	counts         stats.Counts
	deliveries     deliveryCounts

	uncommittedPublishes, uncommittedAcks int
}

func (ch *Channel) channel() *Channel { return ch }

// OpenChannel starts the zero Channel in wire, under an id that is not in use.
func (s *Session) OpenChannel(id uint16, wire ChannelWire) error {
	if err := s.hub.admitChannel(s); err != nil {
		return err
	}
	s.addChannel(id, wire).announce("channel.created")
	return nil
}

func (s *Session) addChannel(id uint16, wire ChannelWire) *Channel {
	ch := wire.channel()
	ch.session = s
	ch.wire = wire
	ch.id = id
	ch.meter = s.vhost.Meters().Channel((*channelCounts)(ch), s.traffic.Channels)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.channels[id] = ch
	return ch
}

// Channel returns what OpenChannel was given, or nil.
func (s *Session) Channel(id uint16) ChannelWire {
	if ch := s.channels[id]; ch != nil {
		return ch.wire
	}
	return nil
}

// ID returns the channel's number in its session. Any goroutine may call it.
func (ch *Channel) ID() uint16 { return ch.id }

// IsClosing reports whether the broker has closed the channel. Only Forget may follow.
func (ch *Channel) IsClosing() bool { return ch.closing }

// Close is the client's own. It returns once the channel's acknowledgements are safe.
func (ch *Channel) Close() {
	ch.release(queue.Requeue)
	ch.syncSettlements()
	ch.Forget()
}

func (ch *Channel) syncSettlements() {
	_ = ch.syncForwarded() // what is not settled in time is delivered again
	if ch.settledDurable {
		record.Sync(ch.session.vhost.Journal())
	}
}

// Fail closes the channel for an error that the client caused. It returns the
// error instead if that must end the whole session.
func (ch *Channel) Fail(err error, cause amqp.MethodID) error {
	reason, coded := errors.AsType[*amqp.Error](err)
	if !coded || reason.Code.ClosesConnection() {
		return Refuse(err, cause)
	}
	ch.session.Flush() // which may find an earlier failure
	ch.closeWith(reason, cause)
	return nil
}

// closeWith closes the channel from the broker's side.
func (ch *Channel) closeWith(reason *amqp.Error, cause amqp.MethodID) {
	if ch.closing {
		return
	}
	ch.closing = true
	s := ch.session
	if !s.isVisit && !s.isLinksQuestion(reason, cause) { // a visit's client is answered with the reason
		s.Log(zerolog.WarnLevel).Uint16("channel", ch.id).Stringer("method", cause).Str("reason", reason.Error()).Msg("channel closed")
		s.noteError(ch.id, reason, cause)
	}
	ch.release(queue.Fail)
	s.mu.Lock()
	defer s.mu.Unlock()
	ch.wire.SendClose(reason, cause)
}

// release ends the channel's consumers and gives back all that it holds.
func (ch *Channel) release(outcome queue.Outcome) {
	s := ch.session
	ch.AwaitCommit()
	ch.incoming.abandon(s.hub)
	ch.countDisk()
	if ch.tx != nil {
		ch.abandonTransaction()
	}

	s.mu.Lock()
	ch.muted = true
	held := ch.unacked.takeAll(nil)
	ch.watch.stop()
	s.mu.Unlock()
	if s.client.IsBlameless {
		outcome = queue.Restore
	}
	// A shutdown is not the messages' fault, and must not count against their delivery limit.
	if !s.hub.isStopping() {
		new(settler).settle(s, held, outcome)
	}

	// Only now, or the next single active consumer would get later messages first.
	for _, c := range ch.consumers {
		c.cancel()
	}
}

// Forget frees the channel's id. A protocol calls it for one that IsClosing, once the client has agreed.
func (ch *Channel) Forget() {
	s := ch.session
	s.mu.Lock()
	delete(s.channels, ch.id)
	s.mu.Unlock()
	s.hub.dismissChannel(s)
	ch.meter.Retire()
	ch.announce("channel.closed")
}
