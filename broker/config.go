package broker

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/server"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Config describes a node. A zero field stands for its value in DefaultConfig.
type Config struct {
	DataDir string
	// The addresses to listen on, as HOST:PORT. Port 0 picks a free one.
	AMQPListen, HTTPListen string
	// DefaultQueueType is "classic" or "quorum".
	DefaultQueueType string
	// ConsumerTimeout is how long a delivery may stay unacknowledged, unless
	// its queue or consumer says otherwise. Negative is for ever.
	ConsumerTimeout time.Duration

	// MemoryBudget is the bytes of memory that the node sizes its buffers for.
	MemoryBudget int64
	// QueueMemory is the part of it that holds queued messages.
	QueueMemory int64
	// Publishers are blocked while the process holds more than
	// MemoryHighWatermark bytes, or the disk has less than DiskFreeLimit free.
	MemoryHighWatermark, DiskFreeLimit int64

	// What a client may ask for. Sizes are in bytes.
	FrameMax, ChannelMax                int64
	MaxConnections                      int64
	MaxConsumersPerChannel              int64
	MaxMessageSize, MaxTransactionBytes int64
	MaxTableDepth                       int64
	HandshakeTimeout                    time.Duration

	Log zerolog.Logger
	// OnFailure is told when the disk fails, and should end the process. The
	// node confirms nothing more either way. Nil panics.
	OnFailure func(error)
}

const (
	usualMemoryBudget = 512 << 20
	leastMemoryBudget = 32 << 20
	// storeMemory is what Pebble and the runtime take of any budget.
	storeMemory = 40 << 20
	// unackedShare is the budget for each delivery that a consumer without a
	// prefetch may hold. Remembering one takes about a sixth of that.
	unackedShare = 512
)

// DefaultConfig returns the defaults, some of which follow the memory of the
// machine or its container.
func DefaultConfig() Config {
	available := resource.AvailableMemory()
	return Config{
		DataDir: "./leveret-data", AMQPListen: "127.0.0.1:5672", HTTPListen: "127.0.0.1:15672",
		DefaultQueueType: string(vhost.Classic), ConsumerTimeout: 30 * time.Minute,
		MemoryBudget: max(min(usualMemoryBudget, available/2), leastMemoryBudget), MemoryHighWatermark: available / 10 * 6,
		DiskFreeLimit: 100 << 20,
		FrameMax:      128 << 10, ChannelMax: 2047, MaxConnections: 1_000_000, MaxConsumersPerChannel: 65535,
		MaxMessageSize: 128 << 20, MaxTransactionBytes: 256 << 20, MaxTableDepth: 64, HandshakeTimeout: 10 * time.Second,
	}
}

// complete returns c with its defaults filled in.
func (c Config) complete() (Config, error) {
	d := DefaultConfig()
	c.DataDir = cmp.Or(c.DataDir, d.DataDir)
	c.AMQPListen = cmp.Or(c.AMQPListen, d.AMQPListen)
	c.HTTPListen = cmp.Or(c.HTTPListen, d.HTTPListen)
	c.DefaultQueueType = cmp.Or(c.DefaultQueueType, d.DefaultQueueType)
	c.ConsumerTimeout = cmp.Or(c.ConsumerTimeout, d.ConsumerTimeout)
	c.HandshakeTimeout = cmp.Or(c.HandshakeTimeout, d.HandshakeTimeout)

	var err error
	if kind := vhost.QueueType(c.DefaultQueueType); kind != vhost.Classic && kind != vhost.Quorum {
		err = fmt.Errorf("the default queue type must be classic or quorum, not %q", kind)
	}
	if c.HandshakeTimeout < 0 {
		err = errors.New("the handshake timeout cannot be negative")
	}
	number := func(name string, value *int64, standard, lowest, highest int64) {
		if *value = cmp.Or(*value, standard); *value < lowest {
			err = cmp.Or(err, fmt.Errorf("%s must be at least %d, not %d", name, lowest, *value))
		} else if *value > highest {
			err = cmp.Or(err, fmt.Errorf("%s must be at most %d, not %d", name, highest, *value))
		}
	}
	number("the memory budget", &c.MemoryBudget, d.MemoryBudget, leastMemoryBudget, math.MaxInt64)
	number("the queue memory", &c.QueueMemory, c.spareMemory()/3, 1, math.MaxInt64)
	number("the memory high watermark", &c.MemoryHighWatermark, d.MemoryHighWatermark, 1, math.MaxInt64)
	number("the disk free limit", &c.DiskFreeLimit, d.DiskFreeLimit, 1, math.MaxInt64)
	number("frame max", &c.FrameMax, d.FrameMax, amqp.FrameMinSize, server.MaxFrameMax)
	number("channel max", &c.ChannelMax, d.ChannelMax, 1, math.MaxUint16)
	number("max connections", &c.MaxConnections, d.MaxConnections, 1, math.MaxInt32)
	number("max consumers per channel", &c.MaxConsumersPerChannel, d.MaxConsumersPerChannel, 1, math.MaxInt32)
	number("the max message size", &c.MaxMessageSize, d.MaxMessageSize, 1, math.MaxInt32)
	number("the max transaction size", &c.MaxTransactionBytes, d.MaxTransactionBytes, 1, 1<<30)
	// The broker's own x-death is four deep.
	number("the max table depth", &c.MaxTableDepth, d.MaxTableDepth, 4, int64(amqp.MaxNesting))
	return c, err
}

func (c *Config) spareMemory() int64 { return max(c.MemoryBudget-storeMemory, leastMemoryBudget/4) }

// limits stops AMQP connections a little short of the sockets, so that the
// first to be refused are told why, and health checks still get through.
func (c *Config) limits(sockets int64) server.Limits {
	timeout := c.ConsumerTimeout.Milliseconds()
	if c.ConsumerTimeout < 0 {
		timeout = queue.Unlimited
	}
	return server.Limits{
		FrameMax: uint32(c.FrameMax), ChannelMax: uint16(c.ChannelMax), Nesting: amqp.Nesting(c.MaxTableDepth),
		Connections: int(min(c.MaxConnections, sockets-min(sockets/4, 32))), ConsumersPerChannel: int(c.MaxConsumersPerChannel),
		MessageSize: uint64(c.MaxMessageSize), TransactionBytes: int(c.MaxTransactionBytes),
		HandshakeTimeout: c.HandshakeTimeout, ConsumerTimeout: timeout,
		Unacked: int(min(c.MemoryBudget/unackedShare, math.MaxInt32)), BufferMemory: c.spareMemory() / 10,
	}
}
