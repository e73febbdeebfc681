package publish

import (
	"slices"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Announce publishes an event on the vhost's EventExchange. No lock may be held.
func Announce(v *vhost.VHost, e vhost.Event, at time.Time) {
	c := record.Content{Exchange: []byte(vhost.EventExchange), RoutingKey: []byte(e.Key), Persistent: true}
	properties := amqp.Properties{
		Present:      amqp.HasHeaders | amqp.HasDeliveryMode | amqp.HasTimestamp,
		Headers:      encodeOwnHeaders(e.Headers.With("timestamp_in_ms", at.UnixMilli())),
		DeliveryMode: message.PersistentMode,
		Timestamp:    uint64(at.Unix()),
	}
	emit(v, c, properties, queue.DiskFull)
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
func emit(v *vhost.VHost, c record.Content, p amqp.Properties, dropFrom queue.Disk) (congested []<-chan struct{}) {
	c.Properties = p.Append(nil)
	if err := message.Make(&c, message.Published(&p, c.BodySize())); err != nil {
		v.Env().Log.Warn().Err(err).Str("vhost", v.Name()).Bytes("exchange", c.Exchange).Msg("a trace or an event cannot be published")
		return nil
	}
	var b Batch
	if _, err := b.Add(v, nil, []Message{{Content: c}}); err != nil {
		return nil // the exchange has gone with its vhost
	}
	disk, _ := v.Budget().Disk()
	if disk >= dropFrom && slices.ContainsFunc(b.queues.Members(), hasBacklog) {
		b.Abandon()
		return nil
	}
	return b.Deliver(nil).Congested
}
