package publish

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// Each queue stores its own copy of a message, so a little input can be much
// work. A batch counts that work as its cost. Three things keep it in bounds: a
// large body is stored once for all its queues, a batch ends at one step's
// cost, and wide steps take turns.
//
// Turns are for queues that share a journal. Where each has its own, a wide
// batch waits for each proxy that is congested instead.
const (
	// What a copy costs beyond its bytes. One that names a blob has a run to itself.
	copyOverhead     = 80
	blobCopyOverhead = 512
	// A body becomes a blob if it is this large, and that saves this much.
	leastSharedBody  = 4 << 10
	leastSharingGain = 1 << 20
	// pressedWidth is the cost of extra copies that must take a turn while memory is short.
	pressedWidth = 256 << 10
)

// FanOut has the rules for giving one message to many queues of a node.
type FanOut struct{ Env *vhost.Env }

func (b *Batch) fanOut() FanOut { return FanOut{b.vhost.Env()} }

// Shares reports whether a body that goes to so many queues is better stored once.
func (f FanOut) Shares(body []byte, targets int) bool {
	return len(body) >= leastSharedBody && (targets-1)*len(body) >= leastSharingGain && f.blobsAreShared()
}

// blobsAreShared is false at a cluster's first level, where each queue is sent a copy.
func (f FanOut) blobsAreShared() bool { return !f.Env.Node.AtFirstLevel() }

// Share returns c with its body in a new blob, which is pinned for the caller.
func (f FanOut) Share(c record.Content) record.Content {
	c.Blob = f.Env.Queues.Store.PutBlob(c.Body)
	c.Body = nil
	return c
}

// CopyCost is the cost of giving a message to one queue.
func (f FanOut) CopyCost(m record.Message) int { return f.copyCost(len(m), m.Blob()) }

func (f FanOut) copyCost(size int, blob record.Blob) int {
	switch {
	case blob.ID == 0:
		return size + copyOverhead
	case f.blobsAreShared():
		return size + blobCopyOverhead
	}
	return size + blobCopyOverhead + int(blob.Size)
}

// partCost is the cost at which the copies of a single message are cut into parts.
func (f FanOut) partCost() int { return 2 * f.Env.Queues.Budget.FullStep() }

// TakeTurn is v.TakeTurn for a step that is no unit, or makes its own. Call end after the step.
func TakeTurn(v *vhost.VHost, cost int) (end func()) {
	journal := v.Env().Node.SharedJournal()
	if journal == nil {
		return func() {}
	}
	turn := v.TakeTurn(cost)
	return func() { turn.End(journal) }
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

// charge adds a message to the batch's cost, and returns the size of its stored form.
func (b *Batch) charge(m *Message, targets int) (size int) {
	size = m.Size()
	each := size + copyOverhead
	if len(m.Body) >= leastSharedBody || m.Blob.ID != 0 {
		size, each = b.chargeLarge(m.Content, targets)
	}
	b.cost += targets * each
	b.firstCopies += min(targets, 1) * each
	return size
}

// chargeLarge counts a body that is to be shared, and returns the size and the cost of each copy.
func (b *Batch) chargeLarge(c record.Content, targets int) (size, each int) {
	if b.fanOut().Shares(c.Body, targets) {
		b.cost += len(c.Body)
		b.firstCopies += len(c.Body)
		b.bytes += len(c.Body)
		c.Body = nil
		c.Blob.ID = 1 // any id has the same size
	}
	return c.Size(), b.fanOut().copyCost(c.Size(), c.Blob)
}

// isWide reports whether the batch fans out so far that it must be paced.
// One that is mostly its publisher's own bytes is bounded by the connections' input already.
func (b *Batch) isWide() bool {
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

// pacer spreads a wide batch's parcels over turns. One turn is enough, unless a single message costs more than a step.
type pacer struct {
	vhost   *vhost.VHost
	fanOut  FanOut
	endTurn func() // nil while it has none
	left    int    // of the batch's cost, that no turn has covered yet
	covered int    // by the present turn, and not yet spent
}

// admit comes before each parcel.
func (p *pacer) admit(messages []record.Message) {
	if p.covered <= 0 {
		p.end()
		p.covered = max(min(p.left, p.fanOut.partCost()), 1)
		p.left -= p.covered
		p.endTurn = TakeTurn(p.vhost, p.covered)
	}
	for _, m := range messages {
		p.covered -= p.fanOut.CopyCost(m)
	}
}

func (p *pacer) end() {
	if p.endTurn != nil {
		p.endTurn()
		p.endTurn = nil
	}
}

// AsStep runs a change that delivers the batch, after a turn if that is wide. It is a unit, which
// is one commit only if the vhost's queues share a journal. Otherwise change may wait for them.
func (b *Batch) AsStep(v *vhost.VHost, change func()) {
	switch {
	case !v.HasUnits():
		change()
	case b.isWide():
		inTurn(v, b.cost, change)
	default:
		v.Journal().Atomically(change)
	}
}

// InTurn is AsStep for a change that always waits for a turn, of the given cost.
func InTurn(v *vhost.VHost, cost int, change func()) {
	if v.HasUnits() {
		inTurn(v, cost, change)
	} else {
		change()
	}
}

func inTurn(v *vhost.VHost, cost int, change func()) {
	journal := v.Journal()
	turn := v.TakeTurn(cost)
	journal.Atomically(func() {
		change()
		turn.EndInUnit(journal)
	})
	journal.Hurry()
}
