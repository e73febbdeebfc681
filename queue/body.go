package queue

import (
	"fmt"

	"github.com/leveret/leveret/persist/record"
)

// A large body is sent in pieces as it is read, so a piece that is missing would break
// off a delivery. A body that may have lost one is therefore read once beforehand.

// bodyHistory says how a run's large body came to the queue.
type bodyHistory uint8

const (
	newBody     bodyHistory = iota // with a message that was appended
	storedBody                     // with a run that was read from the store
	checkedBody                    // either way, and it has been read and found whole
)

func (q *Queue) doubtsBody() bool { return q.damage != nil && q.damage.doubted.run != nil }

// trustsBody reports whether a message with a large body may be delivered now.
// If not, the body is about to be checked.
func (q *Queue) trustsBody(r *run, i int) bool {
	state := q.env.Store.Body(r.blob)
	if state == record.Whole || state == record.Unchecked && q.skipsCheck(r, &r.entries[i]) {
		return true
	}
	damage := q.openDamage()
	damage.doubted = slotRef{r, i}
	damage.doubtedEntry = r.entries[i]
	return false
}

// leastLifeToCheck keeps a message from expiring only because its body is being read.
const leastLifeToCheck = 10_000 // milliseconds

// skipsCheck is for a body that the store knows nothing of. A cluster checks
// what it takes in, but on a single node a dead letter or a retry may bring an old one.
func (q *Queue) skipsCheck(r *run, e *record.Entry) bool {
	if r.body != newBody {
		return r.body == checkedBody
	}
	return q.env.Replicated || q.endOfLife(e)-e.Arrived < leastLifeToCheck
}

// checkBody reads the doubted body. It needs the turn to read, which it ends, and no lock.
func (q *Queue) checkBody() {
	q.mu.Lock()
	h := q.damage.doubted
	stillWanted := h.isReady()
	aside := record.Run{Entries: []record.Entry{q.damage.doubtedEntry}}
	if stillWanted {
		q.env.Store.Pin(h.run.blob)
	}
	q.mu.Unlock()
	if !stillWanted {
		q.update(q.endCheck)
		return
	}
	err := q.env.Store.CheckBody(h.run.blob)
	if err != nil {
		aside.Damage = &record.Damage{Cause: err, Stored: aside.Entries[0].Message}
		go q.setBodyAside(h, aside) // a repair may take long, and the node has few readers
		return
	}
	q.env.Store.Unpin(h.run.blob)
	q.update(func() {
		h.run.body = checkedBody
		q.endCheck()
	})
}

func (s slotRef) isReady() bool {
	return !s.run.gone && s.state() == record.Ready
}

func (q *Queue) endCheck() {
	q.damage.doubted = slotRef{}
	q.damage.doubtedEntry = record.Entry{}
	q.endRead()
}

// setBodyAside gives up the message whose body failed checkBody. It takes over
// that call's pin and turn to read, and needs no lock.
func (q *Queue) setBodyAside(h slotRef, aside record.Run) {
	if q.env.Replaced() {
		q.env.Store.Unpin(h.run.blob)
		q.Stop()
		q.update(q.endCheck)
		return
	}
	file := q.env.Store.SetAside(h.run.lane.id, aside, h.run.blob)
	q.env.Store.Unpin(h.run.blob)
	problem := fmt.Sprintf("message %d: %v", aside.Last(), aside.Damage.Cause)
	q.env.Store.Report(record.Notice{Queue: q.id, Subject: q.parent.String(), Problem: problem, Lost: 1, File: file})
	q.update(func() {
		if h.isReady() && !q.closed { // it may have expired, or been purged
			q.leave(h.run, h.index, Exit{Reason: Damaged})
		}
		q.endCheck()
	})
}
