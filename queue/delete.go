package queue

import "github.com/leveret/leveret/persist/record"

// Condition restricts Delete.
type Condition uint8

// Conditions can be combined.
const (
	IfUnused Condition = 1 << iota
	IfEmpty
	IfExpired
)

// Delete discards the queue and all its messages, cancels its consumers, and
// returns how many messages were ready, delayed or parked. Call FlushDeadLetters first.
func (q *Queue) Delete(only Condition) (ready int64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	ready, err = q.deletable(only)
	if err != nil {
		return 0, err
	}
	q.delete()
	return ready, nil
}

// Deletable returns what Delete would.
func (q *Queue) Deletable(only Condition) (ready int64, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.deletable(only)
}

func (q *Queue) deletable(only Condition) (ready int64, err error) {
	if q.stopped() {
		return 0, ErrDeleted
	}
	now := q.now()
	switch {
	case only&IfEmpty != 0 && (q.ready+q.waiting.total().Count() > 0 || q.owesLetters()):
		return 0, ErrNotEmpty
	case only&IfUnused != 0 && (len(q.consumers) > 0 || q.settings.HeldIsUse && q.held > 0):
		return 0, ErrInUse
	case only&IfExpired != 0 && q.expiresAt() > now:
		q.expiryReported = false // it was used since, and may expire again
		q.advance()
		return 0, ErrInUse
	}
	return q.ready + q.waiting.total().Count(), nil
}

func (q *Queue) delete() {
	q.discard(DeletedWithQueue, func(record.State) bool { return true })
	if q.settings.KnowsKeys {
		q.clearKeys()
	}
	q.deleted = true
	q.dying = nil
	q.untaken = nil
	q.inFlight = 0
	for _, l := range q.lanes {
		q.laneChanged(l)
	}
	for _, c := range q.consumers {
		c.receiver.Cancelled()
	}
	q.stop()
}
