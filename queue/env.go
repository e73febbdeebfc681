package queue

import (
	"time"

	"github.com/leveret/leveret/persist/record"
)

// Clock is the time as a queue sees it.
type Clock interface {
	Now() time.Time
	// AfterFunc calls f, not under any lock, once d has passed. A clock that
	// can be moved counts d from the reading of Now that it was reckoned by.
	AfterFunc(from time.Time, d time.Duration, f func()) (stop func() bool)
}

// Env is what a node's queues share. On a single node each vhost has a copy, with its own Journal and turns.
type Env struct {
	Journal record.Journal
	Store   record.Store
	Clock   Clock
	Budget  *Budget
	// Replicated says that each queue has a journal of its own. Dead letters are then paced by the cluster, and take no Turn.
	Replicated bool
	// Repair is nil on a single node. A queue that finds damage calls it, with no
	// lock held, before it sets anything aside. It may take seconds. True means
	// that a good replica takes the queue over, and this one is to change nothing.
	Repair func() (replaced bool)
	// AtFirstLevel is nil on a single node. It reports whether the cluster is at its first level, and takes no lock.
	AtFirstLevel func() bool

	turns account
}

// Replaced calls Repair, if there is one. No lock may be held.
func (e *Env) Replaced() bool { return e.Repair != nil && e.Repair() }

// handOver runs a change that moves messages to other queues. If they share the journal, it is
// one commit. Otherwise it waits for them, and so must hold no commit back.
func (e *Env) handOver(change func()) {
	if e.Replicated {
		change()
	} else {
		e.Journal.Atomically(change)
	}
}

// Parent does for a queue what needs other queues. Changed and Left are called
// under the queue's lock, and the others with no lock held.
type Parent interface {
	// Changed says that the counts may have changed. It is called often.
	Changed()
	// Left says that messages have left, and not to a consumer.
	Left(exit Exit, count int64)
	// KeyOf returns a message's deduplication key, or nil. It takes no lock, and may be called under any.
	KeyOf(m record.Message) []byte
	// DeadLetter forwards the letters and says in each what became of it. Unless
	// Env.Replicated, it runs inside Journal.Atomically, so the move is one commit. The queue
	// gives the signals it returns a moment to close before it sends more.
	DeadLetter(letters []Letter) (congested []<-chan struct{})
	// Expired says that the queue has gone unused for Settings.Expires.
	Expired()
	// String names the queue in the log.
	String() string
}
