package vhost

import (
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/setting"
)

// Queue is a queue's name and settings, and the only way to its messages.
type Queue struct {
	destination
	vhost    *VHost
	messages backend.Queue
	owner    Owner
	kind     setting.QueueType
	storage  *storage     // not nil if it is an exchange's own, and has no name
	meter    *stats.Meter // nil for an exchange's

	// The vhost's lock guards these, but for the name, id and autoDelete.
	stored         storedQueue
	place          int // in the vhost's list
	policy         *Policy
	operatorPolicy *Policy

	rules atomic.Pointer[rules]
	// deletedAsEmpty is set before each attempt to delete the queue, and says that it is one with if-empty.
	deletedAsEmpty atomic.Bool
	consumersHere  atomic.Int32

	// These are for diagnosis.
	publishers senders.Top
	asSender   atomic.Pointer[senders.Sender]
	hasWarned  atomic.Bool
}

// Queue returns a queue that the given connection may use.
func (v *VHost) Queue(name string, owner Owner) (*Queue, error) {
	v.env.Node.Leased() // it waits for a lease, but without one what is known here is still the best answer
	q := v.FindQueue(cleanName(name))
	if q == nil {
		return nil, v.NotFound("queue", name)
	}
	return q, q.checkAccess(owner)
}

// VHost returns the vhost that the queue is in.
func (q *Queue) VHost() *VHost { return q.vhost }

// Name returns the queue's name.
func (q *Queue) Name() string { return q.stored.name }

// ID names the queue on every node, for good.
func (q *Queue) ID() uint64 { return uint64(q.stored.id) }

// Type returns the queue's x-queue-type.
func (q *Queue) Type() setting.QueueType { return q.kind }

// Durable reports whether the queue survives a restart.
func (q *Queue) Durable() bool { return q.durable }

// AutoDelete reports whether the queue goes with its last consumer.
func (q *Queue) AutoDelete() bool { return q.stored.autoDelete }

// IsStorage reports whether the queue is an exchange's own.
func (q *Queue) IsStorage() bool { return q.storage != nil }

// Spec describes the queue to its backend.
func (q *Queue) Spec() backend.Spec {
	return backend.Spec{ID: q.ID(), Type: q.kind, Durable: q.durable, Delays: q.IsStorage(), Parent: (*queueParent)(q)}
}

// Deleted reports whether the queue is no longer in its vhost.
func (q *Queue) Deleted() bool { return q.vhost.FindQueue(q.Name()) != q }

// Subject is what users know it as: a "queue", or the "exchange" whose storage it is.
func (q *Queue) Subject() (kind, name string) {
	if q.IsStorage() {
		return "exchange", q.storage.exchange
	}
	return "queue", q.stored.name
}

// String names the subject and its vhost.
func (q *Queue) String() string { return q.vhost.describe(q.Subject()) }

// currentArguments returns nil for the nil Queue.
func (q *Queue) currentArguments() amqp.Table {
	if q == nil {
		return nil
	}
	return setting.Edited(q.stored.arguments, q.stored.edits)
}

// checkAccess needs no lock.
func (q *Queue) checkAccess(owner Owner) error {
	if q.owner != 0 && q.owner != owner {
		return q.errExclusive()
	}
	return nil
}

func (q *Queue) errExclusive() error {
	return amqp.Errorf(amqp.ResourceLocked,
		"cannot obtain exclusive access to locked %s. Another connection owns it, or it was declared with the other value of 'exclusive'", q)
}
