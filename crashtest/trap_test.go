package crashtest_test

import (
	"bytes"
	"fmt"
	"runtime/debug"
	"slices"
	"sync"
	"time"

	"github.com/leveret/leveret/crashtest"
)

// step is something that a node does, just before which a fault can strike.
type step uint8

const (
	changesDisk step = 1 << iota // a write, a sync or a change to a folder
	answersClient
	tellsPeer
	sendsBulk // to a peer

	anyStep = changesDisk | answersClient | tellsPeer | sendsBulk
)

// trap waits for a step.
type trap struct {
	act    func(*process)
	sprung chan struct{}
	counts step
	// row, unless it is nil, chooses the victim: the node of its next delicate request.
	row *crashtest.Row

	mu     sync.Mutex
	victim *process
	steps  int // that go through
	// inside, unless it is empty, is a function that must be reached before steps count.
	inside string
}

// requestSteps is about how many messages to its peers one request takes a node.
const requestSteps = 5

// longestRush is how long a trap waits, with clients at work.
const longestRush = 40 * time.Millisecond

// strike calls act at some step of a node that serves, while all clients rush,
// or in the middle of one client's request. act must not wait. strike returns
// the node's host, or nil if none serves.
func (w *world) strike(act func(*process)) *host {
	if delicate := w.delicateRows(); len(delicate) > 0 && w.random.IntN(2) == 0 {
		return w.strikeBy(w.trapFor(oneOf(w.random, delicate...)), act)
	}
	return w.strikeBy(&trap{counts: anyStep, steps: w.random.IntN(300)}, act)
}

func (p plan) delicateRows() []*crashtest.Row {
	return slices.DeleteFunc(slices.Clone(p.rows), func(row *crashtest.Row) bool { return !row.Delicate })
}

func (w *world) strikeBy(t *trap, act func(*process)) (struck *host) {
	serving := w.servingProcesses()
	if len(serving) == 0 {
		return nil
	}
	anyNode := oneOf(w.random, serving...)
	rushing := []*crashtest.Row{t.row}
	during := "a request of the row " + fmt.Sprint(t.row)
	if t.row == nil {
		t.victim = anyNode
		rushing = w.rows
		during = "a rush"
	}
	t.act = func(p *process) {
		w.load.Load().Disturb()
		w.tell("  strikes %s, in %s", p.host.name, during)
		struck = p.host
		act(p)
	}
	w.set(t)
	defer w.load.Load().Rush(rushing...)()
	w.awaitTrap(t, anyNode, longestRush)
	return struck
}

// trapFor counts so few steps that each of a request's is often hit.
func (w *world) trapFor(row *crashtest.Row) *trap {
	switch {
	case single(w.plan):
		return &trap{row: row, counts: anyStep, steps: w.random.IntN(oneOf(w.random, 6, 60))}
	case row.Name == crashtest.LargeRow:
		return &trap{row: row, counts: sendsBulk, steps: w.random.IntN(oneOf(w.random, 3, 30))}
	}
	return &trap{row: row, counts: oneOf(w.random, tellsPeer, tellsPeer, anyStep), steps: w.random.IntN(requestSteps)}
}

func (w *world) set(t *trap) {
	t.sprung = make(chan struct{})
	w.trap.Store(t)
}

// awaitTrap springs the trap itself if no step has by the limit, and reports whether one had.
func (w *world) awaitTrap(t *trap, fallback *process, limit time.Duration) bool {
	select {
	case <-t.sprung:
		return true
	case <-time.After(limit):
	}
	w.spring(t, fallback)
	<-t.sprung
	return false
}

// The functions below are for any goroutine. An act may use the world, as the script waits for it.

func (w *world) spring(t *trap, victim *process) {
	if w.trap.CompareAndSwap(t, nil) {
		t.act(victim)
		close(t.sprung)
	}
}

func (w *world) aim(row *crashtest.Row, node crashtest.Node) {
	t := w.trap.Load()
	if t == nil || t.row != row {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, p := range w.servingProcesses() {
		if t.victim == nil && p.host.node() == node {
			t.victim = p
		}
	}
}

func (p *process) before(s step) {
	if t := p.world.trap.Load(); t != nil && t.isDue(p, s) {
		p.world.spring(t, p)
	}
}

func (t *trap) isDue(p *process, s step) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if p != t.victim || s&t.counts == 0 {
		return false
	}
	if t.inside != "" && !bytes.Contains(debug.Stack(), []byte(t.inside)) {
		return false
	}
	t.inside = ""
	t.steps--
	return t.steps < 0
}
