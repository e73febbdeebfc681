package backend

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// Traits are all that a caller may need to know of what is behind a Queue. They never change.
type Traits interface {
	// BoundsHolds reports whether the queue limits what consumers with no prefetch hold. If not, their node must.
	BoundsHolds() bool
	// ForwardsSettlements reports whether Settle only sends them on their way, so that
	// Sync is what makes them safe. If not, a sync of this node's store does.
	ForwardsSettlements() bool

	// CheckGet refuses if no message can be fetched without a consumer.
	CheckGet() error
	// CheckTakeBack refuses if a delivery keeps its message from no other consumer.
	CheckTakeBack() error
	// Exits lists the ways by which messages have left the queue, out of what it has booked.
	Exits(queue.Activity) []queue.ExitCount
	// HeedsOwnTTL reports whether a message's own expiration counts.
	HeedsOwnTTL() bool
	// LeastKept is how many of the newest messages stay, whatever the limits.
	LeastKept() int64
	// LimitsImports reports whether an import must fit within the limits, which otherwise only trim the oldest messages.
	LimitsImports() bool
}

// The first two tell a proxy from a queue that this node has to itself.

func (*common) BoundsHolds() bool         { return false }
func (*common) ForwardsSettlements() bool { return false }

// BoundsHolds implements Traits. The leader does, for the consumers of all nodes.
func (*Leadership) BoundsHolds() bool { return true }

// ForwardsSettlements implements Traits.
func (*Leadership) ForwardsSettlements() bool { return true }

// The others tell a stream from a queue.

// CheckGet implements Traits. A proxy must ask it, as a leader of the first release would not.
func (s *Spec) CheckGet() error { return s.refuseIfStream("basic.get") }

// CheckTakeBack implements Traits.
func (s *Spec) CheckTakeBack() error {
	if !s.IsStream() {
		return nil
	}
	return amqp.Errorf(amqp.PreconditionFailed, "a stream's reader keeps no message from others, so there is nothing to take back")
}

// Exits implements Traits. An acknowledgement takes nothing out of a stream.
func (s *Spec) Exits(activity queue.Activity) []queue.ExitCount {
	return slices.DeleteFunc(activity.Exits(), func(e queue.ExitCount) bool {
		return s.IsStream() && e.Reason == queue.Acknowledged
	})
}

// HeedsOwnTTL implements Traits.
func (s *Spec) HeedsOwnTTL() bool { return !s.IsStream() }

// LeastKept implements Traits.
func (s *Spec) LeastKept() int64 {
	if s.IsStream() {
		return 1
	}
	return 0
}

// LimitsImports implements Traits. A stream's limits are its retention.
func (s *Spec) LimitsImports() bool { return !s.IsStream() }
