package amqp091

import (
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
)

// MaxFrameMax is the largest Limits.FrameMax or InitialFrameMax.
const MaxFrameMax = 1 << 20

// Limits is the most that clients may ask of the node.
type Limits struct {
	FrameMax            uint32
	InitialFrameMax     int // before tuning: all that a stranger can make the broker hold
	ChannelMax          uint16
	Connections         int
	ConsumersPerChannel int
	MessageSize         uint64
	TransactionBytes    int
	Nesting             amqp.Nesting
	Heartbeat           uint16 // the seconds that are proposed
	HandshakeTimeout    time.Duration
	ConsumerTimeout     int64 // milliseconds, or queue.Unlimited
	// Unacked is the deliveries that consumers with no prefetch, and basic.get, may hold: each of them, and all together.
	Unacked int
	// BufferMemory is what connections share for input, again for output, and
	// again for open transactions. Past it they work in smaller pieces, or spill.
	BufferMemory int64
}

// allowance is memory that is taken only while there is some.
type allowance struct{ left atomic.Int64 }

func (a *allowance) take(bytes int) bool {
	if a.left.Add(-int64(bytes)) >= 0 {
		return true
	}
	a.give(bytes)
	return false
}

func (a *allowance) give(bytes int) { a.left.Add(int64(bytes)) }
