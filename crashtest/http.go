package crashtest

import (
	"encoding/base64"
	"errors"
	"fmt"
	"net/http"
	"strconv"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/message/verbatim"
)

// These rows carry messages over HTTP.

var httpMessages = Row{
	Name:    "publishing and getting over HTTP",
	queues:  []queue{{name: "posted"}},
	clients: []session{(*worker).publishOverHTTP, (*worker).peekOverHTTP},
}

var importing = Row{
	Name:    "importing messages",
	queues:  []queue{{name: "imported", keepsAll: true}},
	clients: []session{(*worker).importMessages},
}

func (w *worker) publishOverHTTP() error {
	m, entries, err := w.record(direct("posted"), unknown)
	if err != nil {
		return err
	}
	var answer struct{ Routed bool }
	_, err = w.Ask(http.MethodPost, "exchanges/%2F/amq.default/publish", object{
		"routing_key": "posted", "payload": base64.StdEncoding.EncodeToString(m.body()), "payload_encoding": "base64",
		"properties": object{"message_id": strconv.Itoa(m.id), "delivery_mode": m.deliveryMode(), "headers": object{"stream": m.stream}},
	}, &answer)
	if err != nil {
		return err
	}
	if !answer.Routed {
		return errors.New("a publish over HTTP was not routed")
	}
	return w.note(func() { w.promise(entries) })
}

// peekOverHTTP gets messages, and has them put back.
func (w *worker) peekOverHTTP() error {
	var answer []struct {
		Redelivered bool
		Payload     []byte
		Properties  struct {
			MessageID    string `json:"message_id"`
			DeliveryMode uint8  `json:"delivery_mode"`
			Headers      struct{ Stream int64 }
		}
	}
	_, err := w.Ask(http.MethodPost, "queues/%2F/posted/get", object{"ackmode": "ack_requeue_true", "count": 3, "encoding": "base64"}, &answer)
	for _, m := range answer {
		_, failure := w.received(w.queues["posted"], &amqp091.Delivery{
			Redelivered: m.Redelivered, Body: m.Payload, MessageId: m.Properties.MessageID, DeliveryMode: m.Properties.DeliveryMode,
			Headers: amqp091.Table{"stream": m.Properties.Headers.Stream},
		}, false)
		err = errors.Join(err, failure)
	}
	return err
}

func (w *worker) importMessages() error {
	var body []byte
	var sent []*entry
	for range 1 + w.rand.IntN(5) {
		m, entries, err := w.record(direct("imported"), unknown)
		if err != nil {
			return err
		}
		properties := amqp.Properties{
			Present:   amqp.HasMessageID | amqp.HasDeliveryMode | amqp.HasHeaders,
			MessageID: []byte(strconv.Itoa(m.id)), DeliveryMode: m.deliveryMode(), Headers: amqp.Table{{Name: "stream", Value: int64(m.stream)}}.Append(nil),
		}
		head := verbatim.Head{RoutingKey: []byte("imported"), Properties: properties.Append(nil), BodySize: uint64(m.size)}
		body = append(head.Append(body), m.body()...)
		sent = append(sent, entries...)
	}
	var answer struct{ Taken int }
	if _, err := w.Ask(http.MethodPost, "queues/%2F/imported/import", body, &answer); err != nil {
		return err
	}
	if answer.Taken != len(sent) {
		return fmt.Errorf("an import took %d of %d messages", answer.Taken, len(sent))
	}
	return w.note(func() { w.promise(sent) })
}
