package session

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// Got is a message that a client has asked for.
type Got struct {
	record.Content
	Tag         uint64
	Redelivered bool
	Left        int64 // the messages that are still ready
}

// Get takes the first ready message of a queue, and reports whether there was one. It calls
// send with the session's lock held, and a large body pinned.
func (ch *Channel) Get(q *vhost.Queue, noAck bool, send func(Got)) (found bool, err error) {
	s := ch.session
	// It is an error because the client would otherwise take the queue for empty.
	if !noAck && !s.isVisit && !ch.mayGetMore() {
		return false, amqp.Errorf(amqp.PreconditionFailed,
			"the channel holds %d unacknowledged messages from basic.get, the most that the memory budget allows: acknowledge some before the next", ch.heldFromGet)
	}
	d, left, err := q.Get(noAck)
	if err != nil {
		return false, err
	}
	getter := ch.getterFor(q, noAck)
	if d.Message == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		getter.count(stats.GetEmpty)
		return false, nil
	}
	if blob := d.Message.Blob(); blob.ID != 0 {
		defer s.hub.Store.Unpin(blob)
	}
	if noAck {
		ch.noteSettledIn(q)
	}

	s.mu.Lock()
	defer s.mu.Unlock()
	got := Got{Redelivered: d.Redelivered, Left: left}
	got.Tag = getter.Accept(&d, &got.Content, new([]byte))
	send(got)
	return true, nil
}

// getterFor returns the holder of a get's delivery. Consecutive gets of one kind share it.
func (ch *Channel) getterFor(q *vhost.Queue, noAck bool) *Consumer {
	if last := ch.getter; last == nil || last.queue != q || last.noAck != noAck {
		ch.getter = &Consumer{channel: ch, queue: q, noAck: noAck, fromGet: true, ownTimeout: noOwnTimeout}
		ch.getter.deliveries = ch.session.traffic.deliveries[q.Type()]
	}
	return ch.getter
}
