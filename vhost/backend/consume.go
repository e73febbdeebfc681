package backend

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost/setting"
)

// Consume is what a consumer asks for. It crosses between nodes, by the names of its fields.
type Consume struct {
	Tag       string // empty if the broker chose it
	NoAck     bool
	Exclusive bool
	// Its own prefetch count and its channel's shared one, or 0.
	Prefetch       int
	SharedPrefetch int
	// ByGrants is queue.Credit.ByGrants. It starts with nothing granted.
	ByGrants  bool `cbor:",omitempty"`
	Arguments amqp.Table
	// Resume is stream.Options.Resume.
	Resume record.Seq
}

// Timeout returns the consumer's own in milliseconds, which is negative if it has none.
func (c Consume) Timeout() int64 {
	value, _ := c.Arguments.Get(setting.Argument(setting.ConsumerTimeout))
	if millis, ok := amqp.Integer(value); ok {
		return millis
	}
	return -1
}

// check judges the arguments that a consumer of any type of queue may have. what names the queue.
func (c Consume) check(what string) (priority int64, err error) {
	value, err := setting.IsInteger.Take(what, c.Arguments, "x-priority")
	if err != nil {
		return 0, err
	}
	priority, _ = amqp.Integer(value)
	_, err = setting.IsMillis.Take(what, c.Arguments, setting.Argument(setting.ConsumerTimeout))
	return priority, err
}
