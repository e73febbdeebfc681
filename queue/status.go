package queue

import "github.com/leveret/leveret/persist/record"

// Status is a queue's counts at one moment.
type Status struct {
	Ready        int64
	ReadyBytes   int64
	Unacked      int64
	UnackedBytes int64
	Dead         int64 // waiting to be dead-lettered
	Delayed      int64 // waiting for their time
	DelayedBytes int64 // of the parked ones too
	Parked       int64 `cbor:",omitempty"`
	Consumers    int
	Memory       int64 // the bytes of the messages that are in memory
	// Unexplained is how many more have come in than have left or are there.
	Unexplained int64 `cbor:",omitempty"`
}

// Activity counts what a queue has done since it was opened.
type Activity struct {
	Published                 int64
	Written                   int64 // one that is settled before its commit is not
	Delivered, DeliveredNoAck int64
	Got, GotNoAck, GotEmpty   int64
	Redelivered               int64
	Acked                     int64
	Sent                      int64  `cbor:",omitempty"` // gone to a consumer that does not acknowledge
	Books                     *Books `cbor:",omitempty"` // nil while they are empty
}

const maxStatusWaits = 16

// Status returns the counts once all that is due has been done.
func (q *Queue) Status() Status {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.advance()
	// A head that is over the limit may still be on its way from disk.
	for i := 0; i < maxStatusWaits && q.overflowed && q.readComing(); i++ {
		q.awaitProgress()
	}
	return q.status()
}

// Peek returns the counts as they stand, and waits for nothing.
func (q *Queue) Peek() (Status, Activity) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted {
		return Status{}, q.activity.Clone()
	}
	return q.status(), q.activity.Clone()
}

func (q *Queue) status() Status {
	ready := q.ready
	if q.settings.Overflow == DropHead {
		ready = min(ready, q.settings.MaxLength)
	}
	return Status{
		Ready: ready, ReadyBytes: q.readyBytes, Unacked: q.held, UnackedBytes: q.heldBytes, Dead: q.dead + q.coldDead(),
		Delayed: q.waiting.total().Live, DelayedBytes: q.waiting.total().Bytes, Consumers: len(q.consumers), Memory: int64(q.resident),
		Parked: q.waiting.total().Dead, Unexplained: q.unexplained(),
	}
}

// queued counts the messages that are ready, unacknowledged or delayed.
func (q *Queue) queued() int64 { return q.ready + q.held + q.waiting.total().Live }

// Placement says where a queue's messages are.
type Placement struct {
	Persistent record.Tally // written, and there after a restart
	OnlyOnDisk record.Tally
}

// Placement returns it as it stands.
func (q *Queue) Placement() (p Placement) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lanes {
		if p.OnlyOnDisk = p.OnlyOnDisk.Plus(l.cold); !l.id.Transient {
			p.Persistent = p.Persistent.Plus(l.stored)
		}
	}
	return p
}

// coldHead remembers when the message at a lane's known arrived.
type coldHead struct {
	seq     record.Seq
	arrived int64
}

// Oldest returns when the oldest ready message arrived, in Unix milliseconds,
// or Unlimited if there is none. It reads a head that is on disk, once.
func (q *Queue) Oldest() int64 {
	q.mu.Lock()
	defer q.mu.Unlock()
	oldest := Unlimited
	for i := 0; i < len(q.lanes) && !q.stopped(); i++ {
		switch l := q.lanes[i]; {
		case l.ready == 0:
		case len(l.withReady) == 0 || l.withReady[0].first >= l.known:
			oldest = min(oldest, q.coldHeadArrival(l))
		case l.withReady[0].entries == nil:
			oldest = min(oldest, l.withReady[0].arrived)
		default:
			r := l.withReady[0]
			oldest = min(oldest, r.entries[r.firstReady()].Arrived)
		}
	}
	return oldest
}

// coldHeadArrival releases the lock while it reads.
func (q *Queue) coldHeadArrival(l *lane) int64 {
	if head := (coldHead{seq: l.known, arrived: Unlimited}); l.coldHead.seq != head.seq || l.coldHead.arrived == 0 {
		q.mu.Unlock()
		for _, r := range q.env.Store.Runs(l.id, head.seq, 1) {
			for i, slot := range r.Slots {
				if slot.State == record.Ready {
					head.arrived = min(head.arrived, r.Entries[i].Arrived)
				}
			}
		}
		q.mu.Lock()
		l.coldHead = head
	}
	return l.coldHead.arrived
}

// Plus returns a with b added, or with a sign of -1 taken away.
func (a Activity) Plus(b Activity, sign int64) Activity {
	a = a.Clone()
	a.Published += sign * b.Published
	a.Written += sign * b.Written
	a.Delivered += sign * b.Delivered
	a.DeliveredNoAck += sign * b.DeliveredNoAck
	a.Got += sign * b.Got
	a.GotNoAck += sign * b.GotNoAck
	a.GotEmpty += sign * b.GotEmpty
	a.Redelivered += sign * b.Redelivered
	a.Acked += sign * b.Acked
	a.Sent += sign * b.Sent
	if b.Books == nil {
		return a
	}
	a.Bring(sign * b.Books.Brought)
	for _, exit := range b.Books.Exits {
		exit.Count *= sign
		a.openBooks().add(exit)
	}
	return a
}
