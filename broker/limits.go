package broker

import (
	"math"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
)

// spareMemory is the budget without the store's part.
func (c *Config) spareMemory() int64 {
	spare := c.MemoryBudget - storeMemory
	if c.hasWideStore() {
		spare -= persist.WideMemory
	}
	return max(spare, leastMemoryBudget/4)
}

// hasWideStore is true of a cluster's member whose budget can spare the memory.
func (c *Config) hasWideStore() bool {
	return c.ClusterListen != "" && c.MemoryBudget >= usualMemoryBudget
}

// limits stops AMQP connections a little short of the sockets, so that the
// first to be refused are told why, and health checks still get through.
func (c *Config) limits(sockets int64) session.Limits {
	timeout := c.ConsumerTimeout.Milliseconds()
	if c.ConsumerTimeout < 0 {
		timeout = queue.Unlimited
	}
	return session.Limits{
		FrameMax: uint32(c.FrameMax), Nesting: amqp.Nesting(c.MaxTableDepth), ConsumerTimeout: timeout,
		Connections: int(min(c.MaxConnections, sockets-min(sockets/4, 32))), ConsumersPerChannel: int(c.MaxConsumersPerChannel),
		MessageSize: uint64(c.MaxMessageSize), TransactionBytes: int(c.MaxTransactionBytes),
		Unacked: int(min(c.MemoryBudget/unackedShare, math.MaxInt32)), BufferMemory: c.spareMemory() / 10,
	}
}

func (c *Config) amqpOptions() amqp091.Options {
	return amqp091.Options{
		InitialFrameMax: int(c.InitialFrameMax), ChannelMax: uint16(c.ChannelMax),
		HandshakeTimeout: c.HandshakeTimeout, Heartbeat: uint16(max(c.Heartbeat, 0) / time.Second),
	}
}
