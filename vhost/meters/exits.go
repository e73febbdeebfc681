package meters

import (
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

// HolderOf returns that of a queue.
func HolderOf(kind setting.QueueType, atLeastOnce bool) Holder {
	switch {
	case kind == setting.Stream:
		return Stream
	case kind == setting.Quorum && atLeastOnce:
		return QuorumAtLeastOnce
	case kind == setting.Quorum:
		return QuorumQueue
	case atLeastOnce:
		return ClassicAtLeastOnce
	}
	return ClassicQueue
}

// Exits counts the messages that have left what this node leads, other than to a consumer.
type Exits [Holders][queue.Reasons][queue.Fates]atomic.Int64
