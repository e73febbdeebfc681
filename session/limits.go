package session

import (
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
)

// Limits is the most that clients may ask of the node, by any protocol.
type Limits struct {
	Connections         int
	ConsumersPerChannel int
	MessageSize         uint64
	TransactionBytes    int
	Nesting             amqp.Nesting
	// FrameMax is the largest frame that a consumer is offered, and so bounds a message's properties.
	FrameMax        uint32
	ConsumerTimeout int64 // milliseconds, or queue.Unlimited
	// Unacked is the deliveries that consumers with no prefetch, and gets, may hold: each of them, and all together.
	Unacked int
	// BufferMemory is what sessions share for input, again for output, and
	// again for open transactions. Past it they work in smaller pieces, or spill.
	BufferMemory int64
}

// checkPropertiesSize is for properties that did not come in a frame. A consumer
// must be able to receive them, and they cannot span frames.
func (l *Limits) checkPropertiesSize(raw []byte) error {
	if len(raw)+message.HeaderFrameOverhead > int(l.FrameMax) {
		return amqp.Errorf(amqp.PreconditionFailed, "the properties take %d bytes, which a frame of %d cannot hold", len(raw), l.FrameMax)
	}
	return nil
}

func (l *Limits) checkBodySize(size uint64) error {
	if size > l.MessageSize {
		return amqp.Errorf(amqp.PreconditionFailed, "message size %d is larger than configured max size %d", size, l.MessageSize)
	}
	return nil
}

// Allowance is bytes of memory that many sessions share.
type Allowance struct{ left atomic.Int64 }

// take reports whether the bytes were there.
func (a *Allowance) take(bytes int) bool {
	if a.left.Add(-int64(bytes)) >= 0 {
		return true
	}
	a.Give(bytes)
	return false
}

// Overdraw takes bytes even if they are not there.
func (a *Allowance) Overdraw(bytes int) { a.left.Add(-int64(bytes)) }

// Give gives bytes back.
func (a *Allowance) Give(bytes int) { a.left.Add(int64(bytes)) }

// IsSpent reports whether none is left.
func (a *Allowance) IsSpent() bool { return a.left.Load() <= 0 }
