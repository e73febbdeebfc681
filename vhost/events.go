package vhost

import (
	"github.com/leveret/leveret/amqp"
)

// EventExchange tells of what happens on the node. Only the default vhost has it.
const EventExchange = "amq.rabbitmq.event"

// Event is something that happened, under RabbitMQ's routing key and headers for it.
type Event struct {
	Key     string
	Headers amqp.Table
}

// NewEvent takes names and values in turn.
func NewEvent(key string, headers ...any) Event {
	e := Event{Key: key}
	for i := 0; i < len(headers); i += 2 {
		e.Headers = append(e.Headers, amqp.Field{Name: headers[i].(string), Value: headers[i+1]})
	}
	return e
}

// EventsWanted reports whether anything is bound to an EventExchange.
func (e *Env) EventsWanted() bool { return e.eventBindings.Load() > 0 }

// AddEventExchange gives a vhost the EventExchange, unless it has it.
type AddEventExchange struct{}

func (AddEventExchange) apply(v *VHost, out *Result) error {
	if v.exchanges[EventExchange] != nil {
		return nil
	}
	d := DeclareExchange{Name: EventExchange, Type: "topic", Durable: true, Internal: true}
	v.saveExchange(&d, out)
	return v.addExchange(d, out)
}

// note records an event about something in v, if events are wanted.
func (r *Result) note(v *VHost, key string, headers ...any) {
	if v.env.EventsWanted() {
		r.Events = append(r.Events, NewEvent(key, append(headers, "vhost", v.name)...))
	}
}

func (r *Result) noteBinding(v *VHost, key string, b *binding) {
	if v.env.EventsWanted() {
		d := b.describe()
		r.note(v, key, "source_name", d.Source, "source_kind", "exchange", "destination_name", d.Destination,
			"destination_kind", d.destinationKind(), "routing_key", d.Key, "arguments", d.Arguments)
	}
}
