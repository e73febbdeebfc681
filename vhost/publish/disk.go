package publish

import (
	"slices"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// A disk alarm blocks publishers. These are the rules for what the broker would
// still write by itself: dead letters, due messages and committed transactions.

// A queue with a shorter backlog than this, in bytes, is keeping up.
const shortBacklog = 1 << 20

// takesLetter reports whether a letter for those queues can join the batch now.
func (b *Batch) takesLetter(letter *queue.Letter, targets []*vhost.Queue) bool {
	if len(targets) == 0 {
		return true // dropping it can only free the disk
	}
	budget := b.vhost.Budget()
	if b.cost >= budget.FullStep() {
		return false
	}
	disk, credit := budget.Disk()
	switch {
	case disk == queue.DiskFull:
		return false
	case letter.Urgent:
		return true
	case int64(b.cost) >= credit:
		return false
	case disk == queue.DiskAmple:
		return true
	}
	// The letters themselves may be what fills the disk, so those that consumers wait for go on.
	for _, q := range targets {
		if !b.queues.Has(q) && isUndrained(q) {
			return false
		}
	}
	return true
}

// ClaimDisk reports whether a batch that the broker has already accepted may be
// delivered now. Under an alarm its queues must be drained, as those of a dead
// letter must, and its cost is taken from the credit.
func (b *Batch) ClaimDisk() bool {
	if b.queues.Len() == 0 {
		return true
	}
	budget := b.vhost.Budget()
	disk, credit := budget.Disk()
	if disk != queue.DiskShort {
		return disk == queue.DiskAmple
	}
	if credit <= 0 || slices.ContainsFunc(b.queues.Members(), isUndrained) {
		return false
	}
	budget.SpendDisk(b.cost)
	return true
}

// isUndrained is false if a client takes the queue's messages, and keeps up.
func isUndrained(q *vhost.Queue) bool {
	status, activity := q.Messages().Peek()
	isRead := status.Consumers > 0 || activity.GotEmpty > 0
	return !isRead || isBacklog(status)
}

func hasBacklog(q *vhost.Queue) bool {
	status, _ := q.Messages().Peek()
	return isBacklog(status)
}

func isBacklog(s queue.Status) bool {
	count := s.Ready + s.Unacked + s.Dead + s.Delayed + s.Parked
	return s.ReadyBytes+s.UnackedBytes+s.DelayedBytes+count*copyOverhead >= shortBacklog
}
