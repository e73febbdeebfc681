package crashtest_test

import (
	"bytes"
	"runtime/debug"
	"sync"
	"time"

	"github.com/leveret/leveret/internal/crashtest"
)

// trap makes a fault strike just before one step of a node: a write or a sync
// of its disk, or a write to a socket.
type trap struct {
	act    func(*process)
	sprung chan struct{}

	mu sync.Mutex
	// victim is nil until a client begins something delicate, which chooses its node.
	victim *process
	passes int // delicate moments that it lets go by
	steps  int // that go through
	// inside, unless it is empty, is a function that must be reached before steps count.
	inside string
}

// longestRush is how long a trap waits, with all clients at work.
const longestRush = 40 * time.Millisecond

// strike has the clients rush, and calls act at some step of a node that runs.
// act must not wait. It returns the node's host, or nil if none serves.
func (w *world) strike(act func(*process)) *host {
	serving := w.servingProcesses()
	if len(serving) == 0 {
		return nil
	}
	t := &trap{victim: oneOf(w.random, serving...), steps: w.random.IntN(300)}
	fallback := t.victim
	if w.random.IntN(2) == 0 {
		t = &trap{passes: w.random.IntN(3), steps: w.random.IntN(oneOf(w.random, 4, 12, 30))}
	}
	var struck *host
	t.act = func(p *process) {
		w.load.Load().Disturb()
		w.tell("  strikes %s", p.host.name)
		struck = p.host
		act(p)
	}
	defer w.load.Load().Rush()()
	w.awaitTrap(t, fallback, longestRush)
	return struck
}

// awaitTrap springs the trap itself if no step has by the limit, and reports whether one had.
func (w *world) awaitTrap(t *trap, fallback *process, limit time.Duration) bool {
	if t.sprung == nil {
		w.set(t)
	}
	select {
	case <-t.sprung:
		return true
	case <-time.After(limit):
	}
	w.spring(t, fallback)
	<-t.sprung
	return false
}

func (w *world) set(t *trap) {
	t.sprung = make(chan struct{})
	w.trap.Store(t)
}

// The functions below are for any goroutine. An act may use the world, as the script waits for it.

func (w *world) spring(t *trap, victim *process) {
	if w.trap.CompareAndSwap(t, nil) {
		t.act(victim)
		close(t.sprung)
	}
}

func (w *world) aim(node crashtest.Node) {
	t := w.trap.Load()
	if t == nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	t.passes--
	for _, p := range w.servingProcesses() {
		if t.victim == nil && t.passes < 0 && p.host.node() == node {
			t.victim = p
		}
	}
}

func (p *process) step() {
	if t := p.world.trap.Load(); t != nil && t.isDue(p) {
		p.world.spring(t, p)
	}
}

func (t *trap) isDue(p *process) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p != t.victim || t.inside != "" && !bytes.Contains(debug.Stack(), []byte(t.inside)) {
		return false
	}
	t.inside = ""
	t.steps--
	return t.steps < 0
}
