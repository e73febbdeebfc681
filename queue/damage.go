package queue

import (
	"errors"
	"fmt"

	"github.com/leveret/leveret/persist/record"
)

// A queue makes no use of a read that shows damage. Its next turn to read goes
// to mend, after which its counts and the store agree again.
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

// ErrRecounted is the damage of a queue whose stored counts could not be used.
var ErrRecounted = errors.New("its stored counts were unreadable or in doubt, and are made anew")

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

func (q *Queue) isDamaged() bool { return q.damage != nil && q.damage.cause != nil }

func (q *Queue) noteRecount(state record.LaneState) {
	if state.Recounted {
		q.foundDamage(ErrRecounted)
		q.damage.missing += state.Missing
	}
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
	r := l.runWith(first)
	return r != nil && r.first == first && r.lacksEntries()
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
	left := w.stored.sum()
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
