package setting

import (
	"fmt"

	"github.com/leveret/leveret/amqp"
)

// QueueType chooses a queue's defaults, or makes it a stream.
type QueueType string

// The values of x-queue-type.
const (
	Classic QueueType = "classic"
	Quorum  QueueType = "quorum"
	// Stream keeps its messages, within a retention, for readers to go through.
	Stream QueueType = "stream"
)

// Module returns the name by which RabbitMQ's events and metrics know the type.
func (t QueueType) Module() string { return "rabbit_" + string(t) + "_queue" }

// ApplyTo returns the narrowest apply-to of a policy that covers the type.
func (t QueueType) ApplyTo() string {
	if t == Stream {
		return "streams"
	}
	return string(t) + "_queues"
}

// TypeOf returns the type that the arguments name.
func TypeOf(arguments amqp.Table) QueueType {
	value, _ := arguments.Get(QueueTypeArgument)
	return QueueType(fmt.Sprint(value))
}
