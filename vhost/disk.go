package vhost

import (
	"slices"

	"github.com/leveret/leveret/queue"
)

// A disk alarm blocks publishers. These are the rules for what the broker would
// still write by itself: dead letters, due messages, committed transactions and repairs.

// A queue with a shorter backlog than this, in bytes, is keeping up.
const shortBacklog = 1 << 20

// diskTakes lets an operator discard at any time, and move under an alarm what gains no copy by it.
func (v *VHost) diskTakes(o *Outcome) bool {
	switch disk, _ := v.Budget().Disk(); disk {
	case queue.DiskFull:
		return len(o.Targets) == 0
	case queue.DiskShort:
		return len(o.Targets) <= 1
	}
	return true
}

// takesLetter reports whether a letter for those queues can join the batch now.
func (b *Batch) takesLetter(v *VHost, letter *queue.Letter, targets []*Queue) bool {
	if len(targets) == 0 {
		return true // dropping it can only free the disk
	}
	if b.cost >= v.Budget().FullStep() {
		return false
	}
	disk, credit := v.Budget().Disk()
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
	return !slices.ContainsFunc(targets, func(q *Queue) bool { return !b.queues.has(q) && !q.isDrained() })
}

// ClaimDisk reports whether a batch that the broker has already accepted may be
// delivered now. Under an alarm its queues must be drained, as those of a dead
// letter must, and its cost is taken from the credit.
func (b *Batch) ClaimDisk() bool {
	if len(b.queues.members) == 0 {
		return true
	}
	disk, credit := b.vhost.Budget().Disk()
	if disk != queue.DiskShort {
		return disk == queue.DiskAmple
	}
	if credit <= 0 || slices.ContainsFunc(b.queues.members, func(q *Queue) bool { return !q.isDrained() }) {
		return false
	}
	b.vhost.Budget().SpendDisk(b.cost)
	return true
}

// isDrained reports whether a client takes the queue's messages, and keeps up.
func (q *Queue) isDrained() bool {
	status, activity := q.messages.Peek()
	return (status.Consumers > 0 || activity.GotEmpty > 0) && !isBacklog(status)
}

func (q *Queue) hasBacklog() bool {
	status, _ := q.messages.Peek()
	return isBacklog(status)
}

func isBacklog(s queue.Status) bool {
	count := s.Ready + s.Unacked + s.Dead + s.Delayed + s.Parked
	return s.ReadyBytes+s.UnackedBytes+s.DelayedBytes+count*copyOverhead >= shortBacklog
}
