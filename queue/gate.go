package queue

import (
	"sync"
	"sync/atomic"

	"github.com/leveret/leveret/persist/record"
)

// A step is as much as may be handed to queues at once. Its cost counts a
// message once for each queue that it reaches.
const (
	leastStep      = 64 << 10
	mostStep       = 4 << 20
	stepsPerBudget = 16 // within those bounds, a step is this fraction of the memory budget
	// stepsInFlight lets the next steps gather while one is being synced.
	stepsInFlight = 4
	// Each publisher in line holds a routed step, so steps shrink for every so many of them.
	waitersPerShrink = 8
)

// gate bounds the cost of the steps that are delivered and not yet committed.
// One message can become thousands, so a queue's own limit would come too late.
// Turns are given in order of asking.
type gate struct {
	step       int          // the cost of a full one
	publishers atomic.Int64 // those in line

	// Lock order: a queue's lock, then mu.
	mu       sync.Mutex
	inFlight int
	line     []applicant
}

// account is what the users of one Env, and so one vhost, have at the gate. The gate's lock guards it.
type account struct {
	inFlight int
	// While it is suspended, inFlight is not part of the gate's, and its applicants are not in the gate's line.
	isSuspended bool
	setAside    []applicant
}

// applicant is a publisher or a queue that asks for a turn.
type applicant struct {
	account *account
	cost    int
	admit   func() // is called under the gate's lock, and must not block
}

// enter takes a turn at once, or else joins the line and returns false.
func (g *gate) enter(a applicant) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	if a.account.isSuspended {
		a.account.setAside = append(a.account.setAside, a)
		return false
	}
	if len(g.line) > 0 || !g.hasRoom() {
		g.line = append(g.line, a)
		return false
	}
	g.charge(a.account, a.cost)
	return true
}

// hasRoom needs g.mu held.
func (g *gate) hasRoom() bool { return g.inFlight < stepsInFlight*g.step }

// charge needs g.mu held.
func (g *gate) charge(to *account, cost int) {
	to.inFlight += cost
	if !to.isSuspended {
		g.inFlight += cost
	}
}

// leave gives back some of a turn's cost, or if that is negative takes more.
func (g *gate) leave(from *account, cost int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.charge(from, -cost)
	g.admitNext()
}

// admitNext needs g.mu held.
func (g *gate) admitNext() {
	for len(g.line) > 0 && g.hasRoom() {
		next := g.line[0]
		g.line[0] = applicant{}
		g.line = g.line[1:]
		g.charge(next.account, next.cost)
		next.admit()
	}
}

// SuspendTurns is for a time in which e.Journal commits nothing. Until ResumeTurns, e gets no
// turn, and those that it has take no room from others. They are at most what the gate held.
func (e *Env) SuspendTurns() {
	g := &e.Budget.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	e.turns.isSuspended = true
	g.inFlight -= e.turns.inFlight
	var others []applicant
	for _, a := range g.line {
		if a.account == &e.turns {
			e.turns.setAside = append(e.turns.setAside, a)
		} else {
			others = append(others, a)
		}
	}
	g.line = others
	g.admitNext()
}

// ResumeTurns follows each SuspendTurns.
func (e *Env) ResumeTurns() {
	g := &e.Budget.gate
	g.mu.Lock()
	defer g.mu.Unlock()
	e.turns.isSuspended = false
	g.inFlight += e.turns.inFlight
	g.line = append(g.line, e.turns.setAside...)
	e.turns.setAside = nil
	g.admitNext()
}

// FullStep returns the cost at which a batch must be delivered before more is routed.
func (b *Budget) FullStep() int { return b.gate.step }

// Step is FullStep, or less while many publishers wait for a turn.
func (b *Budget) Step() int {
	shrink := 1 + int(b.gate.publishers.Load())/waitersPerShrink
	return max(b.gate.step/shrink, leastStep)
}

// Turn is the gate's permission to deliver one step, on a single node. It must be ended.
type Turn struct {
	env  *Env
	cost int
}

// TakeTurn waits for commits, so the caller must hold no lock and be in no unit of the journal.
func (e *Env) TakeTurn(cost int) Turn {
	g := &e.Budget.gate
	admitted := make(chan struct{})
	if !g.enter(applicant{account: &e.turns, cost: cost, admit: func() { close(admitted) }}) {
		g.publishers.Add(1)
		<-admitted
		g.publishers.Add(-1)
	}
	return Turn{env: e, cost: cost}
}

func (e *Env) leaveGate(cost int) { e.Budget.gate.leave(&e.turns, cost) }

// EndInUnit ends the turn once all that is scheduled has been committed. It
// must be called inside Journal.Atomically.
func (t Turn) EndInUnit(j record.Journal) { j.Schedule(turnEnd(t)) }

// End is EndInUnit for a caller that is in no unit.
func (t Turn) End(j record.Journal) {
	j.Atomically(func() { t.EndInUnit(j) })
	j.Hurry()
}

// turnEnd is a Turn as the journal sees it.
type turnEnd Turn

func (turnEnd) Collect(record.Writer, int) {}
func (t turnEnd) Committed()               { t.env.leaveGate(t.cost) }
