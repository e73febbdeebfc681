package amqp091

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

type channel struct {
	unsynced map[*vhost.Queue]struct{} // the reading goroutine's own
	conn     *conn
	id       uint16
	meter    *stats.Meter

	// The reading goroutine's own.
	closing        bool // the broker has sent channel.close
	incoming       incoming
	onDisk         int64     // its part of conn.unfinishedOnDisk
	getter         *consumer // of the last basic.get
	getLoan        holdLoan
	lastQueue      string
	replyConsumer  *consumer
	committing     *commit
	settledDurable bool

	// Only the reading goroutine changes these, under conn.mu, so it reads them unlocked.
	consumers  map[string]*consumer
	prefetch   int // for each consumer started from now on
	confirming bool
	published  uint64 // the last confirm tag given out
	tx         *transaction

	// conn.mu guards the rest.
	muted          bool // nothing may follow but the close handshake
	lastTag        uint64
	unacked        unackedList
	sharedPrefetch int
	held           int // by all consumers
	heldFromGet    int
	waiting        []*consumer // for the shared prefetch
	confirms       confirmQueue
	watch          timeoutWatch
	counts         stats.Counts

	uncommittedPublishes, uncommittedAcks int
}

func (c *conn) addChannel(id uint16) error {
	if err := c.server.admitChannel(c.rights().account); err != nil {
		return err
	}
	ch := &channel{conn: c, id: id}
	ch.meter = c.vhost.ChannelMeter(ch)
	c.locked(func() { c.channels[id] = ch })
	ch.announce("channel.created")
	c.reply(id, &amqp.ChannelOpenOk{})
	return nil
}

func (c *conn) locked(change func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change()
}

func (ch *channel) send(m amqp.Method) { ch.conn.send(ch.id, m) }

// answer sends m unless err is set or the client wants no answer.
func (ch *channel) answer(err error, noWait bool, m amqp.Method) error {
	if err == nil && !noWait {
		ch.conn.reply(ch.id, m)
	}
	return err
}

func (ch *channel) handleMethod(m amqp.Method) error {
	switch m := m.(type) {
	case *amqp.ChannelOpen:
		return amqp.Errorf(amqp.ChannelError, "second 'channel.open' seen")
	case *amqp.ChannelClose:
		ch.release(queue.Requeue)
		_ = ch.syncStandIns() // what is not settled in time is delivered again
		if ch.settledDurable {
			record.Sync(ch.conn.server.Store)
		}
		ch.forget()
		return ch.answer(nil, false, &amqp.ChannelCloseOk{})
	case *amqp.ChannelFlow:
		if !m.Active {
			return amqp.Errorf(amqp.NotImplemented, "active=false: to pause deliveries, use basic.qos or basic.cancel")
		}
		return ch.answer(nil, false, &amqp.ChannelFlowOk{Active: true})
	case *amqp.AccessRequest:
		return ch.answer(nil, false, &amqp.AccessRequestOk{Ticket: 1})

	case *amqp.BasicQos:
		return ch.answer(ch.qos(m), false, &amqp.BasicQosOk{})
	case *amqp.BasicConsume:
		return ch.consume(m)
	case *amqp.BasicCancel:
		if sub := ch.consumers[m.ConsumerTag]; sub != nil {
			sub.cancel()
		}
		return ch.answer(nil, m.NoWait, &amqp.BasicCancelOk{ConsumerTag: m.ConsumerTag})
	case *amqp.BasicGet:
		return ch.get(m)
	case *amqp.BasicRecover:
		return ch.recover(m.Requeue, false)
	case *amqp.BasicRecoverAsync:
		return ch.recover(m.Requeue, true)

	case *amqp.ConfirmSelect:
		return ch.answer(ch.selectConfirms(), m.NoWait, &amqp.ConfirmSelectOk{})
	case *amqp.TxSelect:
		return ch.answer(ch.selectTransactions(), false, &amqp.TxSelectOk{})
	case *amqp.TxCommit:
		return ch.commit()
	case *amqp.TxRollback:
		return ch.answer(ch.rollback(), false, &amqp.TxRollbackOk{})
	}
	return ch.handleTopology(m)
}

// closeWith closes the channel from the broker's side.
func (ch *channel) closeWith(reason *amqp.Error, cause amqp.MethodID) {
	if ch.closing {
		return
	}
	ch.closing = true
	c := ch.conn
	c.log(c.server.Log.Warn()).Uint16("channel", ch.id).Stringer("method", cause).Str("reason", reason.Error()).Msg("channel closed")
	c.noteError(ch.id, reason, cause)
	ch.release(queue.Fail)
	ch.send(&amqp.ChannelClose{Code: reason.Code, Text: reason.ReplyText(), Cause: cause})
}

// release ends the channel's consumers and gives back all that it holds.
func (ch *channel) release(outcome queue.Outcome) {
	c := ch.conn
	ch.awaitCommit()
	ch.incoming.abandon(c.server)
	ch.countDisk()
	if ch.tx != nil {
		ch.abandonTransaction()
	}
	c.mu.Lock()
	ch.muted = true
	held := ch.unacked.takeAll(nil)
	ch.watch.stop()
	c.mu.Unlock()
	if c.isLink {
		outcome = queue.Restore
	}
	// A shutdown is not the messages' fault, and must not count against their delivery limit.
	if !c.server.isStopping() {
		var s settler
		s.settle(held, outcome)
	}
	// Only now, or the next single active consumer would get later messages first.
	for _, sub := range ch.consumers {
		sub.cancel()
	}
}

func (ch *channel) forget() {
	c := ch.conn
	c.locked(func() { delete(c.channels, ch.id) })
	c.lastChannel = nil
	c.server.dismissChannel(c.user)
	ch.meter.Retire()
	ch.announce("channel.closed")
}
