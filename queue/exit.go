package queue

import "github.com/leveret/leveret/persist/record"

// leave is a message's way out. Only a move to the Waiting lane settles one otherwise.
func (q *Queue) leave(r *run, i int, exit Exit) {
	q.setState(r, i, record.Settled)
	q.book(exit, 1)
}

// book is for messages that leave without being in memory.
func (q *Queue) book(exit Exit, count int64) { q.activity.Book(q.parent, exit, count, q.lastNow) }

// bookRecount takes what a recount has not found, which is negative if it has found more.
func (q *Queue) bookRecount(gone int64) {
	q.activity.Bring(max(-gone, 0))
	q.book(Exit{Reason: Damaged}, max(gone, 0))
}

// bookPassing is for messages that were never among the queue's counts.
func (q *Queue) bookPassing(reason Reason, count int64) {
	q.activity.Bring(count)
	q.book(Exit{Reason: reason}, count)
}

// BookDuplicates counts messages that were dropped on their way in. It takes the queue's lock.
func (q *Queue) BookDuplicates(count int64) {
	q.update(func() { q.bookPassing(Duplicate, count) })
}

// reasonOf returns the reason for a dead message's state.
func reasonOf(death record.State) Reason {
	switch death {
	case record.Expired:
		return Expired
	case record.Overflowed:
		return OverLength
	case record.OverDelivered:
		return OverDeliveryLimit
	}
	return Rejected
}

// DeathName returns what x-death, the API and the metrics call a state, or "" if it is none of the four deaths.
func DeathName(state record.State) string {
	if state < record.Rejected || state > record.OverDelivered {
		return ""
	}
	return reasonOf(state).String()
}

// exit is for a letter that is neither kept nor parked.
func (l *Letter) exit(hasExchange bool) Exit {
	switch {
	case l.Reason == record.Released && l.Taken:
		return Exit{Reason: Routed}
	case l.Reason == record.Released:
		return Exit{Reason: Unroutable}
	case l.Taken:
		return Exit{Reason: reasonOf(l.Reason), Fate: DeadLettered}
	case hasExchange:
		return Exit{Reason: reasonOf(l.Reason), Fate: NoTaker}
	}
	return Exit{Reason: reasonOf(l.Reason)}
}

// unexplained is what the books have and the queue does not. Only a fault makes it other than 0.
func (q *Queue) unexplained() int64 {
	held := q.ready + q.held + q.dead + q.coldDead() + q.waiting.total().Count()
	return q.activity.balance() - held
}
