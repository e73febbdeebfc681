package replica

import (
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/persist/record"
)

// lazyDelay is how long changes that nobody waits for may wait for company.
const lazyDelay = 5 * time.Millisecond

// Term is a queue's journal while this node leads it. That is for one Raft term,
// or a part of one: after a hand-over that fails, the next Term has the same Number.
//
// Each commit is one entry, holds all that is scheduled, and ends when that entry
// is applied here. After the term has ended, commits end at once and store nothing:
// whoever acts on one must have heard of the end by the function that Lead returned.
type Term struct {
	Group  uint64
	Number uint64

	replicas *Replicas
	resign   func()
	size     atomic.Int64
	applied  chan struct{} // tells the commit under way of its end
	ended    chan struct{}

	// unitMu is held during Atomically and while sources are collected. It comes before mu.
	unitMu sync.Mutex
	// lastSize is that of the last entry, and a guess at the next. Only the commit under way uses it.
	lastSize int

	// mu guards the rest.
	mu         sync.Mutex
	scheduled  []record.Source
	committing bool
	hurried    bool
	lazyTimer  *time.Timer
}

func newTerm(g *group) *Term {
	return &Term{Group: g.id, Number: g.ledTerm, replicas: g.Replicas, applied: make(chan struct{}, 1), ended: make(chan struct{})}
}

func (t *Term) end() {
	t.resign()
	close(t.ended)
}

// SetSize says about how many bytes a snapshot would have.
func (t *Term) SetSize(bytes int64) { t.size.Store(bytes) }

// Atomically implements record.Journal: all that change schedules is one log entry.
func (t *Term) Atomically(change func()) {
	t.unitMu.Lock()
	defer t.unitMu.Unlock()
	change()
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

// startCommit does so at once if someone waits, and otherwise after lazyDelay. It needs t.mu.
func (t *Term) startCommit() {
	if t.committing || len(t.scheduled) == 0 {
		return
	}
	if t.hurried {
		t.committing = true
		go t.commit()
	} else if t.lazyTimer == nil {
		t.lazyTimer = time.AfterFunc(lazyDelay, t.Hurry)
	}
}

func (t *Term) commit() {
	batch := record.Batch{Data: newEntry(t.lastSize)}
	t.unitMu.Lock()
	sources := t.takeScheduled()
	for _, s := range sources {
		s.Collect(&batch, math.MaxInt)
	}
	t.unitMu.Unlock()

	t.lastSize = len(batch.Data)
	if hasRecords := len(batch.Data) > truncationIndexSize; hasRecords {
		entry, pinned := t.nameBodies(&batch)
		t.replicate(entry, pinned)
	}
	for _, s := range sources {
		s.Committed()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	t.committing = false
	t.startCommit()
}

func (t *Term) takeScheduled() []record.Source {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.lazyTimer != nil {
		t.lazyTimer.Stop()
		t.lazyTimer = nil
	}
	t.hurried = false
	sources := t.scheduled
	t.scheduled = nil
	return sources
}

// replicate returns when the entry is applied here, or the term has ended. It takes over the pins of the entry's bodies.
func (t *Term) replicate(entry []byte, pinned []record.Blob) {
	r := t.replicas
	r.post(func() {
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
	select {
	case <-t.applied:
	case <-t.ended:
	}
}
