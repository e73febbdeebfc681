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
		ready = min(ready, q.settings.MaxLength) // a trim may be waiting for a read
	}
	waiting := q.waiting.total()
	return Status{
		Ready:        ready,
		ReadyBytes:   q.readyBytes,
		Unacked:      q.held,
		UnackedBytes: q.heldBytes,
		Dead:         q.dead + q.coldDead(),
		Delayed:      waiting.Live,
		DelayedBytes: waiting.Bytes,
		Parked:       waiting.Dead,
		Consumers:    len(q.consumers),
		Memory:       int64(q.resident),
		Unexplained:  q.unexplained(),
	}
}

// queued counts the messages that are ready, unacknowledged or delayed.
func (q *Queue) queued() int64 { return q.ready + q.held + q.waiting.total().Live }

// DiskTallies counts what a queue has on disk.
type DiskTallies struct {
	Persistent record.Tally // written, and there after a restart
	OnlyOnDisk record.Tally
}

// DiskTallies returns them as they stand.
func (q *Queue) DiskTallies() (p DiskTallies) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, l := range q.lanes {
		p.OnlyOnDisk = p.OnlyOnDisk.Plus(l.cold)
		if !l.id.Transient {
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
		l := q.lanes[i]
		switch {
		case l.ready == 0:
		case l.headIsCold():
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

// coldHeadArrival lets go of the lock while it reads.
func (q *Queue) coldHeadArrival(l *lane) int64 {
	if l.coldHead.seq == l.known && l.coldHead.arrived != 0 {
		return l.coldHead.arrived
	}
	head := coldHead{seq: l.known, arrived: Unlimited}
	var runs []record.Run
	q.whileUnlocked(func() { runs = q.env.Store.Runs(l.id, head.seq, 1) })
	for _, r := range runs {
		for i, slot := range r.Slots {
			if slot.State == record.Ready {
				head.arrived = min(head.arrived, r.Entries[i].Arrived)
			}
		}
	}
	l.coldHead = head
	return head.arrived
}
