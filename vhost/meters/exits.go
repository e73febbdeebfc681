package meters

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

// Exits lists the ways by which messages have left such a holder.
func (h Holder) Exits(activity queue.Activity) []queue.ExitCount {
	exits := activity.Exits()
	if h == Stream { // an acknowledgement takes nothing out of one
		exits = slices.DeleteFunc(exits, func(e queue.ExitCount) bool { return e.Reason == queue.Acknowledged })
	}
	return exits
}

// Exits counts the messages that have left what this node leads, other than to a consumer.
type Exits [Holders][queue.Reasons][queue.Fates]atomic.Int64
