package relay

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// outbox has the events that are to go to one node, in order. The queue delivers
// at once, as it does on a single node. What a change of leader could undo waits here.
type outbox struct {
	events []event // their blobs are pinned in the leader's store
	// awaitsCommit says that some of them tell of what may not be committed yet.
	awaitsCommit bool
	sending      bool // sendLoop runs
}

// caller says where the answer to a call goes.
type caller struct {
	origin     *origin
	attachment uint64
	number     uint64 // of the op
}

// isAttached is false once the call's proxy would ignore the answer. Outside a task it needs the leader's lock.
func (c caller) isAttached() bool { return c.origin.attachment == c.attachment }

func (c caller) event(a answer) event {
	a.Number = c.number
	return event{Reply: &a}
}

// reply answers a call that has changed nothing that is stored.
func (l *leader) reply(to caller, a answer, err error) {
	a.Error = withReplyCode(l.queue.WithReplyCode(err))
	l.mu.Lock()
	defer l.mu.Unlock()
	if to.isAttached() {
		l.send(to.origin, to.event(a))
	}
}

// deliver makes an event carry a message, whose blob must be pinned, and has
// the node hold that. The consumer is nil for a get. It needs l.mu.
func (l *leader) deliver(o *origin, c *remoteConsumer, d *queue.Delivery, e event) record.Seq {
	at, isCommitted := d.Place()
	e.Place = packPlace(at)
	e.Message = d.Message
	e.Redelivered = d.Redelivered
	e.Returns = d.Count

	id := e.deliveryID()
	if _, isHeld := o.holds[id]; c != nil && !isHeld {
		c.credit.Held++
	}
	o.holds[id] = hold{handle: d.Handle, consumer: c}
	l.chargeHolds(o)

	bodyMayBeUnwritten := l.pieces.hasTakenAny && e.blob().ID != 0
	if bodyMayBeUnwritten || l.isReplicated() && !isCommitted {
		l.sendAfterCommit(o, e)
	} else {
		l.send(o, e)
	}
	return at.Seq
}

// send needs l.mu.
func (l *leader) send(o *origin, e event) {
	o.outbox.events = append(o.outbox.events, e)
	if !o.outbox.sending {
		o.outbox.sending = true
		l.relay.spawn(func() { l.sendLoop(o) })
	}
}

// sendAfterCommit holds an event, and all that follow it, until what is scheduled now is committed. It needs l.mu.
func (l *leader) sendAfterCommit(o *origin, e event) {
	o.outbox.awaitsCommit = true
	l.send(o, e)
}

// sendLoop runs while an outbox has events.
func (l *leader) sendLoop(o *origin) {
	for {
		f, awaitsCommit := l.emptyOutbox(o)
		if f == nil {
			return
		}
		if awaitsCommit {
			record.Sync(l.journal)
		}
		blobs := blobsOf(f.Events)
		if !l.hasEnded() && f.Attachment != notAttached {
			endLoan := l.relay.Lend(o.node, blobs...)
			l.relay.sendEvents(o.node, f)
			endLoan()
		}
		l.unpinAll(blobs)
	}
}

// emptyOutbox returns a nil frame when sendLoop is to end.
func (l *leader) emptyOutbox(o *origin) (f *events, awaitsCommit bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	box := &o.outbox
	if len(box.events) == 0 {
		box.sending = false
		return nil, false
	}
	f = &events{Queue: l.queue.ID(), Attachment: o.attachment, Events: box.events}
	awaitsCommit = box.awaitsCommit
	box.events = nil
	box.awaitsCommit = false
	return f, awaitsCommit
}
