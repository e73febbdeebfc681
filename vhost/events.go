package vhost

import (
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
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
	out.store(exchangeKind+d.Name, d.fields().Encode())
	return v.addExchange(d, out)
}

// Announce publishes an event on the vhost's EventExchange. No lock may be held.
func (v *VHost) Announce(e Event, at time.Time) {
	v.emit(record.Content{Exchange: []byte(EventExchange), RoutingKey: []byte(e.Key)}, amqp.Properties{
		Present: amqp.HasHeaders | amqp.HasDeliveryMode | amqp.HasTimestamp, DeliveryMode: message.PersistentMode, Timestamp: uint64(at.Unix()),
		Headers: encodeOwnHeaders(e.Headers.With("timestamp_in_ms", at.UnixMilli())),
	}, queue.DiskFull)
}

// encodeOwnHeaders encodes headers that may quote a client's tables, and leaves
// out any that was nested to the limit already.
func encodeOwnHeaders(headers amqp.Table) (encoded []byte) {
	for _, field := range headers {
		at := len(encoded)
		encoded = amqp.AppendField(encoded, field.Name, field.Value)
		if _, err := amqp.ParseTable(encoded[at:]); err != nil {
			encoded = encoded[:at]
		}
	}
	return encoded
}

// emit publishes a message of the broker's own, at most once. It cannot wait
// for the disk, as what it tells of may be what frees that. So while the disk's
// state is dropFrom or worse, it is dropped if a queue that it would reach has a backlog.
func (v *VHost) emit(c record.Content, p amqp.Properties, dropFrom queue.Disk) (congested []<-chan struct{}) {
	c.Properties = p.Append(nil)
	if err := message.Make(&c, message.Published(&p, c.BodySize())); err != nil {
		v.env.Log.Warn().Err(err).Str("vhost", v.name).Bytes("exchange", c.Exchange).Msg("a trace or an event cannot be published")
		return nil
	}
	var b Batch
	if _, err := b.Add(v, nil, []Publish{{Content: c}}); err != nil {
		return nil // the exchange has gone with its vhost
	}
	if disk, _ := v.Budget().Disk(); disk >= dropFrom && slices.ContainsFunc(b.queues.members, (*Queue).hasBacklog) {
		b.Abandon()
		return nil
	}
	return b.Deliver(nil).Congested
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
