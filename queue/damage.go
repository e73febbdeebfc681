package queue

import (
	"errors"
	"fmt"
	"slices"

	"github.com/leveret/leveret/persist/record"
)

// A queue makes no use of a read that shows damage. Its next turn to read goes
// to mend, after which its counts and the store agree again.
//
// The queue's lock guards this, and the functions here need it unless they say otherwise.
type damageState struct {
	cause error // what has called for a mend
	// missing is how many messages the store found to be lost when the queue was opened.
	missing int64
	// doubted is the next message to deliver, if its large body must be read first.
	doubted slotRef
	// doubtedEntry is that message, whose run may give up its entries before the turn comes.
	doubtedEntry record.Entry
	// mends is what the next commit writes before anything else.
	mends []func(record.Writer)
}

// bodyHistory says how a run's large body came to the queue.
type bodyHistory uint8

const (
	newBody     bodyHistory = iota // with a message that was appended
	storedBody                     // with a run that was read from the store
	checkedBody                    // either way, and it has been read and found whole
)

// ErrRecounted is the damage of a queue whose stored counts could not be used.
var ErrRecounted = errors.New("its stored counts were unreadable or in doubt, and are made anew")

// Replaced calls Repair, if there is one. No lock may be held.
func (e *Env) Replaced() bool { return e.Repair != nil && e.Repair() }

// foundDamage calls for a mend, unless err is nil or one is due already.
func (q *Queue) foundDamage(err error) {
	if err != nil && !q.isDamaged() {
		q.openDamage().cause = err
	}
}

func (q *Queue) openDamage() *damageState {
	if q.damage == nil {
		q.damage = new(damageState)
	}
	return q.damage
}

func (q *Queue) isDamaged() bool  { return q.damage != nil && q.damage.cause != nil }
func (q *Queue) doubtsBody() bool { return q.damage != nil && q.damage.doubted.run != nil }

func (q *Queue) noteRecount(state record.LaneState) {
	if state.Recounted {
		q.foundDamage(ErrRecounted)
		q.damage.missing += state.Missing
	}
}

func (q *Queue) collectMends(w record.Writer) {
	if q.damage == nil {
		return
	}
	for _, write := range q.damage.mends {
		write(w)
	}
	q.damage.mends = nil
}

// misfit returns why a stored run cannot be one of the lane's cold runs, or nil.
func (l *lane) misfit(stored record.Run) error {
	if stored.Damage != nil {
		return stored.Damage.Cause
	}
	if left := l.cold.Minus(stored.Tally(l.id.Kind)); left.Live < 0 || left.Dead < 0 {
		return fmt.Errorf("run %d has more messages than were counted", stored.Last())
	}
	return nil
}

// lacksEntriesAt reports whether the run that starts at first has left its messages to the store.
func (l *lane) lacksEntriesAt(first record.Seq) bool {
	i, _ := l.runs.search(first)
	return i < len(l.runs) && l.runs[i].first == first && l.runs[i].entries == nil && !l.runs[i].tally.Empty()
}

// isHeldBy reports whether a stored run has all the messages that r still needs.
func (r *run) isHeldBy(stored record.Run) bool {
	if len(stored.Entries) != len(r.slots) {
		return false
	}
	for i, slot := range r.slots {
		if slot.State != record.Settled && stored.Entries[i].Message == nil {
			return false
		}
	}
	return true
}

// misfit returns why the result of a read cannot be released, or nil.
func (w *waitingLane) misfit(runs []record.WaitingRun, next record.Due) error {
	left := w.persistent.Plus(w.transient)
	for _, r := range runs {
		if r.Damage != nil {
			return r.Damage.Cause
		}
		left = left.Minus(r.Tally(record.Waiting))
	}
	readAll := next.At == record.Never && w.arrivedDue == record.Never && w.committingDue == record.Never
	if readAll && !left.Empty() {
		return errors.New("the store does not hold the delayed messages that were counted")
	}
	return nil
}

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
	q.env.Store.Report(record.Notice{Queue: q.id, Subject: q.owner.String(), Problem: problem, Lost: 1, File: file})
	q.update(func() {
		if h.isReady() && !q.closed { // it may have expired, or been purged
			q.leave(h.run, h.index, Exit{Reason: Damaged})
		}
		q.endCheck()
	})
}

// settleLost gives up the messages of a run that are neither in memory nor in
// the store. What consumers hold stays theirs, until it comes back.
func (q *Queue) settleLost(r *run) (lost int64) {
	for i := range r.slots {
		if r.slots[i].State == record.Ready {
			q.leave(r, i, Exit{Reason: Damaged})
			lost++
		}
	}
	settleIfOfRun := func(h slotRef) bool {
		if h.run != r {
			return false
		}
		q.leave(r, h.index, Exit{Reason: Damaged})
		lost++
		return true
	}
	dying := len(q.dying)
	waiting := slices.DeleteFunc(q.dying[q.inFlight:], settleIfOfRun)
	q.dying = q.dying[:int(q.inFlight)+len(waiting)]
	q.offeredCount += uint64(dying - len(q.dying))
	q.untaken = slices.DeleteFunc(q.untaken, settleIfOfRun)
	if q.waiting != nil {
		q.waiting.unread = slices.DeleteFunc(q.waiting.unread, settleIfOfRun)
	}
	return lost
}
