package queue

import "github.com/leveret/leveret/persist/record"

func (q *Queue) divertsRefused() bool {
	return q.settings.Overflow == RejectAndDeadLetter && q.settings.DeadLetters
}

// refuses reports whether m finds no room, even after all that can leave has left.
func (q *Queue) refuses(m record.Message, now int64) bool {
	return q.lacksRoom(1, int64(m.BodySize()), now)
}

// lacksRoom is refuses for so many more messages and bytes.
func (q *Queue) lacksRoom(more, moreBytes, now int64) bool {
	if !q.wouldExceedLimits(more, moreBytes) {
		return false
	}
	q.offerNew(now)
	q.expire(now)
	return q.wouldExceedLimits(more, moreBytes)
}

func (q *Queue) wouldExceedLimits(more, moreBytes int64) bool {
	waiting := q.waiting.total()
	count := q.ready + waiting.Count() + more
	bytes := q.readyBytes + waiting.Bytes + moreBytes
	if q.settings.AtLeastOnce {
		count += q.dead + q.coldDead()
		bytes += q.deadBytes + q.shelvedBytes()
	}
	return count > q.settings.MaxLength || bytes > q.settings.MaxBytes
}

// recheckLimits is for when something other than a publish may have overfilled the queue.
func (q *Queue) recheckLimits() {
	q.overflowed = true
	if q.trimAfter == 0 {
		q.trimAfter = q.now()
	}
}

// trimOverflow drops from the head until the queue is within its limits.
// If it must wait for a read, it leaves overflowed set.
func (q *Queue) trimOverflow() {
	q.overflowed = false
	for q.settings.Overflow == DropHead && (q.ready > q.settings.MaxLength || q.readyBytes > q.settings.MaxBytes) {
		if q.trimAfter != 0 && q.expiryPending(q.trimAfter) {
			q.overflowed = true
			return
		}
		r, i := q.next()
		if r == nil {
			q.overflowed = true
			return
		}
		q.kill(r, i, record.Overflowed)
	}
	q.trimAfter = 0
}
