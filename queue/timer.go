package queue

import (
	"time"

	"github.com/leveret/leveret/persist/record"
)

const (
	// minTimerMillis lets deadlines that lie close together share a wake-up.
	minTimerMillis = 2
	// maxTimerMillis keeps a far deadline within a time.Duration, and right
	// when the wall clock is set.
	maxTimerMillis = 60 * 60 * 1000
)

// setTimer arranges a wake-up for the next deadline, unless an earlier one is coming.
func (q *Queue) setTimer(now int64) {
	next := q.nextDeadline(now)
	if next == record.Never {
		return
	}
	wait := min(max(next-now, minTimerMillis), maxTimerMillis)
	at := now + wait
	if q.cancelTimer != nil && q.timerAt <= at {
		return
	}
	q.stopTimer()
	q.timerAt = at
	q.cancelTimer = q.env.Clock.AfterFunc(time.UnixMilli(now), time.Duration(wait)*time.Millisecond, func() { q.timerFired(at) })
}

// timerFired takes the lock.
func (q *Queue) timerFired(at int64) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.timerAt == at { // otherwise another timer has replaced this one
		q.stopTimer()
	}
	q.advance()
}

func (q *Queue) stopTimer() {
	if q.cancelTimer != nil {
		q.cancelTimer()
		q.cancelTimer = nil
	}
}

// nextDeadline returns the first that lies ahead, or Never. One that has passed
// and still stands is waiting for something else that will call advance.
func (q *Queue) nextDeadline(now int64) int64 {
	next := record.Never
	consider := func(at int64) {
		if at > now {
			next = min(next, at)
		}
	}
	consider(q.expiresAt())
	if len(q.timed) > 0 {
		consider(q.timed[0].due)
	}
	if len(q.untaken) > 0 {
		consider(q.retryAt)
	}
	if q.waiting != nil {
		consider(q.waiting.next.At)
	}
	for _, l := range q.lanes {
		consider(q.headExpiresAt(l))
		consider(l.nextDue.At)
	}
	return next
}
