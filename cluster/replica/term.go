package replica

import (
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/persist/record"
)

// lazyDelay is how long changes that nobody waits for may wait for company.
const lazyDelay = 5 * time.Millisecond

// Term is a queue's journal while this node leads it. Each commit is one
// entry, holds all that is scheduled, and ends when that entry is applied here.
// After the term has ended, commits end at once and store nothing: whoever
// acts on one must have heard of the end by the function that Lead returned.
type Term struct {
	Group, Number uint64

	replicas *Replicas
	stop     func()
	size     atomic.Int64
	applied  chan struct{}
	ended    chan struct{}

	// gate is held during a InOneEntry and while sources are collected.
	gate sync.Mutex

	mu               sync.Mutex
	scheduled        []record.Source
	running, hurried bool
	timer            *time.Timer
	lastSize         int
}

func newTerm(g *group) *Term {
	return &Term{Group: g.id, Number: g.ledTerm, replicas: g.Replicas, applied: make(chan struct{}, 1), ended: make(chan struct{})}
}

func (t *Term) end() {
	t.stop()
	close(t.ended)
}

// SetSize says about how many bytes a snapshot would have.
func (t *Term) SetSize(bytes int64) { t.size.Store(bytes) }

// InOneEntry puts all that change schedules into one commit. change must not wait for one.
func (t *Term) InOneEntry(change func()) {
	t.gate.Lock()
	defer t.gate.Unlock()
	change()
}

// Atomically holds no commit back, as in a cluster its callers wait for other
// queues. What one source has scheduled is never split.
func (t *Term) Atomically(change func()) { change() }

// Schedule implements record.Journal.
func (t *Term) Schedule(s record.Source) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.scheduled = append(t.scheduled, s)
	t.start()
}

// Hurry implements record.Journal.
func (t *Term) Hurry() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.hurried = len(t.scheduled) > 0
	t.start()
}

func (t *Term) start() {
	switch {
	case t.running || len(t.scheduled) == 0:
	case t.hurried:
		t.running = true
		go t.commit()
	case t.timer == nil:
		t.timer = time.AfterFunc(lazyDelay, t.Hurry)
	}
}

func (t *Term) commit() {
	t.gate.Lock()
	t.mu.Lock()
	if t.timer != nil {
		t.timer.Stop()
	}
	sources := t.scheduled
	t.scheduled, t.hurried, t.timer = nil, false, nil
	t.mu.Unlock()
	batch := record.Batch{Data: make([]byte, floorSize, floorSize+t.lastSize)}
	for _, s := range sources {
		s.Collect(&batch, int(^uint(0)>>1))
	}
	t.gate.Unlock()

	if t.lastSize = len(batch.Data); len(batch.Data) > floorSize {
		t.propose(t.nameBodies(&batch))
	}
	for _, s := range sources {
		s.Committed()
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.running = false
	t.start()
}

// propose takes over the pins of the entry's bodies.
func (t *Term) propose(entry []byte, pinned []record.Blob) {
	r := t.replicas
	r.post(func() {
		g := r.groups[t.Group]
		if g == nil || g.term != t {
			r.Bodies.Unpin(pinned)
			return
		}
		g.keepUntilWritten(pinned)
		if g.propose(entry) != nil {
			g.depose()
		}
	})
	select {
	case <-t.applied:
	case <-t.ended:
	}
}
