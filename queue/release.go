package queue

import "github.com/leveret/leveret/persist/record"

// To release a message is to move it from the Waiting lane to an ordinary one, when it is due.

const (
	releaseReadSize = 256 << 10
	// maxUntaken stops the release of messages while no target takes those before them.
	maxUntaken = 1 << 16
)

// horizon returns the time up to which the store holds all that is due.
func (w *waitingLane) horizon(now int64) int64 { return min(now, w.unwrittenDue-1, w.committingDue-1) }

// releaseIsDue reports whether something is due, and nothing stands in the way of reading it.
func (q *Queue) releaseIsDue(now int64) bool {
	w := q.waiting
	if w == nil || q.extracting || w.next.At > w.horizon(now) {
		return false
	}
	writesBehind := q.unwrittenBytes-w.unwrittenBytes >= maxUnwrittenBytes/2 || len(w.changed) >= maxDirtyRuns
	return !writesBehind && !q.releasesBehind() && !q.releasesRefused()
}

// releasesBehind holds a release back while the last ones are not dealt with.
// Those that a crash left on disk keep their turn that way.
func (q *Queue) releasesBehind() bool {
	if len(q.dying) > 0 {
		disk, _ := q.env.Budget.Disk()
		delayed := q.dying[0].state() == record.Released
		switch {
		case delayed && disk != DiskAmple:
			return true // a release writes the messages anew
		case !delayed && q.lettersWait():
			return false // a retry stays in its queue, and need not wait for dead letters
		}
	}
	return q.deathsBehind() || q.hasColdDead()
}

// releasesRefused is false of untaken dead letters, which must hold up no retry.
func (q *Queue) releasesRefused() bool {
	return len(q.untaken) >= maxUntaken && q.untaken[0].state() == record.Released
}

// startRead returns the bounds of a read for a release.
func (w *waitingLane) startRead(now int64) (from record.Due, until int64) {
	w.arrivedDue = record.Never
	return w.next, w.horizon(now)
}

// readWaiting needs the turn to read, which it ends, and no lock.
func (q *Queue) readWaiting(read plannedRead) {
	runs, next := q.env.Store.WaitingRuns(q.id, read.fromDue, read.until, q.env.Budget.readable(releaseReadSize))
	q.finishRead(read.generation, func() {
		w := q.waiting
		q.foundDamage(w.misfit(runs, next))
		if q.isDamaged() {
			return
		}
		w.next = next.Min(record.Due{At: w.arrivedDue})
		q.releaseRuns(runs)
	})
}

func (q *Queue) releaseRuns(runs []record.WaitingRun) {
	now := q.now()
	q.expire(now)
	var priority uint8
	for n, r := range runs {
		for i, slot := range r.Slots {
			if slot.State == record.Settled {
				continue
			}
			e := r.Entries[i]
			if e.Message.Priority() != priority {
				priority = e.Message.Priority()
				q.catchUp(now)
			}
			if r.Due <= q.openedAt { // see mayHaveLeft
				e.Message = e.Message.AsRepeat()
			}
			coming := max(len(runs)-n, len(r.Slots)-i)
			if slot.State == record.Released {
				q.releaseDelayed(e, r.Transient, now, coming)
			} else {
				q.releaseRetry(e, slot.Returns, r.Transient, now, coming)
			}
			q.takeFromWaiting(r, i)
		}
		q.waitingChanged(r)
	}
}

// releaseDelayed has the Parent route a message, as it would a dead letter.
func (q *Queue) releaseDelayed(e record.Entry, transient bool, now int64, coming int) {
	r := q.add(q.laneFor(0, record.Published, transient), e.Message, now, coming)
	q.sendOff(r, len(r.slots)-1, record.Released)
}

// releaseRetry has a message arrive anew, as a lane's times must ascend, with the life that it has left.
func (q *Queue) releaseRetry(e record.Entry, returns uint32, transient bool, now int64, coming int) {
	ends := q.endOfLife(&e)
	if ends > now && ends != record.Never {
		e.Message = e.Message.WithTTL(max(ends-now-1, 1))
	}
	r := q.add(q.laneFor(e.Message.Priority(), record.Retried, transient), e.Message, now, coming)
	q.noteLastKey(r, false)
	i := len(r.slots) - 1
	r.slots[i].Returns = returns
	if ends <= now {
		q.kill(r, i, record.Expired)
	}
}
