package crashtest

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var noAck = Row{Name: "no-ack consumers", queues: []queue{{name: "no-ack"}}, clients: []session{(*worker).consumeNoAck}}

func (w *worker) received(q *queue, d *amqp.Delivery, noAck bool) (e *entry, err error) {
	err = w.note(func() {
		if e = w.delivered(q, d, w.life); e == nil {
			return
		}
		if e.deliveredIn == 0 {
			e.deliveredIn = w.life
		}
		e.firstTime, e.mayBeGone = e.firstTime || !d.Redelivered, e.mayBeGone || noAck
	})
	if err == nil && e == nil {
		err = errors.New("an unknown message came")
	}
	return e, err
}

// get returns no entry if the queue is empty.
func (w *worker) get(q *queue, noAck bool) (*entry, *amqp.Delivery, error) {
	d, ok, err := w.ch.Get(q.name, noAck)
	if !ok {
		return nil, nil, err
	}
	e, err := w.received(q, &d, noAck)
	return e, &d, err
}

// next returns nil if nothing comes for a while.
func (w *worker) next(deliveries <-chan amqp.Delivery) (*amqp.Delivery, error) {
	patience := 20 * time.Millisecond
	if !w.finishing.Load() {
		patience += w.pace
	}
	select {
	case d, open := <-deliveries:
		if !open {
			return nil, amqp.ErrClosed
		}
		return &d, nil
	case <-time.After(patience):
		return nil, nil
	}
}

// source returns the session's next message: it subscribes, or else it gets.
func (w *worker) source(q *queue) (next func() (*entry, *amqp.Delivery, error), err error) {
	if w.oneIn(4) && q.arguments["x-single-active-consumer"] == nil {
		return func() (*entry, *amqp.Delivery, error) { return w.get(q, false) }, nil
	}
	if err := w.ch.Qos(4+w.rand.IntN(8), 0, w.oneIn(5)); err != nil {
		return nil, err
	}
	deliveries, err := w.ch.Consume(q.name, "", false, false, false, false, amqp.Table{"x-priority": w.rand.IntN(2)})
	return func() (*entry, *amqp.Delivery, error) {
		d, err := w.next(deliveries)
		if d == nil {
			return nil, nil, err
		}
		e, err := w.received(q, d, false)
		return e, d, err
	}, err
}

func consume(name string) session {
	return func(w *worker) error { return w.consume(w.queues[name]) }
}

// consume acknowledges, requeues, rejects and holds messages, and then hangs
// up or closes. A close-ok vouches for the verdicts before it.
func (w *worker) consume(q *queue) error {
	next, err := w.source(q)
	if err != nil {
		return err
	}
	var acked, rejected []*entry
	for n, held := 1+w.rand.IntN(20), 0; n > 0; n-- {
		e, d, err := next()
		if err != nil {
			return err
		} else if e == nil {
			break
		}
		switch verdict := w.rand.IntN(10); {
		case verdict == 0 && held < 3: // fewer than any prefetch
			held++
		case verdict < max(q.requeues, 3):
			err = d.Nack(false, true)
		case verdict < 8 && q.replayed:
			err = d.Reject(false)
		case verdict < 6 && q.death == "rejected":
			if err = w.note(func() { e.mayBeDead = true }); err == nil {
				rejected, err = append(rejected, e), d.Reject(false)
			}
		default:
			if err = w.note(func() { e.mayBeGone = true }); err == nil {
				acked, err = append(acked, e), d.Ack(false)
			}
		}
		if err != nil {
			return err
		}
	}
	if w.oneIn(3) {
		return errors.Join(w.pause(), errHangUp)
	}
	return w.request(func() {}, w.close, func() {
		if !w.vouches() {
			return
		}
		forget(acked)
		for _, e := range rejected {
			e.mustBeDead = true
		}
	})
}

// consumeNoAck takes a message with no-ack, by a get or a subscription, and then
// leaves the queue alone for a commit, so that not every cut finds it leaking.
func (w *worker) consumeNoAck() error {
	q := w.queues["no-ack"]
	err := w.request(func() { q.leaks++ }, func() error {
		if w.oneIn(3) {
			return w.subscribeBriefly(q)
		}
		_, _, err := w.get(q, true)
		return err
	}, func() {
		if w.vouches() {
			q.leaks--
		}
	})
	if err != nil {
		return err
	}
	if err := w.ch.Confirm(false); err != nil {
		return err
	}
	return errors.Join(w.burst(6, func() route { return direct(q.name) }), w.close())
}

func (w *worker) subscribeBriefly(q *queue) error {
	deliveries, err := w.ch.Consume(q.name, "brief", true, false, false, false, nil)
	if err != nil {
		return err
	}
	first, err := w.next(deliveries)
	if first != nil {
		_, err = w.received(q, first, true)
	}
	if err := errors.Join(err, w.ch.Cancel("brief", false)); err != nil {
		return err
	}
	for d := range deliveries {
		if _, err := w.received(q, &d, true); err != nil {
			return err
		}
	}
	// The deliveries end early if the connection does.
	_, err = w.count(q.name)
	return err
}
