package vhost

import (
	"errors"
	"math"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Queue is a named queue, and the only way to its messages.
type Queue struct {
	destination
	vhost           *VHost
	messages        *queue.Queue
	owner           Owner
	kind            QueueType
	meter           *stats.Meter
	consumerTimeout atomic.Int64 // milliseconds, or negative if the node's holds

	// The vhost's lock guards these, but for the name, id and autoDelete.
	stored                 storedQueue
	place                  int // in the vhost's list
	deadLetters            *deadLetterTarget
	keepsLetters           bool // until a target takes them
	policy, operatorPolicy *Policy
	// loggedDrop keeps dropped dead letters from flooding the log.
	loggedDrop atomic.Bool
}

// Queue returns a queue that the given connection may use.
func (v *VHost) Queue(name string, owner Owner) (*Queue, error) {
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
func (q *Queue) Declared() queue.Status {
	q.messages.Touch()
	return q.messages.Status()
}

// Subscribe adds a consumer.
func (q *Queue) Subscribe(r queue.Receiver, options queue.ConsumerOptions) error {
	if q.kind == Stream {
		return q.inactive()
	}
	return q.explain(q.messages.Subscribe(r, options))
}

// ConsumerArguments reads a consumer's priority and its own timeout in
// milliseconds, which is negative if it has none.
func (q *Queue) ConsumerArguments(arguments amqp.Table) (priority, timeout int64, err error) {
	read := func(name string, allowed rule, unset int64) int64 {
		value, given := arguments.Get(name)
		if !given {
			return unset
		}
		if !allowed.allows(value) {
			err = invalidArgument(q.describe(), name, value, allowed.text)
		}
		n, _ := amqp.Integer(value)
		return n
	}
	priority = read("x-priority", integer("an integer", math.MinInt64, math.MaxInt64), 0)
	timeout = read("x-consumer-timeout", isMillis, -1)
	if _, given := arguments.Get("x-stream-offset"); given {
		err = onlyForStreams(q.describe(), "x-stream-offset")
	}
	return priority, timeout, err
}

// Unsubscribe removes a consumer, and with the last one an auto-delete queue.
func (q *Queue) Unsubscribe(c *queue.Consumer) {
	if c.Cancel() && q.stored.autoDelete {
		q.retire(queue.IfUnused)
	}
}

// Get is queue.Queue.Get.
func (q *Queue) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	if q.kind == Stream {
		return d, 0, q.inactive()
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
	count, err := q.messages.Purge()
	if err == nil && q.durable {
		record.Sync(q.vhost.env.Queues.Journal)
	}
	return count, q.explain(err)
}

func (q *Queue) retire(only queue.Condition) {
	if _, err := q.vhost.Do(retireQueue{q.stored.name, q.stored.id, only}); err != nil {
		q.vhost.env.Log.Debug().Err(err).Str("queue", q.Name()).Msg("an unused queue was not deleted")
	}
}

func (q *Queue) describe() string { return q.vhost.describe("queue", q.stored.name) }

func (q *Queue) inactive() error {
	return amqp.Errorf(amqp.PreconditionFailed, "%s is a stream, which this version keeps but cannot read", q.describe())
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
		q.describe())
}

// explain gives one of package queue's errors its reply code.
func (q *Queue) explain(err error) error {
	switch {
	case errors.Is(err, queue.ErrDeleted):
		return q.vhost.notFound("queue", q.stored.name)
	case errors.Is(err, queue.ErrExclusive):
		return amqp.Errorf(amqp.AccessRefused, "%s in exclusive use", q.describe())
	case errors.Is(err, queue.ErrInUse):
		return amqp.Errorf(amqp.PreconditionFailed, "%s in use: it has consumers, and if-unused was set", q.describe())
	case errors.Is(err, queue.ErrNotEmpty):
		return amqp.Errorf(amqp.PreconditionFailed, "%s not empty: it has messages, and if-empty was set", q.describe())
	}
	return err
}

// queueOwner is a Queue as its messages see it.
type queueOwner Queue

func (o *queueOwner) Expired() { (*Queue)(o).retire(queue.IfExpired) }
