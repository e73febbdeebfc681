package relay

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// outbox has the events that are to go to one node, in order. The queue delivers
// at once, as it does on a single node. What a change of leader could undo waits
// here, and all that follows it. The events' blobs are pinned in the leader's store.
type outbox struct {
	events []event
	//	events[:free]         may go
	//	events[free:covered]  wait for the commit under way
	//	events[covered:]      wait for the next
	free, covered int
	// awaitsCommit says that the next event tells of what may not be committed yet.
	awaitsCommit bool
	sending      bool // sendFree is about to run, or runs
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
	box := &o.outbox
	last := len(box.events)
	box.events = append(box.events, e)
	switch {
	case box.awaitsCommit:
		box.awaitsCommit = false
		l.hurry()
	case box.free == last:
		box.free++
		box.covered++
		l.startSending(o)
	case box.covered == last:
		box.covered++
	default: // it follows one that has hurried the next commit
	}
}

// sendAfterCommit holds an event, and all that follow it, until what is scheduled now is committed. It needs l.mu.
func (l *leader) sendAfterCommit(o *origin, e event) {
	o.outbox.awaitsCommit = true
	l.send(o, e)
}

// hurry has the next commit begin as soon as it can, and tell the leader of its end. It needs l.mu.
func (l *leader) hurry() {
	l.schedule()
	if !l.isHurried {
		l.isHurried = true
		l.journal.Hurry()
	}
}

// beginCommit is called before the journal takes what is scheduled. So that commit holds all that the events so far tell of.
func (l *leader) beginCommit() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.coverEvents()
}

// coverEvents needs l.mu.
func (l *leader) coverEvents() {
	for _, o := range l.origins {
		o.outbox.covered = len(o.outbox.events)
	}
}

// hurryIfUncovered is for the events that have come since the commit began. It needs l.mu.
func (l *leader) hurryIfUncovered() {
	for _, o := range l.origins {
		if o.outbox.covered < len(o.outbox.events) {
			l.hurry()
		}
	}
}

// freeCovered is for the end of a commit. It needs l.mu.
func (l *leader) freeCovered(o *origin) {
	box := &o.outbox
	if box.free < box.covered {
		box.free = box.covered
		l.startSending(o)
	}
}

// startSending leaves the work to another goroutine, so that all deliveries of one dispatch share a frame. It needs l.mu.
func (l *leader) startSending(o *origin) {
	if o.outbox.sending {
		return
	}
	o.outbox.sending = true
	if o.node == l.relay.Self { // nothing is lent or encoded, so it cannot hold up other queues
		l.relay.Mesh.Post(func() { l.sendFree(o) })
	} else {
		l.relay.spawn(func() { l.sendFree(o) })
	}
}

// sendFree sends one frame.
func (l *leader) sendFree(o *origin) {
	f := l.takeFree(o)
	blobs := blobsOf(f.Events)
	switch {
	case l.hasEnded() || f.Attachment == notAttached || len(f.Events) == 0:
	case o.node == l.relay.Self:
		l.relay.receiveEvents(o.node, f)
	default:
		endLoan := l.relay.Lend(o.node, blobs...)
		l.relay.sendEvents(o.node, f)
		endLoan()
	}
	l.unpinAll(blobs)

	l.mu.Lock()
	defer l.mu.Unlock()
	o.outbox.sending = false
	if o.outbox.free > 0 {
		l.startSending(o)
	}
}

func (l *leader) takeFree(o *origin) *events {
	l.mu.Lock()
	defer l.mu.Unlock()
	box := &o.outbox
	f := &events{Queue: l.queue.ID(), Attachment: o.attachment, Events: box.events[:box.free]}
	box.events = append([]event(nil), box.events[box.free:]...)
	box.covered -= box.free
	box.free = 0
	return f
}

// emptyOutbox is for the end of an attachment. The next one's events wait for what these did. It needs l.mu.
func (l *leader) emptyOutbox(o *origin) {
	box := &o.outbox
	l.unpinAll(blobsOf(box.events))
	isHeld := box.free < len(box.events)
	*box = outbox{awaitsCommit: box.awaitsCommit || isHeld, sending: box.sending}
}
