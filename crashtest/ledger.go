// Package crashtest puts a broker under a mixed load from real clients, keeps
// a ledger of what they were promised, and audits the broker against it. What
// the clients do is in Rows. The package is for tests only, and leaves the
// faults to them: its own TestMixedFaults has the most.
//
// One ledger follows a single node's store through several lives: Start, Cut,
// crash, Stop, Audit, and again. Audit empties the broker, so it is given a copy
// of the store. A cluster has one life, whatever happens to its nodes.
package crashtest

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"math/rand/v2"
	"sync"
	"time"
)

// Patience is how long a broker may take to do anything at all.
const Patience = 30 * time.Second

// ErrLost marks the failure that matters most.
var ErrLost = errors.New("a promised message is lost")

// presence is what the clients may expect of something after a crash.
type presence uint8

const (
	absent presence = iota
	unknown
	present
)

func presenceOf(found bool) presence {
	if found {
		return present
	}
	return absent
}

// entry is one message in one queue, or in the dead-letter queue behind it.
type entry struct {
	*message
	queue *queue
	// stored becomes unknown as the publish is sent, present with the promise,
	// and absent once the broker has vouched for the removal.
	stored presence
	// promisedAt is the last id given out by then: later messages queue behind it.
	promisedAt int
	mayBeGone  bool // a client has asked for something that removes it
	mayBeDead  bool
	mustBeDead bool
	// deliveredIn is the first life in which a client saw it, counted from 1.
	deliveredIn int
	firstTime   bool // it has been delivered without the redelivered flag
	found       bool // by the audit in progress
}

func (e *entry) String() string {
	return fmt.Sprintf("%v in %s (may be gone: %t, may be dead: %t, delivered in life %d)",
		e.message, e.queue.name, e.mayBeGone, e.mayBeDead, e.deliveredIn)
}

// owed reports whether the broker has no excuse for being without it.
func (e *entry) owed() bool { return e.stored == present && !e.mayBeGone }

// transaction is a commit that was sent and not answered.
type transaction struct{ published, acked []*entry }

// Ledger is what the clients know. A request that may remove something is
// noted before it is sent, and a promise after it is seen. Cut ends both, so a
// crash that follows Cut is later than every promise, and no excuse is missing.
type Ledger struct {
	rows      []*Row
	clustered bool
	random    *rand.Rand // for the test's goroutine
	queues    map[string]*queue
	lasting   []*queue // the rows' queues, in order
	fed       []*queue // those of them that any publisher may send to

	mu        sync.Mutex
	cut       bool
	life      int
	lastID    int
	streams   int
	promises  int
	published int64
	inDoubt   map[*transaction]struct{}
	trials    map[*trial]bool
	faults    []error
	churnState
	keyState
	deletionState
	historyState
}

// NewLedger returns the ledger of an empty store, or an empty cluster. The seed
// fixes the choices of the rows' clients.
func NewLedger(seed uint64, rows []*Row, clustered bool) *Ledger {
	l := &Ledger{
		rows: rows, clustered: clustered, random: rand.New(rand.NewPCG(seed, 2)),
		queues: map[string]*queue{}, inDoubt: map[*transaction]struct{}{}, trials: map[*trial]bool{},
		churnState:    churnState{topology: map[part]presence{}, churnedLedgers: map[string]*queue{}},
		deletionState: deletionState{spared: map[string]bool{}},
	}
	for _, row := range rows {
		for _, q := range row.queues {
			l.addLasting(q)
		}
	}
	return l
}

// Cut closes the ledger for this life. Call it before the crash.
func (l *Ledger) Cut() {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.cut = true
}

// Promises returns how many promises about messages have been seen in all lives.
func (l *Ledger) Promises() int {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.promises
}

// Published returns the bytes of all bodies that were sent, each once however many queues it reaches.
func (l *Ledger) Published() int64 {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.published
}

var errCut = errors.New("the ledger is closed")

// note runs change under the lock, unless the cut has come.
func (l *Ledger) note(change func()) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.cut {
		return errCut
	}
	change()
	return nil
}

// request notes the intent, makes the call and notes its promise.
func (l *Ledger) request(intent func(), call func() error, promise func()) error {
	if err := l.note(intent); err != nil {
		return err
	}
	if err := call(); err != nil {
		return err
	}
	return l.note(promise)
}

// The functions below need the lock, or the load stopped.

func (l *Ledger) fault(format string, args ...any) {
	if len(l.faults) < 10 {
		l.faults = append(l.faults, fmt.Errorf(format, args...))
	}
}

func (l *Ledger) named(name string) *queue { return cmp.Or(l.queues[name], l.churnedLedgers[name]) }

// enter numbers m and expects it in the given queues.
func (l *Ledger) enter(m *message, stored presence, queues []string) (entries []*entry) {
	l.lastID++
	m.id, m.life = l.lastID, l.life
	return l.expect(m, stored, queues)
}

func (l *Ledger) expect(m *message, stored presence, queues []string) (entries []*entry) {
	l.published += int64(m.size)
	for _, name := range queues {
		q := l.named(name)
		e := &entry{
			message: m, queue: q, stored: stored, promisedAt: math.MaxInt,
			mayBeGone: q.purges > 0, mayBeDead: q.killsAny || m.expiration != "",
		}
		q.entries[m.id], entries = e, append(entries, e)
	}
	return entries
}

func (l *Ledger) promise(entries []*entry) {
	for _, e := range entries {
		if e.stored == unknown {
			e.stored, e.promisedAt = present, l.lastID
			l.promises++
		}
	}
}

func forget(entries []*entry) {
	for _, e := range entries {
		if !e.queue.repeats { // or another copy may yet come
			e.stored = absent
		}
	}
}
