package replica

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/internal/longlock"
	"github.com/leveret/leveret/persist/record"
)

// lazyDelay is how long changes that nobody waits for may wait for company.
const lazyDelay = 5 * time.Millisecond

// Term is a queue's journal while this node leads it. That is for one Raft term,
// or a part of one: after a hand-over that fails, the next Term has the same Number.
//
// Each commit is one entry, holds all that is scheduled, and ends when a majority
// has that entry. The store may have its records only later, so whoever reads
// them calls AwaitReplay first. After the term has ended, commits end at once and store
// nothing: whoever acts on one must have heard of the end by the function that Lead returned.
type Term struct {
	Group  uint64
	Number uint64
	// Beginning is called as each commit begins. That commit holds all that was
	// scheduled before the call. Lead sets it, unless it will schedule nothing.
	Beginning func()

	replicas *Replicas
	resign   func()
	size     atomic.Int64

	// unitMu is held during Atomically and while sources are collected. It comes before mu.
	unitMu longlock.Mutex

	// Only the commit under way uses these.
	collected []record.Source
	hasBodies bool

	// mu guards the rest.
	mu         sync.Mutex
	scheduled  []record.Source
	hurried    bool
	units      int  // calls of Atomically under way
	committing bool // from before the sources are collected until they have been told
	proposed   bool // the commit waits for a majority
	proposedAt time.Time
	timer      *time.Timer // calls Hurry
	timerAt    time.Time   // when it does, or zero
	hasEnded   bool
	gatherer   gatherer
	// These are the indexes of the last commit's entry, and of the last entry that the store has.
	committed, replayed uint64
	moved               sync.Cond // replayed or hasEnded has changed
}

func newTerm(g *group) *Term {
	t := &Term{Group: g.id, Number: g.ledTerm, replicas: g.Replicas}
	t.moved.L = &t.mu
	return t
}

func (t *Term) end() {
	t.resign()
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hasEnded = true
	t.moved.Broadcast()
	t.endProposal()
}

// SetSize says about how many bytes a snapshot would have.
func (t *Term) SetSize(bytes int64) { t.size.Store(bytes) }

// Atomically implements record.Journal: all that change schedules is one log entry.
// If a commit is due afterwards, the caller collects it, which saves waking another goroutine.
func (t *Term) Atomically(change func()) {
	t.mu.Lock()
	t.units++
	t.mu.Unlock()

	t.unitMu.Lock()
	change()
	t.unitMu.Unlock()

	t.mu.Lock()
	t.units--
	isDue := t.claimCommit()
	t.mu.Unlock()
	if isDue {
		t.commit()
	}
}

// Schedule implements record.Journal.
func (t *Term) Schedule(s record.Source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.scheduled = append(t.scheduled, s)
	t.startCommit()
}

// Hurry implements record.Journal.
func (t *Term) Hurry() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hurried = len(t.scheduled) > 0
	t.startCommit()
}

// startCommit leaves that to the end of a unit, if one is under way. It needs t.mu.
func (t *Term) startCommit() {
	if t.units == 0 && t.claimCommit() {
		t.replicas.workers.Go(t.commit)
	}
}

// claimCommit reports whether the caller is to begin a commit. If nobody waits
// for what is scheduled, it has that hurried after lazyDelay. See gather.go for
// the other reason to wait. It needs t.mu.
func (t *Term) claimCommit() bool {
	switch {
	case t.committing || len(t.scheduled) == 0:
		return false
	case !t.hurried:
		t.hurryAfter(lazyDelay)
		return false
	case t.gathers():
		return false
	}
	t.committing = true
	return t.replicas.pacer.admit(t)
}

// hurryAfter sets the timer, unless that will fire sooner. It needs t.mu.
func (t *Term) hurryAfter(delay time.Duration) {
	at := time.Now().Add(delay)
	if !t.timerAt.IsZero() && !t.timerAt.After(at) {
		return
	}
	t.timerAt = at
	if t.timer == nil {
		t.timer = time.AfterFunc(delay, t.timerFired)
	} else {
		t.timer.Reset(delay)
	}
}

func (t *Term) timerFired() {
	t.mu.Lock()
	t.timerAt = time.Time{}
	t.mu.Unlock()
	t.Hurry()
}

// commit collects and proposes, and does not wait for the majority.
func (t *Term) commit() {
	batch := newBatch()
	t.unitMu.Lock()
	t.Beginning()
	t.takeScheduled()
	for _, s := range t.collected {
		s.Collect(batch, math.MaxInt)
	}
	t.unitMu.Unlock()

	t.hasBodies = len(batch.Blobs) > 0 || batch.HasPieces
	hasRecords := len(batch.Data) > truncationIndexSize

	t.mu.Lock()
	t.proposed = true
	t.proposedAt = time.Now()
	isPointless := !hasRecords || t.hasEnded
	if isPointless {
		t.endProposal()
	}
	t.mu.Unlock()
	if isPointless {
		batches.Put(batch)
	} else {
		t.propose(batch)
	}
}

// batches are used again once they are proposed, as Raft takes a copy of each entry.
var batches = sync.Pool{New: func() any { return &record.Batch{Data: newEntry()} }}

// newBatch returns one whose data is an entry without a payload.
func newBatch() *record.Batch {
	batch := batches.Get().(*record.Batch)
	*batch = record.Batch{Data: batch.Data[:truncationIndexSize]}
	return batch
}

func (t *Term) takeScheduled() {
	t.mu.Lock()
	defer t.mu.Unlock()
	if !t.timerAt.IsZero() {
		t.timer.Stop()
		t.timerAt = time.Time{}
	}
	t.hurried = false
	t.gatherer.beginCommit()
	t.collected, t.scheduled = t.scheduled, t.collected
}

func (t *Term) propose(batch *record.Batch) {
	entry, pinned := t.nameBodies(batch)
	r := t.replicas
	r.post(func() {
		defer batches.Put(batch)
		g := r.groups[t.Group]
		if g == nil || g.term != t {
			r.Bodies.Unpin(pinned)
			return
		}
		g.keepUntilWritten(pinned)
		if err := g.propose(entry); err != nil {
			g.endTerm()
		}
	})
}

// noteCommitted says that a majority has the proposed entry.
func (t *Term) noteCommitted(index uint64, voters int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.committed = index
	now := time.Now()
	took := now.Sub(t.proposedAt)
	if voters > 1 { // a lone voter says nothing of the network
		t.replicas.pacer.noteRound(took)
	}
	t.gatherer.endCommit(now, took)
	t.endProposal()
}

// endProposal needs t.mu.
func (t *Term) endProposal() {
	if t.proposed {
		t.proposed = false
		t.replicas.pacer.release()
		t.replicas.workers.Go(t.finishCommit)
	}
}

// finishCommit tells the sources, and begins the next commit if that is due.
func (t *Term) finishCommit() {
	if t.hasBodies {
		t.AwaitReplay() // large bodies are read, pinned and swept with no word to the Term
	}
	for _, s := range t.collected {
		s.Committed()
	}
	clear(t.collected)
	t.collected = t.collected[:0]

	t.mu.Lock()
	t.committing = false
	isDue := t.units == 0 && t.claimCommit()
	t.mu.Unlock()
	if isDue {
		t.commit()
	}
}
