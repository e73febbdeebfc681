package crashtest

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// These rows are the kinds of consumer, and clients that misbehave.

var workers = Row{
	Name:    "competing consumers that reject",
	queues:  []queue{{name: "work", death: "rejected"}},
	clients: []session{consume("work"), consume("work")},
}

var singleActive = Row{
	Name:    "a single active consumer",
	queues:  []queue{{name: "single", arguments: amqp.Table{"x-single-active-consumer": true}}},
	clients: []session{consume("single"), consume("single")},
}

var exclusiveConsumer = Row{
	Name:    "an exclusive consumer that recovers",
	queues:  []queue{{name: "sole"}},
	clients: []session{(*worker).consumeExclusively},
}

var timingOut = Row{
	Name: "a consumer that times out", timed: true,
	queues:  []queue{{name: "overdue", arguments: amqp.Table{"x-consumer-timeout": 200}}},
	clients: []session{(*worker).holdTooLong},
}

var stuckConsumer = Row{
	Name:    "a consumer that stops reading",
	queues:  []queue{{name: "unread"}},
	clients: []session{(*worker).stopReading},
}

var halfSent = Row{
	Name:    "a publish that breaks off",
	queues:  []queue{{name: "unfinished"}},
	clients: []session{(*worker).breakOff},
}

// consumeExclusively asks for all that it holds again, and acknowledges that at one stroke.
func (w *worker) consumeExclusively() error {
	const prefetch = 5
	q := w.queues["sole"]
	if err := w.ch.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := w.ch.Consume(q.name, "sole", false, true, false, false, nil)
	if err != nil {
		return err
	}
	if _, _, err := w.takeAll(q, deliveries); err != nil {
		return err
	}
	if err := w.ch.Recover(true); err != nil { //nolint:staticcheck // clients still send it
		return err
	}
	entries, last, err := w.takeAll(q, deliveries)
	// A slow node may have made so many deliveries before the recovery, which has voided their tags.
	if err != nil || last == nil || last.DeliveryTag <= prefetch {
		return err
	}
	err = w.note(func() {
		for _, e := range entries {
			e.mayBeGone = true
		}
	})
	if err != nil {
		return err
	}
	return last.Ack(true)
}

// takeAll receives until nothing comes for a while.
func (w *worker) takeAll(q *queue, deliveries <-chan amqp.Delivery) (entries []*entry, last *amqp.Delivery, err error) {
	for {
		d, err := w.next(deliveries)
		if d == nil {
			return entries, last, err
		}
		e, err := w.received(q, d, false)
		if err != nil {
			return nil, nil, err
		}
		entries = append(entries, e)
		last = d
	}
}

func (w *worker) holdTooLong() error {
	closed := w.ch.NotifyClose(make(chan *amqp.Error, 1))
	e, _, err := w.get(w.queues["overdue"], false)
	if e == nil || err != nil {
		return err
	}
	select {
	case reason := <-closed:
		if reason == nil || reason.Code != amqp.PreconditionFailed {
			return errors.Join(amqp.ErrClosed, reason)
		}
		return nil
	case <-time.After(Patience / 2):
		return errors.New("the consumer timeout does not come")
	}
}

// stopReading has no prefetch, so the broker sends until the socket is full.
func (w *worker) stopReading() error {
	deaf := w.pace/2 + 50*time.Millisecond
	w.sock.deafFor.Store(int64(deaf))
	if _, err := w.ch.Consume("unread", "deaf", false, false, false, true, nil); err != nil {
		return err
	}
	return errors.Join(w.sleep(deaf, nil), errHangUp)
}

// breakOff sends a part of a message, of which nothing may be kept.
func (w *worker) breakOff() error {
	r := direct("unfinished")
	r.size = oneOf(w.rand, 20<<10, 20<<10, 20<<10, 200<<10, blobSize)
	if err := w.pause(); err != nil {
		return err
	}
	w.sock.bytesLeft.Store(1 + w.rand.Int64N(int64(min(r.size, 300<<10))))
	_, _, _ = w.publish(r, absent) // it cannot succeed
	return errHangUp
}
