package vhost

import (
	"errors"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/stream"
	"github.com/leveret/leveret/vhost/setting"
)

// Queue is a named queue, and the only way to its messages.
type Queue struct {
	destination
	vhost           *VHost
	messages        messages              // one of the next two
	local           atomic.Pointer[Local] // in a cluster, only while this node leads the queue
	standIn         StandIn               // nil on a single node
	storage         *exchangeStorage      // not nil if it is an exchange's own, and has no name
	replicas        atomic.Int32
	level1Replicas  atomic.Int32
	owner           Owner
	kind            setting.QueueType
	meter           *stats.Meter
	publishers      senders.Top
	asSender        atomic.Pointer[senders.Sender]
	consumerTimeout atomic.Int64 // milliseconds, or negative if the node's holds

	// The vhost's lock guards these, but for the name, id and autoDelete.
	stored                 storedQueue
	place                  int // in the vhost's list
	deadLetters            *deadLetterTarget
	policy, operatorPolicy *Policy
	// In a cluster, what the next Local is to start with.
	settings *queue.Settings
	keyRule  *keyRule
	// goesAsEmpty is set before each attempt to delete the queue, and says that it is one with if-empty.
	goesAsEmpty atomic.Bool
	// queuedRule is nil unless the queue knows the keys of the messages that it has.
	queuedRule atomic.Pointer[keyRule]
	// keepsLetters says that dead letters wait until a target takes them.
	keepsLetters atomic.Bool
	// loggedDrop keeps dropped dead letters from flooding the log.
	loggedDrop atomic.Bool
}

// Queue returns a queue that the given connection may use.
func (v *VHost) Queue(name string, owner Owner) (*Queue, error) {
	if v.env.Cluster != nil {
		v.env.Cluster.Leased() // without it, what is known here is still the best answer
	}
	v.mu.RLock()
	defer v.mu.RUnlock()
	q := v.queues[cleanName(name)]
	if q == nil {
		return nil, v.notFound("queue", name)
	}
	return q, q.checkAccess(owner)
}

// Name returns the queue's name.
func (q *Queue) Name() string { return q.stored.name }

// Durable reports whether the queue survives a restart.
func (q *Queue) Durable() bool { return q.durable }

// AutoDelete reports whether the queue goes with its last consumer.
func (q *Queue) AutoDelete() bool { return q.stored.autoDelete }

// Deleted reports whether the queue is no longer in its vhost.
func (q *Queue) Deleted() bool { return q.vhost.FindQueue(q.Name()) != q }

// Declared returns the counts for a declaration's answer. It counts as a use.
func (q *Queue) Declared() queue.Status { return q.messages.Declared() }

// Purge discards the ready messages for good, and returns their number.
func (q *Queue) Purge() (int64, error) {
	if q.kind == setting.Stream {
		return 0, q.notForStreams("queue.purge")
	}
	// What has died is on its way elsewhere. Under an alarm it goes with the rest, or the purge could not end the alarm.
	if disk, _ := q.vhost.Budget().Disk(); disk == queue.DiskAmple {
		if _, err := q.messages.FlushDeadLetters(); err != nil {
			return 0, q.explain(err)
		}
	}
	count, err := q.messages.Purge()
	if err == nil && q.durable && q.standIn == nil {
		record.Sync(q.vhost.env.Queues.Journal)
	}
	return count, q.explain(err)
}

// keeps reports whether a message in q survives a restart.
func (q *Queue) keeps(persistent bool) bool {
	return q.durable && (persistent || q.kind != setting.Classic || q.standIn != nil)
}

// currentArguments returns nil for the nil Queue. The vhost must be locked.
func (q *Queue) currentArguments() amqp.Table {
	if q == nil {
		return nil
	}
	return setting.Edited(q.stored.arguments, q.stored.edits)
}

func (q *Queue) checkAccess(owner Owner) error {
	if q.owner != 0 && q.owner != owner {
		return q.locked()
	}
	return nil
}

func (q *Queue) locked() error {
	return amqp.Errorf(amqp.ResourceLocked,
		"cannot obtain exclusive access to locked %s. Another connection owns it, or it was declared with the other value of 'exclusive'",
		q.String())
}

// explain gives one of package queue's errors its reply code.
func (q *Queue) explain(err error) error {
	switch {
	case errors.Is(err, queue.ErrDeleted):
		return q.vhost.notFound("queue", q.stored.name)
	case errors.Is(err, ErrNoLeader):
		return leaderless{amqp.Errorf(amqp.NotFound, "%s has no leader: too many of its nodes are down or out of reach", q.String())}
	case errors.Is(err, queue.ErrExclusive):
		return amqp.Errorf(amqp.AccessRefused, "%s in exclusive use", q.String())
	case errors.Is(err, queue.ErrInUse):
		return amqp.Errorf(amqp.PreconditionFailed, "%s in use: it has consumers, and if-unused was set", q.String())
	case errors.Is(err, queue.ErrNotEmpty) && q.storage != nil:
		return amqp.Errorf(amqp.PreconditionFailed, "%s in use: messages wait in it, and if-unused was set", q.String())
	case errors.Is(err, queue.ErrNotEmpty):
		return amqp.Errorf(amqp.PreconditionFailed, "%s not empty: it has messages, and if-empty was set", q.String())
	case errors.Is(err, stream.ErrTooManyNames):
		return amqp.Errorf(amqp.PreconditionFailed, "%s keeps the offsets of %d names, which is the most: delete some", q.String(), stream.MaxNames)
	}
	return err
}

// ID names the queue on every node, for good.
func (q *Queue) ID() uint64 { return uint64(q.stored.id) }

// Subject is what users know it as: a "queue", or the "exchange" whose storage it is.
func (q *Queue) Subject() (kind, name string) {
	if q.storage != nil {
		return "exchange", q.storage.exchange
	}
	return "queue", q.stored.name
}

// String names the subject and its vhost.
func (q *Queue) String() string { return q.vhost.describe(q.Subject()) }
