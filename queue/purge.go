package queue

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// Purge discards the ready, the delayed and the parked messages, and counts those.
// Those that wait for a dead-letter target or for the disk go too. None is read.
func (q *Queue) Purge() (ready int64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped() {
		return 0, ErrDeleted
	}
	q.expire(q.now())
	ready = q.ready + q.waiting.total().Count()
	if q.lettersWait() { // otherwise the dying are about to be dead-lettered, and stay
		q.untaken = append(q.untaken, q.dying[q.inFlight:]...)
		q.dying = slices.Clone(q.dying[:q.inFlight])
	}
	for _, h := range q.untaken {
		q.leave(h.run, h.index, Exit{Reason: Purged})
	}
	q.untaken = nil
	q.discard(Purged, func(s record.State) bool { return s == record.Ready || s == record.Retrying })
	q.advance()
	return ready, nil
}

// discard settles the messages in memory whose state is chosen, and all that
// are only on disk.
func (q *Queue) discard(reason Reason, chosen func(record.State) bool) {
	exit := Exit{Reason: reason}
	q.generation++
	q.book(exit, q.waiting.total().Count())
	q.discardWaiting()
	for _, l := range q.lanes {
		if !l.cold.Empty() {
			q.book(exit, l.cold.Count())
			q.discardCold(l)
		}
		// Settling a run's last message may remove it from the list.
		for _, r := range slices.Clone(l.runs) {
			for i := range r.slots {
				state := r.slots[i].State
				if state != record.Settled && chosen(state) {
					q.leave(r, i, exit)
				}
			}
		}
	}
}

// discardCold has the stretches between the runs in memory removed, and the
// due index rebuilt from the runs that stay. The store may wipe such a stretch
// later, so it must not span even an unwritten run, which may yet be spilled.
func (q *Queue) discardCold(l *lane) {
	from := l.firstCold()
	for _, r := range l.runs {
		if r.last >= from && r.first < l.end {
			if from < r.first {
				l.purges = append(l.purges, seqRange{from, r.first})
			}
			from = r.last + 1
		}
		if r.indexed != record.Never {
			r.indexed = record.Never
			q.runChanged(r)
		}
	}
	if from < l.end {
		l.purges = append(l.purges, seqRange{from, l.end})
	}
	q.ready -= l.cold.Live
	q.readyBytes -= l.cold.Bytes
	l.ready -= l.cold.Live
	l.stored = l.stored.Minus(l.cold)
	l.setCold(record.Tally{})
	q.purging = true
	q.laneChanged(l)
}
