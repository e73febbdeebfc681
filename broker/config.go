package broker

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/vhost"
)

// The values that a Config's zero fields stand for.
const (
	DefaultDataDir             = "./leveret-data"
	DefaultAMQPListen          = "127.0.0.1:5672"
	DefaultHTTPListen          = "127.0.0.1:15672"
	DefaultConsumerTimeout     = 30 * time.Minute
	DefaultMaxMessageSize      = 128 << 20
	DefaultMaxTransactionBytes = 256 << 20
	DefaultQueueMemory         = 96 << 20
)

// Config describes a node. The zero Config is a quiet node with the defaults.
type Config struct {
	DataDir string
	// The addresses to listen on, as HOST:PORT. Port 0 picks a free one.
	AMQPListen, HTTPListen string
	// DefaultQueueType is "classic", the default, or "quorum".
	DefaultQueueType string
	// ConsumerTimeout is how long a delivery may stay unacknowledged, unless
	// its queue or consumer says otherwise. Negative is for ever.
	ConsumerTimeout time.Duration
	// MaxMessageSize is the largest body, in bytes.
	MaxMessageSize int64
	// MaxTransactionBytes is the most that an open transaction holds in memory.
	MaxTransactionBytes int64
	// QueueMemory is the most that all queues together keep of their messages
	// in memory, in bytes.
	QueueMemory int64

	Log zerolog.Logger
	// OnFailure is told when the disk fails, and should end the process. The
	// node confirms nothing more either way. Nil panics.
	OnFailure func(error)
}

// complete returns c with its defaults filled in.
func (c Config) complete() (Config, error) {
	c.DataDir = cmp.Or(c.DataDir, DefaultDataDir)
	c.AMQPListen = cmp.Or(c.AMQPListen, DefaultAMQPListen)
	c.HTTPListen = cmp.Or(c.HTTPListen, DefaultHTTPListen)
	c.DefaultQueueType = cmp.Or(c.DefaultQueueType, string(vhost.Classic))
	c.ConsumerTimeout = cmp.Or(c.ConsumerTimeout, DefaultConsumerTimeout)
	c.MaxMessageSize = cmp.Or(c.MaxMessageSize, DefaultMaxMessageSize)
	c.MaxTransactionBytes = cmp.Or(c.MaxTransactionBytes, DefaultMaxTransactionBytes)
	c.QueueMemory = cmp.Or(c.QueueMemory, DefaultQueueMemory)
	switch kind := vhost.QueueType(c.DefaultQueueType); {
	case kind != vhost.Classic && kind != vhost.Quorum:
		return c, fmt.Errorf("the default queue type must be classic or quorum, not %q", kind)
	case c.MaxMessageSize < 0 || c.MaxMessageSize > math.MaxInt32:
		return c, fmt.Errorf("the max message size must be from 1 to %d bytes, not %d", math.MaxInt32, c.MaxMessageSize)
	case c.MaxTransactionBytes < 0 || c.MaxTransactionBytes > 1<<30:
		return c, fmt.Errorf("the max transaction size must be from 1 to %d bytes, not %d", 1<<30, c.MaxTransactionBytes)
	case c.QueueMemory < 0:
		return c, fmt.Errorf("the queue memory must be 1 byte or more, not %d", c.QueueMemory)
	}
	return c, nil
}
