package queue

import (
	"container/heap"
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

// A message expires in one of two ways. By the queue's TTL, which is the same
// for all, so the first to go is at the head of its lane. Or by its own, which
// may come anywhere: timed orders the runs in memory by that, and each lane's
// due index those on disk.
type expiryState struct {
	timed          timedRuns
	timerAt        int64
	cancelTimer    func() bool
	unusedSince    int64
	expiryReported bool
}

// Touch counts as a use of the queue, and so puts off Settings.Expires.
func (q *Queue) Touch() { q.update(func() { q.unusedSince = q.now() }) }

func (q *Queue) expire(now int64) {
	wanted, wantedFrom := q.wanted, q.wantedFrom
	if q.settings.MessageTTL != Unlimited {
		q.expireHeads(now)
	}
	for len(q.timed) > 0 && q.timed[0].due <= now {
		r := q.timed[0]
		if r.ready == 0 {
			q.setDue(r, record.Never)
		} else if r.entries != nil {
			q.expireWithin(r, now)
		} else {
			q.want(r.lane, r.first)
			break
		}
	}
	// More letters can wait unread. A consumer that must get past them asks for the read itself.
	if q.wanted != wanted && q.deathsBehind() {
		q.wanted, q.wantedFrom = wanted, wantedFrom
	}
	if q.expiresAt() <= now && !q.expiryReported && !q.closed {
		q.expiryReported = true
		go q.owner.Expired()
	}
}

// expiryPending reports whether a message that ran out by then may still count as ready.
// While letters are held up, nothing may wait for that.
func (q *Queue) expiryPending(then int64) bool { return !q.lettersWait() && q.mayHaveExpired(then) }

func (q *Queue) mayHaveExpired(then int64) bool {
	for _, l := range q.lanes {
		if min(q.headExpiresAt(l), l.nextDue.At) <= then {
			return true
		}
	}
	return len(q.timed) > 0 && q.timed[0].due <= then
}

// expireHeads goes across the lanes in order of arrival, so that dead letters do too.
func (q *Queue) expireHeads(now int64) {
	for {
		var first *run
		var at int
		for _, l := range q.lanes {
			if q.headExpiresAt(l) > now {
				continue
			}
			r, i := q.head(l)
			if r == nil {
				return
			}
			l.oldest = r.entries[i].Arrived
			if q.headExpiresAt(l) <= now && (first == nil || r.entries[i].Seq < first.entries[at].Seq) {
				first, at = r, i
			}
		}
		if first == nil {
			return
		}
		q.kill(first, at, record.Expired)
	}
}

func (q *Queue) headExpiresAt(l *lane) int64 {
	if l.ready == 0 {
		return record.Never
	}
	return record.Deadline(l.oldest, q.settings.MessageTTL)
}

// expireWithin expires what is due in a run, and makes its bounds exact.
func (q *Queue) expireWithin(r *run, now int64) {
	due, earliest := record.Never, record.Never
	for i := 0; i < len(r.entries); i++ { // the last death takes the entries with it
		state := r.slots[i].State
		if state != record.Ready && state != record.Held {
			continue
		}
		at := deadline(&r.entries[i])
		if state == record.Ready && at <= now {
			q.kill(r, i, record.Expired)
			continue
		}
		if earliest = min(earliest, at); state == record.Ready {
			due = min(due, at)
		}
	}
	r.earliest = earliest
	q.setDue(r, due)
	if r.written && r.indexAt() != r.indexed {
		q.runChanged(r)
	}
}

func (q *Queue) expiresAt() int64 {
	if len(q.consumers) > 0 || q.settings.Quorum && q.held > 0 || q.owesLetters() || q.waiting.total().Dead > 0 {
		return record.Never
	}
	if q.settings.ExpiresOnlyEmpty && q.queued()+q.dead > 0 {
		return record.Never
	}
	return record.Deadline(q.unusedSince, q.settings.Expires)
}

// setTimer arranges a wake-up for the next deadline. One that has passed and
// still stands is waiting for something else that will call advance.
func (q *Queue) setTimer(now int64) {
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
	if next == record.Never {
		return
	}
	wait := min(max(next-now, minTimerMillis), maxTimerMillis)
	if at := now + wait; q.cancelTimer == nil || at < q.timerAt {
		q.stopTimer()
		q.timerAt = at
		q.cancelTimer = q.env.Clock.AfterFunc(time.UnixMilli(now), time.Duration(wait)*time.Millisecond, func() {
			q.update(func() {
				if q.timerAt == at {
					q.stopTimer()
				}
			})
		})
	}
}

func (q *Queue) stopTimer() {
	if q.cancelTimer != nil {
		q.cancelTimer()
		q.cancelTimer = nil
	}
}

func (q *Queue) setDue(r *run, due int64) {
	r.due = due
	switch {
	case r.timedIndex == 0 && due != record.Never:
		heap.Push(&q.timed, r)
	case r.timedIndex != 0 && due == record.Never:
		heap.Remove(&q.timed, r.timedIndex-1)
	case r.timedIndex != 0:
		heap.Fix(&q.timed, r.timedIndex-1)
	}
}

// timedRuns is a heap of runs by due time.
type timedRuns []*run

func (h timedRuns) Len() int { return len(h) }

func (h timedRuns) Less(i, j int) bool {
	return h[i].due < h[j].due || h[i].due == h[j].due && h[i].first < h[j].first
}

func (h timedRuns) Swap(i, j int) {
	h[i], h[j] = h[j], h[i]
	h[i].timedIndex, h[j].timedIndex = i+1, j+1
}

func (h *timedRuns) Push(x any) {
	r := x.(*run)
	*h = append(*h, r)
	r.timedIndex = len(*h)
}

func (h *timedRuns) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last], *h, r.timedIndex = nil, (*h)[:last], 0
	return r
}
