package pump

import (
	"math"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/topology/linkspec"
)

// A queue with a length limit may push out what a link brings, though that was safe
// at the source. So a transfer to one gets a ration each time that the queue is empty.
// Each acknowledgement brings another delivery, so it cancels its consumer while
// a whole prefetch still fits. Only messages that are larger than those before them
// can arrive and not fit. They wait, unacknowledged, for the next ration.

// Limit is what a target's queue has room for when it is empty.
type Limit struct {
	// Bytes are those of bodies. Either is math.MaxInt64 if there is no such limit.
	Messages, Bytes int64
	// AwaitEmpty reports whether the queue is empty and wants more. It may wait for that briefly.
	AwaitEmpty func() bool
}

// ration is what a transfer may still forward of its Limit.
type ration struct {
	Limit
	hasDemand bool
	// messages and bytes are what it has forwarded since the queue was seen empty.
	messages, bytes int64
	// isSpent says that the next delivery does not fit.
	isSpent bool
	// largest is the largest body of late. It is Bytes before the first, so that one comes alone.
	largest int64
	hasSeen bool
	// prefetch is that of the present consumer.
	prefetch int64
}

// fittingPrefetch is half of what fits, so that a consumer is not cancelled at its first delivery.
func (r *ration) fittingPrefetch(most int) int64 {
	fitting := r.Messages
	if r.Bytes != math.MaxInt64 {
		fitting = min(fitting, r.Bytes/max(r.largest, 1))
	}
	return max(1, min(fitting/2, int64(most)))
}

// take counts a body if it fits. The first always does, or one beyond the limit would never move.
func (r *ration) take(size int64) (fits bool) {
	if !r.hasSeen || size > r.largest {
		r.largest = size
		r.hasSeen = true
	}
	r.isSpent = r.messages > 0 && (r.messages >= r.Messages || size > r.Bytes-r.bytes)
	if r.isSpent {
		return false
	}
	r.messages++
	r.bytes += size
	return true
}

// coversPrefetch reports whether all that the source may send after the next acknowledgement should fit.
func (r *ration) coversPrefetch() bool {
	return r.prefetch <= r.Messages-r.messages && r.prefetch*r.largest <= r.Bytes-r.bytes
}

func (t *Transfer) setDemand(wanted bool) {
	if t.ration == nil {
		t.in.setWanted(wanted)
		return
	}
	t.ration.hasDemand = wanted
	if !wanted {
		t.in.setWanted(false) // only a new ration starts it again
	}
}

// admit reports whether a delivery may be forwarded now, and stops the consumer in time.
func (t *Transfer) admit(d *client.Event) bool {
	r := t.ration
	fits := r.take(int64(len(d.Body)))
	if !fits || !r.coversPrefetch() || r.prefetch < r.fittingPrefetch(t.pump.Prefetch) {
		t.in.setWanted(false)
	}
	return fits
}

func (t *Transfer) isRationSpent() bool { return t.ration != nil && t.ration.isSpent }

// needsRation reports whether the transfer has demand, and can do nothing more on its present ration.
func (t *Transfer) needsRation() bool {
	if t.ration == nil || !t.ration.hasDemand || t.stopping || t.pending() > 0 {
		return false
	}
	return t.ration.isSpent || t.in.isDrained()
}

// renewRation does nothing unless the target's queue is empty.
func (t *Transfer) renewRation() error {
	if t.pump.Mode != linkspec.OnConfirm {
		// With no confirms, only the answer to a request shows that the queue has what was sent.
		if _, err := t.out.Call(&amqp.BasicQos{}); err != nil {
			return t.out.failure()
		}
	}
	r := t.ration
	if !r.AwaitEmpty() {
		return nil
	}
	r.messages = 0
	r.bytes = 0
	r.isSpent = false
	if !t.in.isDrained() {
		return nil
	}
	if prefetch := r.fittingPrefetch(t.pump.Prefetch); prefetch != r.prefetch {
		r.prefetch = prefetch
		if _, err := t.in.channel.Call(&amqp.BasicQos{PrefetchCount: uint16(prefetch)}); err != nil {
			return sourceClosed(err)
		}
	}
	r.largest -= r.largest / 8 // so that one large message does not slow the link for good
	t.in.setWanted(true)
	return nil
}
