package queue

import (
	"container/heap"

	"github.com/leveret/leveret/persist/record"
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

// expire kills the messages in memory whose time has come, and asks for a read of
// those that are not. It also tells the Parent when the queue itself has expired.
func (q *Queue) expire(now int64) {
	wanted, wantedFrom := q.wanted, q.wantedFrom
	if q.settings.MessageTTL != Unlimited {
		q.expireHeads(now)
	}
	q.expireTimed(now)
	// More letters can wait unread. A consumer that must get past them asks for the read itself.
	if q.wanted != wanted && q.deathsBehind() {
		q.wanted, q.wantedFrom = wanted, wantedFrom
	}
	if q.expiresAt() <= now && !q.expiryReported && !q.closed {
		q.expiryReported = true
		go q.parent.Expired()
	}
}

// expireTimed goes by the messages' own deadlines.
func (q *Queue) expireTimed(now int64) {
	for len(q.timed) > 0 && q.timed[0].due <= now {
		r := q.timed[0]
		switch {
		case r.ready == 0:
			q.setDue(r, record.Never)
		case r.entries != nil:
			q.expireWithin(r, now)
		default:
			q.want(r.lane, r.first)
			return
		}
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
			l.oldest = r.entries[i].Arrived // it was only a bound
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

// headExpiresAt returns a lower bound of when the queue's TTL takes a lane's first ready message.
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
		earliest = min(earliest, at)
		if state == record.Ready {
			due = min(due, at)
		}
	}
	r.earliest = earliest
	q.setDue(r, due)
	if r.written && r.indexAt() != r.indexed {
		q.runChanged(r)
	}
}

// expiresAt returns when the queue itself expires, or Never while it is in use.
func (q *Queue) expiresAt() int64 {
	if len(q.consumers) > 0 || q.settings.Quorum && q.held > 0 {
		return record.Never
	}
	if q.owesLetters() || q.waiting.total().Dead > 0 { // the latter are parked
		return record.Never
	}
	if q.settings.ExpiresOnlyEmpty && q.queued()+q.dead > 0 {
		return record.Never
	}
	return record.Deadline(q.unusedSince, q.settings.Expires)
}

// setDue keeps a run's place in q.timed.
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
	h[i].timedIndex = i + 1
	h[j].timedIndex = j + 1
}

func (h *timedRuns) Push(x any) {
	r := x.(*run)
	*h = append(*h, r)
	r.timedIndex = len(*h)
}

func (h *timedRuns) Pop() any {
	last := len(*h) - 1
	r := (*h)[last]
	(*h)[last] = nil
	*h = (*h)[:last]
	r.timedIndex = 0
	return r
}
