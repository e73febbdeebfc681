package queue

import "github.com/leveret/leveret/persist/record"

// A message is parked when it is past a delivery limit that nobody set, and no
// dead-letter target takes it. It lies at the far end of the Waiting lane, where
// it costs no memory and can be browsed and taken out, and it is never due.
const parkedDue = record.Never - 1

// Parked reports whether the message is.
func (s *Browsed) Parked() bool { return s.Due != 0 && s.State == record.OverDelivered }

// parked counts those messages, also for the nil lane. Beside retries, their bytes cannot be told apart, and are given as 0.
func (w *waitingLane) parked() (count, bytes int64) {
	total := w.total()
	if total.Live > 0 {
		return total.Dead, 0
	}
	return total.Dead, total.Bytes
}

func (q *Queue) parksAfter(death record.State) bool {
	return death == record.OverDelivered && q.settings.Parks
}

// mayPark is false while the cluster has members that would misread a parked message.
func (q *Queue) mayPark() bool { return q.env.AtFirstLevel == nil || !q.env.AtFirstLevel() }

// pastLimit deals with a message that has come back too often.
func (q *Queue) pastLimit(r *run, i int) {
	switch {
	case !q.settings.Parks:
		q.kill(r, i, record.OverDelivered)
	case q.settings.DeadLetters || q.mayPark():
		q.sendOff(r, i, record.OverDelivered)
	default:
		q.makeReady(r, i)
	}
}

// prepareParking decides which of the offered letters are parked, and raises the
// store's format for them. It takes the lock, and lets go of it before it writes a file.
func (q *Queue) prepareParking(offered []Letter) {
	raises := false
	q.mu.Lock()
	for i := range offered {
		l := &offered[i]
		l.parks = l.parks && !q.deleted && !l.Taken && !q.waitsForTarget(l)
		l.formatRaised = l.parks && q.mayPark()
		raises = raises || l.formatRaised
	}
	q.mu.Unlock()
	if raises {
		q.env.Store.RaiseFormat()
	}
}

// waitsForTarget is true of a letter that is safe as it is, and will be offered again.
func (q *Queue) waitsForTarget(l *Letter) bool { return l.Kept && q.settings.DeadLetters }

// parkLetter makes the message ready again if it may not be parked: see mayPark.
func (q *Queue) parkLetter(l *Letter) {
	r, i := l.handle.run, l.handle.index
	if !l.formatRaised {
		q.makeReady(r, i)
		return
	}
	entry := record.Entry{Arrived: l.arrived, Message: l.Message}
	q.postpone(waiter{due: parkedDue, entry: entry, slot: r.slots[i], transient: r.lane.id.Transient})
	q.setState(r, i, record.Settled)
	q.whole = true
}
