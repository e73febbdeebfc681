package vhost

import (
	"slices"
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Journal is one vhost's way to the node's journal. It passes everything on, unless
// a slow command holds it. The command's changes to messages then stay out of the
// node's commits, which go on for the other vhosts. It implements record.Journal.
type Journal struct {
	shared record.Journal
	queues *queue.Env // the vhost's, which has its turns at the node's gate

	// Lock order: a source's own lock, then mu.
	mu      sync.Mutex
	changed sync.Cond   // isHeld has ended, or units has fallen to 0
	units   int         // under way
	isHeld  atomic.Bool // changes under mu
	// isKeeping follows isHeld once the units have ended, as each must reach one commit whole.
	isKeeping bool
	kept      []record.Source
}

func newJournal(shared record.Journal, queues *queue.Env) *Journal {
	j := &Journal{shared: shared, queues: queues}
	j.changed.L = &j.mu
	return j
}

// Schedule implements record.Journal.
func (j *Journal) Schedule(s record.Source) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.isKeeping {
		j.kept = append(j.kept, s)
	} else {
		j.shared.Schedule(s)
	}
}

// Hurry implements record.Journal.
func (j *Journal) Hurry() { j.shared.Hurry() }

// Atomically implements record.Journal. It waits for a slow command before it enters
// the node's journal. Inside, it would wait for the vhost's lock, and every commit with it.
func (j *Journal) Atomically(change func()) {
	j.beginUnit()
	defer j.endUnit()
	j.shared.Atomically(change)
}

func (j *Journal) beginUnit() {
	j.mu.Lock()
	defer j.mu.Unlock()
	for j.isHeld.Load() {
		j.changed.Wait()
	}
	j.units++
}

func (j *Journal) endUnit() {
	j.mu.Lock()
	defer j.mu.Unlock()
	j.units--
	if j.units == 0 && j.isHeld.Load() {
		j.changed.Broadcast()
	}
}

// Hold waits for the units under way. From then on none starts, and what is scheduled is kept.
// The vhost's turns are suspended: they would fill the gate as they wait, or add to what is kept
// without bound. One caller at a time may hold the journal.
func (j *Journal) Hold() {
	j.queues.SuspendTurns()
	j.mu.Lock()
	defer j.mu.Unlock()
	j.isHeld.Store(true)
	for j.units > 0 {
		j.changed.Wait()
	}
	j.isKeeping = true
}

// TakeKept returns the sources that were kept so far, for the caller to commit.
func (j *Journal) TakeKept() []record.Source {
	j.mu.Lock()
	defer j.mu.Unlock()
	kept := j.kept
	j.kept = nil
	return kept
}

// releaseStep is as many sources as the node's journal commits in a few milliseconds.
const releaseStep = 200

// Release ends the hold. It passes on what is still kept a step at a time, so that other vhosts commit in between.
func (j *Journal) Release() {
	j.mu.Lock()
	j.isKeeping = false
	j.mu.Unlock()
	for step := range slices.Chunk(j.TakeKept(), releaseStep) {
		for _, s := range step {
			j.shared.Schedule(s)
		}
		if len(step) == releaseStep {
			record.Sync(j.shared)
		}
	}
	j.shared.Hurry()
	j.queues.ResumeTurns()

	j.mu.Lock()
	defer j.mu.Unlock()
	j.isHeld.Store(false) // only now, as a Sync must come after all that was kept
	j.changed.Broadcast()
}

// AwaitRelease returns once all that a slow command has changed so far is stored.
// The caller must hold no lock and be in no unit.
func (j *Journal) AwaitRelease() {
	if j.isHeld.Load() {
		j.beginUnit()
		j.endUnit()
	}
}

// TakeTurn waits for a turn at the node's gate, and so also for the end of a hold.
// The caller must hold no lock and be in no unit.
func (v *VHost) TakeTurn(cost int) queue.Turn { return v.queueEnv.TakeTurn(cost) }

// Journal returns the one for all that waits for the vhost's queues to be written, or changes several as a unit.
func (v *VHost) Journal() *Journal { return v.journal }
