package queue

import (
	"sync"
	"sync/atomic"
)

// Disk says how far the broker may go on making work for itself.
type Disk int32

// The states of the disks that a message may end up on.
const (
	DiskAmple Disk = iota
	// DiskShort is an alarm. Messages move only to where they are being consumed.
	DiskShort
	// DiskFull leaves just the room that acknowledgements and purges need.
	DiskFull
)

// diskWatch passes on what the node's monitor sees. Until the first SetDisk the
// disk is ample, and the credit has no end.
type diskWatch struct {
	state atomic.Int32
	// credit is what may be spent before the next look, so that nothing outruns the monitor.
	credit atomic.Int64

	// Lock order: a queue's lock, then mu.
	mu      sync.Mutex
	resting map[*Queue]int // queues whose letters found no room, and how many more looks each sits out
}

// SetDisk gives the result of a look at the disk, and how many bytes dead
// letters and due messages may add to it before the next.
func (b *Budget) SetDisk(state Disk, credit int64) {
	d := &b.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	d.state.Store(int32(state))
	d.credit.Store(credit)
	var woken []*Queue
	for q := range d.resting {
		d.resting[q]--
		if state == DiskAmple || d.resting[q] == 0 {
			delete(d.resting, q)
			woken = append(woken, q)
		}
	}
	if len(woken) > 0 {
		go wakeAll(woken)
	}
}

func wakeAll(queues []*Queue) {
	for _, q := range queues {
		q.update(func() { q.resting = false })
	}
}

// Disk returns the state at the last look, and what is left of the credit.
func (b *Budget) Disk() (state Disk, credit int64) {
	return Disk(b.disk.state.Load()), b.disk.credit.Load()
}

// SpendDisk takes the cost of a step from the credit.
func (b *Budget) SpendDisk(cost int) { b.disk.credit.Add(-int64(cost)) }

// rest has q woken after so many looks. It returns false if there is room by now.
func (b *Budget) rest(q *Queue, looks int) bool {
	d := &b.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	if state, credit := b.Disk(); state == DiskAmple && credit > 0 {
		return false
	}
	d.resting[q] = looks
	return true
}
