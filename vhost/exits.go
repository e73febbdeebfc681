package vhost

import (
	"slices"
	"sync/atomic"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// Holder is a kind of place that messages leave.
type Holder uint8

// RabbitMQ's metrics count dead letters by the queue's type and strategy.
const (
	ClassicQueue Holder = iota
	ClassicAtLeastOnce
	QuorumQueue
	QuorumAtLeastOnce
	Stream
	Exchange
	// Holders is how many there are.
	Holders
)

// ExitTotals counts the messages that have left what this node leads, other than to a consumer.
type ExitTotals [Holders][queue.Reasons][queue.Fates]atomic.Int64

// holder needs no lock.
func (q *Queue) holder() Holder {
	switch atLeastOnce := q.keepsLetters.Load(); {
	case q.storage != nil:
		return Exchange
	case q.kind == setting.Stream:
		return Stream
	case q.kind == setting.Quorum && atLeastOnce:
		return QuorumAtLeastOnce
	case q.kind == setting.Quorum:
		return QuorumQueue
	case atLeastOnce:
		return ClassicAtLeastOnce
	}
	return ClassicQueue
}

// Left implements queue.Owner.
func (l *Local) Left(exit queue.Exit, count int64) {
	if l.led != nil && l.led.ended.Load() {
		return // nothing that it does now is committed
	}
	q := l.queue
	q.vhost.env.Meters.Exits[q.holder()][exit.Reason][exit.Fate].Add(count)
}

// Exits lists the ways by which messages have left the queue, since this node started.
func (q *Queue) Exits() []queue.ExitCount {
	_, activity := q.messages.Peek()
	exits := activity.Exits()
	if q.kind == setting.Stream { // an acknowledgement takes nothing out of one
		exits = slices.DeleteFunc(exits, func(e queue.ExitCount) bool { return e.Reason == queue.Acknowledged })
	}
	return exits
}

// bookDuplicates is for a single node.
func (q *Queue) bookDuplicates(count int64) { q.local.Load().BookDuplicates(count) }

func (l *Local) duplicates() int64 {
	_, activity := l.Peek()
	for _, e := range activity.Exits() {
		if e.Reason == queue.Duplicate {
			return e.Count
		}
	}
	return 0
}
