package session

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Settle gives a delivery its outcome, and with multiple all before it too. Tag 0
// with multiple is all that the channel holds. It takes effect at the next flush,
// or with the channel's transaction.
func (ch *Channel) Settle(tag uint64, multiple bool, outcome queue.Outcome) error {
	s := ch.session
	w := s.startWork()
	// An earlier publish on this channel may yet close it, and then this
	// must not count: the client would lose a task whose result went nowhere.
	if w.publisher == ch {
		s.flushPublishes()
	}
	if w.outcome != outcome && len(w.settled) > 0 {
		s.Flush()
	}
	w.outcome = outcome
	if ch.closing || s.interrupted != nil {
		return nil
	}

	into := &w.settled
	if ch.tx != nil {
		into = &ch.tx.settled[outcome]
	}
	before := len(*into)
	var known bool
	s.mu.Lock()
	*into, known = ch.unacked.take(tag, multiple, *into)
	if ch.tx != nil {
		ch.uncommittedAcks += len(*into) - before
	}
	s.mu.Unlock()
	if !known {
		return amqp.Errorf(amqp.PreconditionFailed,
			"unknown delivery tag %d: it is settled already, or was delivered with no-ack or on another channel", tag)
	}
	return nil
}

func (s *Session) flushSettled() {
	w := s.work
	if len(w.settled) > 0 {
		w.settler.settle(s, w.settled, w.outcome)
		w.settled = emptied(w.settled)
	}
}

// RequeueAll gives back all that the channel holds. It calls answer with the
// session's lock held, after the last of those deliveries and before any comes again.
func (ch *Channel) RequeueAll(answer func()) {
	s := ch.session
	s.mu.Lock()
	held := ch.unacked.takeAll(nil)
	answer()
	s.mu.Unlock()
	s.startWork().settler.settle(s, held, queue.Requeue)
}

// settler hands deliveries back to their queues, one call for each queue. Its fields are scratch.
type settler struct {
	handles  []queue.Handle
	resumed  []queue.Subscription
	channels []*Channel
}

// settle takes deliveries of s, and may reorder them. Credit is given back last,
// so that a requeued message is in its place before the next one is chosen.
func (t *settler) settle(s *Session, deliveries []unacked, outcome queue.Outcome) {
	if s.voidTags > 0 {
		deliveries = s.dropVoid(deliveries)
	}
	if len(deliveries) == 0 {
		return
	}
	t.tellQueues(deliveries, outcome)
	t.giveCredit(s, deliveries, outcome)
}

func (t *settler) tellQueues(deliveries []unacked, outcome queue.Outcome) {
	first := deliveries[0].consumer.queue
	isOfOneQueue := !slices.ContainsFunc(deliveries, func(u unacked) bool { return u.consumer.queue != first })
	if isOfOneQueue {
		for _, u := range deliveries {
			t.handles = append(t.handles, u.handle)
		}
		first.Settle(t.handles, outcome)
		t.handles = emptied(t.handles)
		return
	}
	byQueue := map[*vhost.Queue][]queue.Handle{}
	for _, u := range deliveries {
		byQueue[u.consumer.queue] = append(byQueue[u.consumer.queue], u.handle)
	}
	for q, handles := range byQueue {
		q.Settle(handles, outcome)
	}
}

func (t *settler) giveCredit(s *Session, deliveries []unacked, outcome queue.Outcome) {
	now := s.hub.Clock.Now().UnixMilli()
	var last *Consumer
	s.mu.Lock()
	for _, u := range deliveries {
		c := u.consumer
		ch := c.channel
		if c != last {
			last = c
			c.noteSettled(outcome, now)
			ch.noteSettledIn(c.queue)
		}
		c.letGo()
		if outcome == queue.Ack {
			c.count(stats.Ack)
		}
		if c.lacksCredit {
			c.lacksCredit = false
			t.resumed = append(t.resumed, c.subscription)
		}
		if len(ch.awaitShared) > 0 && !slices.Contains(t.channels, ch) {
			t.channels = append(t.channels, ch)
		}
	}
	s.mu.Unlock()

	// Those that waited for the shared prefetch go first, or they never would.
	for _, ch := range t.channels {
		ch.resumeShared()
	}
	for _, subscription := range t.resumed {
		subscription.Resume()
	}
	t.channels = emptied(t.channels)
	t.resumed = emptied(t.resumed)
}

// maxUnsynced lets a channel that outlives very many queues forget the old ones.
const maxUnsynced = 1 << 16

// noteSettledIn remembers what an orderly close must wait for.
func (ch *Channel) noteSettledIn(q *vhost.Queue) {
	if !q.Messages().ForwardsSettlements() {
		ch.settledDurable = ch.settledDurable || q.Durable()
		return
	}
	if ch.unsynced == nil || len(ch.unsynced) == maxUnsynced {
		ch.unsynced = map[*vhost.Queue]struct{}{}
	}
	ch.unsynced[q] = struct{}{}
}

// syncForwarded waits until the settlements that the channel's queues have forwarded are safe.
func (ch *Channel) syncForwarded() error {
	unsynced := ch.unsynced
	ch.unsynced = nil
	for q := range unsynced {
		if err := q.Sync(); err != nil {
			return err
		}
	}
	return nil
}
