package vhost

import (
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
)

// Clustered reports whether the vhost is a cluster's.
func (v *VHost) Clustered() bool { return v.env.Cluster != nil }

// Budget returns the memory budget that all the node's queues share.
func (v *VHost) Budget() *queue.Budget { return v.env.Queues.Budget }

// shares reports whether a body that goes to so many queues is better stored once.
func (v *VHost) shares(body []byte, targets int) bool {
	return len(body) >= leastSharedBody && (targets-1)*len(body) >= leastSharingGain && v.blobsAreShared()
}

func (v *VHost) blobsAreShared() bool { return v.env.Cluster == nil || !v.env.Cluster.AtFirstLevel() }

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

// wide reports whether the batch fans out so far that it must be paced.
// One that is mostly its publisher's own bytes is bounded by the connections' input already.
func (b *Batch) wide() bool {
	extra := b.cost - b.firstCopies
	if extra == 0 {
		return false
	}
	budget := b.vhost.Budget()
	if b.cost >= budget.Step() && extra > b.firstCopies {
		return true
	}
	return extra >= pressedWidth && budget.Pressed()
}

// pacer spreads a wide batch's parcels over turns at the node's gate. One turn
// is enough, unless a single message costs more than a step.
type pacer struct {
	vhost   *VHost
	turn    queue.Turn
	left    int // of the batch's cost, that no turn has covered yet
	covered int // by the present turn, and not yet spent
	hasTurn bool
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
		p.hasTurn = true
	}
	for _, m := range messages {
		p.covered -= p.vhost.copyCost(len(m), m.Blob())
	}
}

func (p *pacer) end() {
	if p.hasTurn {
		p.hasTurn = false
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

// InTurn is Atomically, after a wait for a turn of the given cost. A cluster has no turns.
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
