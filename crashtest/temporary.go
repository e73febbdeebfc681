package crashtest

import (
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// These rows have queues that do not last. Their messages are in no audit, so
// the client that sends one checks it as it comes back.

var subscribers = Row{
	Name:    "exclusive queues",
	clients: []session{(*worker).subscribe, (*worker).subscribe},
	prepare: func(a *audit) error { return a.awaitNoQueue("amq.gen-") },
}

var autoDelete = Row{Name: "auto-delete queues and exchanges", Delicate: true, clients: []session{(*worker).useAutoDelete}}

var transientQueues = Row{Name: "transient queues and exchanges", clients: []session{(*worker).useTransient}}

var expiringQueues = Row{
	Name: "queues that expire", timed: true,
	clients: []session{(*worker).useExpiring},
	prepare: func(a *audit) error { return a.awaitNoQueue("unused.") },
}

var directReplies = Row{Name: "direct replies", clients: []session{(*worker).callAndReply}}

func (w *worker) subscribe() error {
	q, err := w.ch.QueueDeclare("", w.oneIn(2), w.oneIn(2), true, false, nil)
	if err != nil {
		return err
	}
	if err := w.useBound(q.Name, "amq.topic"); err != nil {
		return err
	}
	if w.oneIn(2) {
		if err := w.Close(); err != nil {
			return err
		}
	}
	return errHangUp
}

func (w *worker) useAutoDelete() error {
	name := w.uniqueName("auto")
	durable := w.oneIn(2)
	if err := w.ch.ExchangeDeclare(name, "direct", durable, true, false, false, nil); err != nil {
		return err
	}
	if _, err := w.ch.QueueDeclare(name, durable, true, false, false, nil); err != nil {
		return err
	}
	if err := w.useBound(name, name); err != nil {
		return err
	}
	w.delicate()
	if err := w.ch.Cancel(name, false); err != nil {
		return err
	}
	return await("an auto-delete queue outlives its consumer", func() (bool, error) {
		exists, err := w.hasQueue(name)
		return !exists, err
	})
}

func (w *worker) useTransient() error {
	name := w.uniqueName("transient")
	if err := w.ch.ExchangeDeclare(name, "topic", false, false, false, false, nil); err != nil {
		return err
	}
	if _, err := w.ch.QueueDeclare(name, false, false, false, false, nil); err != nil {
		return err
	}
	if err := w.useBound(name, name); err != nil {
		return err
	}
	if _, err := w.ch.QueueDelete(name, false, false, false); err != nil {
		return err
	}
	return w.ch.ExchangeDelete(name, true, false)
}

// useExpiring leaves its queue to the broker.
func (w *worker) useExpiring() error {
	const life = 500 * time.Millisecond
	name := w.uniqueName("unused")
	began := time.Now()
	if _, err := w.ch.QueueDeclare(name, w.oneIn(2), false, false, false, amqp.Table{"x-expires": life.Milliseconds()}); err != nil {
		return err
	}
	err := w.useBound(name, "amq.direct")
	if isRefusal(err, amqp.NotFound) && time.Since(began) >= life { // on a real clock, the client may be too slow
		return errHangUp
	}
	return err
}

// useBound binds a queue and consumes from it, with its name as the key and the
// tag. It sends itself a few messages, and stays long enough for a fault to find it.
func (w *worker) useBound(name, exchange string) error {
	deliveries, err := w.ch.Consume(name, name, true, false, false, false, nil)
	if err != nil {
		return err
	}
	if err := w.bind(name, exchange, name, nil); err != nil {
		return err
	}
	err = w.repeat(3, func() error {
		m, _, err := w.record(route{}, unknown)
		if err != nil {
			return err
		}
		if err := w.ch.Publish(exchange, name, false, false, m.publishing()); err != nil {
			return err
		}
		_, err = w.awaitEcho(deliveries, m)
		return err
	})
	return errors.Join(err, w.pause())
}

// awaitEcho wants the next delivery to be a message that this client has sent.
func (w *worker) awaitEcho(deliveries <-chan amqp.Delivery, m *message) (*amqp.Delivery, error) {
	select {
	case d, open := <-deliveries:
		if !open {
			return nil, amqp.ErrClosed
		}
		return &d, w.note(func() {
			if !m.isIn(&d) {
				w.fault("%v came back as message %q of %d bytes", m, d.MessageId, len(d.Body))
			}
		})
	case <-time.After(Patience / 6):
		return nil, fmt.Errorf("%v does not come back", m)
	}
}

// callAndReply asks on one connection and answers on another, which may be to another node.
func (w *worker) callAndReply() error {
	const replyTo = "amq.rabbitmq.reply-to"
	server, err := dial(w.ctx, w.site, w.rand)
	if err != nil {
		return err
	}
	defer server.drop()
	q, err := server.ch.QueueDeclare("", false, false, true, false, nil)
	if err != nil {
		return err
	}
	requests, err := server.ch.Consume(q.Name, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	replies, err := w.ch.Consume(replyTo, "", true, false, false, false, nil)
	if err != nil {
		return err
	}
	m, _, err := w.record(route{size: 100}, unknown)
	if err != nil {
		return err
	}
	request := m.publishing()
	request.ReplyTo = replyTo
	if err := w.ch.Publish("", q.Name, false, false, request); err != nil {
		return err
	}
	d, err := w.awaitEcho(requests, m)
	if err != nil {
		return err
	}
	if err := server.ch.Publish("", d.ReplyTo, false, false, m.publishing()); err != nil {
		return err
	}
	_, err = w.awaitEcho(replies, m)
	return err
}

// awaitNoQueue waits until no queue's name starts with a prefix.
func (a *audit) awaitNoQueue(prefix string) error {
	type listed struct{ Name string }
	var queues []listed
	gone, err := Await(func() (bool, error) {
		_, err := a.Ask(http.MethodGet, "queues?columns=name", nil, &queues)
		queues = slices.DeleteFunc(queues, func(q listed) bool { return !strings.HasPrefix(q.Name, prefix) })
		return len(queues) == 0, err
	})
	if !gone && err == nil {
		return fmt.Errorf("these queues outlive their use: %v", queues)
	}
	return err
}
