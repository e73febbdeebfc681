package vhost

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/senders"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/internal/stream"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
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
	owner           Owner
	kind            QueueType
	meter           *stats.Meter
	publishers      senders.Top
	asSender        atomic.Pointer[senders.Sender]
	consumerTimeout atomic.Int64 // milliseconds, or negative if the node's holds

	// The vhost's lock guards these, but for the name, id and autoDelete.
	stored                 storedQueue
	place                  int // in the vhost's list
	deadLetters            *deadLetterTarget
	keepsLetters           bool // until a target takes them
	policy, operatorPolicy *Policy
	// In a cluster, what the next Local is to start with.
	settings *queue.Settings
	keyRule  *keyRule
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

// Settings returns each value in force and its source, by policy key.
func (q *Queue) Settings() map[string]Setting {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return q.inForce()
}

// ConsumerTimeout returns the milliseconds for which a delivery may stay
// unacknowledged, if the queue has a say in it.
func (q *Queue) ConsumerTimeout() (millis int64, set bool) {
	millis = q.consumerTimeout.Load()
	return millis, millis >= 0
}

// Declared returns the counts for a declaration's answer. It counts as a use.
func (q *Queue) Declared() queue.Status { return q.messages.Declared() }

// Consume is what a consumer asks for.
type Consume struct {
	Tag              string // empty if the broker chose it
	NoAck, Exclusive bool
	// Its own prefetch count and its channel's shared one, or 0.
	Prefetch, SharedPrefetch int
	Arguments                amqp.Table
	// Resume is stream.Options.Resume.
	Resume record.Seq
}

const consumerTimeoutArgument = "x-consumer-timeout"

// Timeout returns the consumer's own in milliseconds, which is negative if it has none.
func (c Consume) Timeout() int64 {
	value, _ := c.Arguments.Get(consumerTimeoutArgument)
	if millis, ok := amqp.Integer(value); ok {
		return millis
	}
	return -1
}

var isInteger = integer("an integer", math.MinInt64, math.MaxInt64)

// Subscribe adds a consumer.
func (q *Queue) Subscribe(r queue.Receiver, c Consume) error {
	return q.explain(q.messages.Subscribe(r, c))
}

func (q *Queue) consumerArgument(c Consume, name string, allowed rule) (any, error) {
	value, given := c.Arguments.Get(name)
	if given && !allowed.allows(value) {
		return nil, invalidArgument(q.String(), name, value, allowed.text)
	}
	return value, nil
}

// Unsubscribe removes a consumer, and with the last one an auto-delete queue.
func (q *Queue) Unsubscribe(c queue.Subscription) {
	if c.Cancel() && q.stored.autoDelete {
		q.retire(queue.IfUnused)
	}
}

// Get is queue.Queue.Get.
func (q *Queue) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	if q.kind == Stream {
		return d, 0, q.notForStreams("basic.get")
	}
	d, left, err = q.messages.Get(noAck)
	return d, left, q.explain(err)
}

// Settle is queue.Queue.Settle.
func (q *Queue) Settle(handles []queue.Handle, outcome queue.Outcome) {
	q.messages.Settle(handles, outcome)
}

// Purge discards the ready messages for good, and returns their number.
func (q *Queue) Purge() (int64, error) {
	if q.kind == Stream {
		return 0, q.notForStreams("queue.purge")
	}
	count, err := q.messages.Purge()
	if err == nil && q.durable && q.standIn == nil {
		record.Sync(q.vhost.env.Queues.Journal)
	}
	return count, q.explain(err)
}

// retire deletes an auto-delete or expired queue, and reports whether that got an answer.
func (q *Queue) retire(only queue.Condition) (answered bool) {
	var err error
	if q.standIn != nil {
		_, err = q.vhost.deleteInCluster(q, only, "")
	} else {
		_, err = q.vhost.Do(DropQueue{q.stored.name, q.stored.id, only})
	}
	if err != nil {
		q.vhost.env.Log.Debug().Err(err).Str("queue", q.Name()).Msg("an unused queue was not deleted")
	}
	reason := (*amqp.Error)(nil)
	return !errors.As(err, &reason) || reason.Code != amqp.InternalError
}

// keeps reports whether a message in q survives a restart.
func (q *Queue) keeps(persistent bool) bool {
	return q.durable && (persistent || q.kind != Classic || q.standIn != nil)
}

// currentArguments returns nil for the nil Queue. The vhost must be locked.
func (q *Queue) currentArguments() amqp.Table {
	if q == nil {
		return nil
	}
	return edited(q.stored.arguments, q.stored.edits)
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
		return amqp.Errorf(amqp.NotFound, "%s has no leader: too many of its nodes are down or out of reach", q.String())
	case errors.Is(err, queue.ErrExclusive):
		return amqp.Errorf(amqp.AccessRefused, "%s in exclusive use", q.String())
	case errors.Is(err, queue.ErrInUse):
		return amqp.Errorf(amqp.PreconditionFailed, "%s in use: it has consumers, and if-unused was set", q.String())
	case errors.Is(err, queue.ErrNotEmpty):
		return amqp.Errorf(amqp.PreconditionFailed, "%s not empty: it has messages, and if-empty was set", q.String())
	case errors.Is(err, stream.ErrTooManyNames):
		return amqp.Errorf(amqp.PreconditionFailed, "%s keeps the offsets of %d names, which is the most: delete some", q.String(), stream.MaxNames)
	}
	return err
}

// metered is a Queue as its meter sees it.
type metered Queue
