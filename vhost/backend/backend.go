// Package backend is the one way to a queue's messages. Behind the interface
// Queue is a local queue, a stream, or a cluster's proxy for one that any node
// may lead, and its callers need not know which.
//
// It adds to packages queue and stream whatever must read AMQP: consumers'
// arguments, delays, and deduplication by a header. It knows no exchange and no
// other queue, and leaves what needs those to its Parent.
package backend

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/setting"
)

// Queue is a queue's messages, wherever they are. A method with no comment is
// that of queue.Queue. An error is one of this package, or of package queue or
// stream, or has a reply code.
//
// Start, Configure, Deduplicate and Delete are called while a command is
// applied, and wait for no other node.
type Queue interface {
	Traits

	Start()
	Configure(queue.Settings)
	// Deduplicate puts a rule in force. With nil, all keys are forgotten.
	Deduplicate(*KeyRule)
	// Close ends what the queue does by itself. It still takes what others send
	// as they close, so its keys are closed once all of them have.
	Close()
	CloseKeys()

	// Append keeps the messages, but not the slice. A proxy cannot tell at once
	// what becomes of them: it returns only Congested, and answers through Arrival.Later.
	Append([]record.Message, Arrival) (queue.Appended, error)
	// Keeps reports whether a message in the queue survives a restart.
	Keeps(persistent bool) bool
	// CheckKeys starts a look at the keys of an exchange, whose storage this is.
	CheckKeys() *dedup.Check

	Subscribe(queue.Receiver, Consume) error
	// Dismiss is Subscription.Cancel for a consumer that did not ask to go, so an auto-delete queue stays.
	Dismiss(queue.Subscription)
	Get(noAck bool) (d queue.Delivery, left int64, err error)
	Settle([]queue.Handle, queue.Outcome)
	// Sync returns when no settlement is on its way to a leader any more, as each is committed there.
	Sync() error
	Numbers(held []queue.Handle) []record.Seq
	// AwaitDemand reports whether the queue is empty while a consumer has room.
	// It waits up to patience for that to differ from was.
	AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error)

	// Declared returns the counts for a declaration's answer. It counts as a use.
	Declared() queue.Status
	// Peek, DiskTallies and Deduplication wait for nothing. A proxy gives its leader's last report.
	Peek() (queue.Status, queue.Activity)
	DiskTallies() queue.DiskTallies
	Deduplication() Deduplication
	Oldest() int64
	// Local returns nil unless this node leads the queue.
	Local() Local
	// Offsets fails for what is no stream, or is led elsewhere.
	Offsets() (Offsets, error)

	// Purge returns once its effect will last.
	Purge() (int64, error)
	FlushDeadLetters() (heldBack bool, _ error)
	// Deletable is final through a proxy: a queue that meets a condition is sure to be deleted.
	Deletable(queue.Condition) (int64, error)
	// Delete through a proxy returns Uncounted, and with a condition fails with ErrUnjudged.
	Delete(queue.Condition) (int64, error)
}

// Uncounted is in place of a number of messages that only the queue's leader knows.
const Uncounted = -1

var (
	// ErrNoLeader says that a queue did not answer in time. What was asked may yet happen.
	ErrNoLeader = errors.New("the queue has no leader")
	// ErrUnjudged says that only the queue's leader can judge a condition. Ask it with Deletable.
	ErrUnjudged = errors.New("only its leader can tell whether the queue may be deleted")
)

// Spec is what never changes about a queue.
type Spec struct {
	ID      uint64
	Type    setting.QueueType
	Durable bool
	// Delays makes it an exchange's storage, in which each message waits for its x-delay.
	Delays bool
	Parent Parent
}

// IsStream reports whether deliveries are by offset, and no message can be taken out.
func (s *Spec) IsStream() bool { return s.Type == setting.Stream }

// Parent is a queue as its vhost knows it. A method with no comment is that of queue.Parent.
type Parent interface {
	Changed()
	Left(exit queue.Exit, count int64)
	DeadLetter(letters []queue.Letter) (congested []<-chan struct{})
	// Expired asks for the queue's deletion, and reports whether that got an answer.
	Expired() (answered bool)
	// Commands returns a lock that keeps commands, and so Configure and Deduplicate, waiting.
	Commands() sync.Locker
	String() string
}
