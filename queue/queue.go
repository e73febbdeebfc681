// Package queue decides which consumer gets which message, and when. It opens
// no file or socket: what must last goes to the journal it is given, and what
// has left memory comes back from the store it is given.
//
// A queue is a set of lanes, and a lane is a sequence of runs, of which only
// those at the head, those that consumers hold and those not yet written are
// in memory. Every operation changes that state under one lock and then calls
// advance, which does whatever has become possible. Nothing waits under the
// lock: a read or a dead-lettering runs on another goroutine, and calls
// advance when it ends. Messages that wait for a time are outside the lanes,
// and only on disk.
//
// An exported method takes the queue's lock itself. Every other function that is
// given a queue, a lane or a run needs that lock held, unless its comment says otherwise.
package queue

import (
	"errors"
	"sync"

	"github.com/leveret/leveret/persist/record"
)

// The reasons for which a queue refuses an operation.
var (
	ErrDeleted   = errors.New("the queue is deleted")
	ErrExclusive = errors.New("the queue is in exclusive use")
	ErrInUse     = errors.New("the queue is in use")
	ErrNotEmpty  = errors.New("the queue is not empty")
)

// Queue is one queue. It is safe for concurrent use.
type Queue struct {
	env    *Env
	parent Parent
	id     uint64

	// mu guards everything below, and all lanes, runs and consumers. Lock
	// order: the journal's Atomically, then mu, then a Receiver's own lock.
	mu              sync.Mutex
	durable         bool // never changes
	deleted, closed bool
	// overflowed says that the head must be trimmed before more is delivered.
	overflowed bool
	settings   Settings
	lanes      []*lane // by falling priority
	nextSeq    record.Seq
	lastNow    int64 // see now
	// The messages below firstNew were stored before openedAt.
	firstNew record.Seq
	openedAt int64

	ready, readyBytes int64 // with those that are only on disk
	held, heldBytes   int64
	dead, deadBytes   int64 // those in memory
	// trimAfter, if not 0, has the trim wait for what had expired by then, so
	// that no live message makes room for an expired one that is still on disk.
	// A publish does not set it: a stream of them would stall the consumers.
	trimAfter int64
	activity  Activity
	waiting   *waitingLane // nil until a message has waited

	dispatchState
	expiryState
	deathState
	loadState
	commitState
	memoryState
	keys   *keyIndex    // nil until a key has been used
	damage *damageState // nil until there has been any, or a body to check
}

// Open returns the queue with the given id, with whatever the store holds for
// it if it is durable. It stays still until its first use or Start.
func Open(env *Env, parent Parent, id uint64, durable bool, settings Settings, stored []record.LaneState) *Queue {
	q := &Queue{env: env, parent: parent, id: id, durable: durable, settings: settings, nextSeq: 1}
	q.unusedSince = q.now()
	q.recheckLimits()
	for _, state := range stored {
		q.nextSeq = max(q.nextSeq, state.End)
		q.activity.Bring(state.Tally.Count())
		q.noteRecount(state)
		if state.Lane.Kind == record.Waiting {
			q.openWaiting().restore(state)
			continue
		}
		q.laneFor(state.Lane.Priority, state.Lane.Kind, false).restore(state)
		q.ready += state.Tally.Live
		q.readyBytes += state.Tally.Bytes
	}
	q.firstNew = q.nextSeq
	q.openedAt = q.lastNow
	env.Budget.add(q)
	return q
}

// Start lets the queue act on its deadlines and limits. Its parent calls it
// once the queue's dead letters have somewhere to go.
func (q *Queue) Start() { q.update(func() {}) }

// update takes the lock, runs change, and then does whatever that made possible.
func (q *Queue) update(change func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	change()
	q.advance()
}

// advance does all that can be done now. Whatever it cannot do waits for a
// read, a commit, a dead-lettering, a consumer or the timer, and each of those
// calls it again.
func (q *Queue) advance() {
	if !q.stopped() {
		now := q.now()
		q.wanted = nil
		q.startDeadLettering() // first, so that older letters get the read before a consumer does
		q.expire(now)
		q.dispatch(now)
		q.trimOverflow()
		q.startDeadLettering()
		q.evict()
		q.askForRead(now)
		q.setTimer(now)
		if q.keys != nil {
			q.startKeySweep()
		}
	}
	q.account()
	q.relieve()
	q.signalDemand()
	q.parent.Changed()
}

// stopped reports whether the queue is deleted or closed.
func (q *Queue) stopped() bool { return q.deleted || q.closed }

// now never goes back, so that arrival times ascend along a lane.
func (q *Queue) now() int64 {
	q.lastNow = max(q.lastNow, q.env.Clock.Now().UnixMilli())
	return q.lastNow
}

// Stop is Close without the wait. From then on the queue makes no use of what it reads.
func (q *Queue) Stop() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.stop()
}

// Close stops the queue and leaves its messages stored. It returns when the
// queue has scheduled its last write and will read no more.
func (q *Queue) Close() {
	q.Stop()
	q.mu.Lock()
	defer q.mu.Unlock()
	for q.reading || q.extracting || q.deadLettering || q.keys.inUse() {
		q.awaitProgress()
	}
}

// stop lets go of all that a queue shares with others, once it is deleted or closed.
func (q *Queue) stop() {
	q.env.Budget.remove(q)
	q.returnGateTurn()
	q.madeProgress()
	q.stopTimer()
	q.dropConsumers()
	q.advance()
}

// whileUnlocked lets go of the lock for a read of the store. Anything may have changed when it returns.
func (q *Queue) whileUnlocked(read func()) {
	q.mu.Unlock()
	defer q.mu.Lock()
	read()
}

// awaitProgress releases the lock until a read or a dead-lettering has ended.
func (q *Queue) awaitProgress() {
	if q.progress == nil {
		q.progress = sync.NewCond(&q.mu)
	}
	q.progress.Wait()
}

func (q *Queue) madeProgress() {
	if q.progress != nil {
		q.progress.Broadcast()
	}
}
