package vhost

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Each queue stores its own copy of a message, so a little input can be much
// work. A batch counts that work as its cost. Three things keep it in bounds: a
// large body is stored once for all its queues, a batch ends at one step's
// cost, and wide steps take turns.
const (
	// What a copy costs beyond its bytes. One that names a blob has a run to itself.
	copyOverhead, blobCopyOverhead = 80, 512
	// A body becomes a blob if it is this large, and that saves this much.
	leastSharedBody, leastSharingGain = 4 << 10, 1 << 20
	// pressedWidth is the cost of extra copies that must take a turn while memory is short.
	pressedWidth = 256 << 10
	// Under a disk alarm, a queue with a shorter backlog than this is being drained.
	shortBacklog = 1 << 20
)

// Clustered reports whether the vhost is a cluster's.
func (v *VHost) Clustered() bool { return v.env.Cluster != nil }

// Budget returns the node's.
func (v *VHost) Budget() *queue.Budget { return v.env.Queues.Budget }

// shares reports whether a body that goes to so many queues is better stored once.
func (v *VHost) shares(body []byte, targets int) bool {
	return len(body) >= leastSharedBody && (targets-1)*len(body) >= leastSharingGain && v.blobsAreShared()
}

func (v *VHost) blobsAreShared() bool { return v.env.Cluster == nil || v.env.Cluster.SharesBodies() }

// share returns c with its body in a new blob, which is pinned for the caller.
func (v *VHost) share(c record.Content) record.Content {
	c.Blob = v.env.Queues.Store.PutBlob(c.Body)
	c.Body = nil
	return c
}

// copyCost is the cost of giving one queue a message of that size, which names that blob.
func (v *VHost) copyCost(size int, blob record.Blob) int {
	switch {
	case blob.ID == 0:
		return size + copyOverhead
	case v.blobsAreShared():
		return size + blobCopyOverhead
	}
	return size + blobCopyOverhead + int(blob.Size)
}

// Cost returns about what delivering the batch adds to memory, and then to the disk.
func (b *Batch) Cost() int { return b.cost }

// StoredBytes returns the size of the bodies that the batch has put in the store.
func (b *Batch) StoredBytes() (bytes int64) {
	for _, blob := range b.shared {
		bytes += int64(blob.Size)
	}
	return bytes
}

// wide reports whether the batch must be paced. One that is mostly its
// publisher's own bytes is bounded by the connections' input already.
func (b *Batch) wide() bool {
	extra := b.cost - b.firstCopies
	if extra == 0 {
		return false
	}
	budget := b.vhost.Budget()
	return b.cost >= budget.Step() && extra > b.firstCopies || extra >= pressedWidth && budget.Pressed()
}

// pacer spreads a wide batch's parcels over turns at the node's gate. One turn
// is enough, unless a single message costs more than a step.
type pacer struct {
	vhost    *VHost
	turn     queue.Turn
	left     int // of the batch's cost, that no turn has covered yet
	covered  int // by the present turn, and not yet spent
	underWay bool
}

// admit comes before each parcel. The nil pacer admits all at once.
func (p *pacer) admit(messages []record.Message) {
	if p == nil {
		return
	}
	if p.covered <= 0 {
		p.end()
		p.covered = max(min(p.left, 2*p.vhost.Budget().FullStep()), 1)
		p.left -= p.covered
		p.turn = p.vhost.Budget().TakeTurn(p.covered)
		p.underWay = true
	}
	for _, m := range messages {
		p.covered -= p.vhost.copyCost(len(m), m.Blob())
	}
}

func (p *pacer) end() {
	if p.underWay {
		p.underWay = false
		p.turn.End(p.vhost.env.Queues.Journal)
	}
}

// AsStep is Atomically for a change that delivers the batch. If that is wide,
// it first waits for a turn.
func (b *Batch) AsStep(v *VHost, change func()) {
	if b.wide() {
		v.InTurn(b.cost, change)
	} else {
		v.Atomically(change)
	}
}

// InTurn is Atomically, after a wait for a turn of the given cost.
func (v *VHost) InTurn(cost int, change func()) {
	if v.env.Cluster != nil {
		change()
		return
	}
	turn := v.Budget().TakeTurn(cost)
	journal := v.env.Queues.Journal
	journal.Atomically(func() {
		change()
		turn.EndInUnit(journal)
	})
	journal.Hurry()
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
// delivered now. Under an alarm it goes by the same rule as dead letters.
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
	count := s.Ready + s.Unacked + s.Dead + s.Delayed
	return s.ReadyBytes+s.UnackedBytes+s.DelayedBytes+count*copyOverhead >= shortBacklog
}
