package vhost

import (
	"context"
	"errors"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/stream"
	"github.com/leveret/leveret/vhost/backend"
)

// This file has what clients do with a queue's messages. It adds reply codes, and
// the rules that need the vhost, to the methods of backend.Queue. None needs the lock.

// Messages returns the queue's backend, for those who add to it or look into it. Its errors need WithReplyCode.
func (q *Queue) Messages() backend.Queue { return q.messages }

// Local returns nil unless this node leads the queue.
func (q *Queue) Local() backend.Local { return q.messages.Local() }

// Subscribe adds a consumer.
func (q *Queue) Subscribe(r queue.Receiver, c backend.Consume) error {
	err := q.messages.Subscribe(r, c)
	if err == nil {
		q.consumersHere.Add(1)
	}
	return q.WithReplyCode(err)
}

// ConsumersHere counts the consumers that have subscribed on this node, and are yet to be removed.
func (q *Queue) ConsumersHere() int { return int(q.consumersHere.Load()) }

// Unsubscribe removes a consumer, and with the last one an auto-delete queue.
func (q *Queue) Unsubscribe(c queue.Subscription) {
	q.consumersHere.Add(-1)
	if wasLast := c.Cancel(); wasLast && q.AutoDelete() {
		q.Retire(queue.IfUnused)
	}
}

// Dismiss removes a consumer that did not ask to go, so an auto-delete queue stays.
func (q *Queue) Dismiss(c queue.Subscription) {
	q.consumersHere.Add(-1)
	q.messages.Dismiss(c)
}

// Get is queue.Queue.Get.
func (q *Queue) Get(noAck bool) (d queue.Delivery, left int64, err error) {
	d, left, err = q.messages.Get(noAck)
	return d, left, q.WithReplyCode(err)
}

// Settle is queue.Queue.Settle.
func (q *Queue) Settle(handles []queue.Handle, outcome queue.Outcome) {
	q.messages.Settle(handles, outcome)
}

// Sync returns when what was settled through a proxy is safe, or has gone with the queue.
func (q *Queue) Sync() error {
	err := q.messages.Sync()
	if errors.Is(err, queue.ErrDeleted) {
		return nil
	}
	return q.WithReplyCode(err)
}

// Declared returns the counts for a declaration's answer. It counts as a use.
func (q *Queue) Declared() queue.Status { return q.messages.Declared() }

// Purge discards the ready messages for good, and returns their number.
func (q *Queue) Purge() (int64, error) {
	// What has died is on its way elsewhere. Under an alarm it goes with the rest, or the purge could not end the alarm.
	if disk, _ := q.vhost.Budget().Disk(); disk == queue.DiskAmple {
		if _, err := q.messages.FlushDeadLetters(); err != nil {
			return 0, q.WithReplyCode(err)
		}
	}
	count, err := q.messages.Purge()
	return count, q.WithReplyCode(err)
}

// AwaitDemand reports whether the queue is empty while a consumer, on any
// node, has room. It waits up to patience for that to differ from was. A queue
// with no leader has no demand.
func (q *Queue) AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error) {
	now, err := q.messages.AwaitDemand(ctx, was, patience)
	if !errors.Is(err, backend.ErrNoLeader) {
		return now, q.WithReplyCode(err)
	}
	if !was { // that answer may have come at once
		clock.Sleep(ctx, patience)
	}
	return false, nil
}

// Status returns the queue's live counts, or if another node leads it the last that it reported.
func (q *Queue) Status() queue.Status {
	nearest := q.messages
	if local := q.Local(); local != nil {
		nearest = local
	}
	status, _ := nearest.Peek()
	return status
}

// DiskTallies is queue.Queue.DiskTallies.
func (q *Queue) DiskTallies() queue.DiskTallies { return q.messages.DiskTallies() }

// Oldest is queue.Queue.Oldest.
func (q *Queue) Oldest() int64 { return q.messages.Oldest() }

// Deduplication returns the queue's counts, and whether it deduplicates.
func (q *Queue) Deduplication() (backend.Deduplication, bool) {
	return q.messages.Deduplication(), q.KeyRule() != nil
}

// Span is queue.Queue.Span. Like Browse and BrowseDelayed, it finds no messages unless this node leads the queue.
func (q *Queue) Span() (first, end record.Seq, count int64) {
	if local := q.Local(); local != nil {
		return local.Span()
	}
	return 0, 0, 0
}

// Browse is queue.Queue.Browse.
func (q *Queue) Browse(from, to record.Seq, budget int) ([]queue.Browsed, record.Seq) {
	if local := q.Local(); local != nil {
		return local.Browse(from, to, budget)
	}
	return nil, to
}

// BrowseDelayed is queue.Queue.BrowseDelayed.
func (q *Queue) BrowseDelayed(from record.Due, budget int) ([]queue.Browsed, record.Due) {
	if local := q.Local(); local != nil {
		return local.BrowseDelayed(from, budget)
	}
	return nil, record.Due{At: record.Never}
}

// Offsets returns the places that a stream keeps for named consumers, in no order.
func (q *Queue) Offsets() ([]stream.Offset, error) {
	offsets, err := q.messages.Offsets()
	if err != nil {
		return nil, err
	}
	return offsets.All(), nil
}

// SetOffset is backend.Offsets.Set.
func (q *Queue) SetOffset(name string, to any) (existed bool, err error) {
	offsets, err := q.messages.Offsets()
	if err != nil {
		return false, err
	}
	existed, err = offsets.Set(name, to)
	return existed, q.WithReplyCode(err)
}

// ForgetOffset is backend.Offsets.Forget.
func (q *Queue) ForgetOffset(name string) (existed bool, err error) {
	offsets, err := q.messages.Offsets()
	if err != nil {
		return false, err
	}
	return offsets.Forget(name)
}

// leaderless is backend.ErrNoLeader with a reply code. AMQP has only NOT_FOUND for
// it, as in RabbitMQ, but other callers must not take the queue for gone.
type leaderless struct{ error }

func (l leaderless) Unwrap() []error { return []error{l.error, backend.ErrNoLeader} }

// WithReplyCode gives an error of the queue's backend its reply code.
func (q *Queue) WithReplyCode(err error) error {
	switch {
	case err == nil:
		return nil
	case errors.Is(err, queue.ErrDeleted):
		return q.vhost.NotFound("queue", q.Name())
	case errors.Is(err, backend.ErrNoLeader):
		return leaderless{amqp.Errorf(amqp.NotFound, "%s has no leader: too many of its nodes are down or out of reach", q)}
	case errors.Is(err, queue.ErrExclusive):
		return amqp.Errorf(amqp.AccessRefused, "%s in exclusive use", q)
	case errors.Is(err, queue.ErrInUse):
		return amqp.Errorf(amqp.PreconditionFailed, "%s in use: it has consumers, and if-unused was set", q)
	case errors.Is(err, queue.ErrNotEmpty) && q.IsStorage():
		return amqp.Errorf(amqp.PreconditionFailed, "%s in use: messages wait in it, and if-unused was set", q)
	case errors.Is(err, queue.ErrNotEmpty):
		return amqp.Errorf(amqp.PreconditionFailed, "%s not empty: it has messages, and if-empty was set", q)
	case errors.Is(err, stream.ErrTooManyNames):
		return amqp.Errorf(amqp.PreconditionFailed, "%s keeps the offsets of %d names, which is the most: delete some", q, stream.MaxNames)
	}
	return err
}
