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

// QueueTypes lists them all.
var QueueTypes = []QueueType{Classic, Quorum, Stream}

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

// Lifetime is what a declaration says about how long its queue lives.
type Lifetime struct{ Durable, Exclusive, AutoDelete, ServerNamed bool }

// CheckLifetime refuses one that a queue of the type cannot have. what names the queue.
func (t QueueType) CheckLifetime(what string, l Lifetime) error {
	var property string
	switch {
	case t != Stream:
		return nil
	case l.AutoDelete:
		property = "auto-delete"
	case l.Exclusive:
		property = "exclusive-owner"
	case !l.Durable:
		property = "non-durable"
	case l.ServerNamed:
		property = "server-named"
	default:
		return nil
	}
	return amqp.Errorf(amqp.PreconditionFailed, "invalid property '%s' for %s: a stream is durable, shared and named by its client", property, what)
}
