package crashtest

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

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

// source returns the session's next message: it subscribes, or else it gets.
func (w *worker) source(q *queue) (next func() (*entry, *amqp.Delivery, error), err error) {
	if w.oneIn(4) {
		return func() (*entry, *amqp.Delivery, error) { return w.get(q, false) }, nil
	}
	if err := w.ch.Qos(4+w.rand.IntN(8), 0, false); err != nil {
		return nil, err
	}
	deliveries, err := w.ch.Consume(q.name, "", false, false, false, false, nil)
	return func() (*entry, *amqp.Delivery, error) {
		d, ok := <-deliveries
		if !ok {
			return nil, nil, amqp.ErrClosed
		}
		e, err := w.received(q, &d, false)
		return e, &d, err
	}, err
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
		case verdict < 3 || verdict < 8 && q.death == "delivery_limit" || verdict < 5 && q.name == "retried":
			err = d.Nack(false, true)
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
		return errHangUp
	}
	return w.request(func() {}, w.close, func() {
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
	err := w.request(func() { q.leaking = true }, func() error {
		if w.oneIn(3) {
			return w.subscribeBriefly(q)
		}
		_, _, err := w.get(q, true)
		return err
	}, func() { q.leaking = false })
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
	cancelled := false
	for err == nil {
		d, ok := <-deliveries
		if !ok && cancelled {
			return nil
		} else if !ok {
			return amqp.ErrClosed
		}
		if _, err = w.received(q, &d, true); err == nil && !cancelled {
			cancelled, err = true, w.ch.Cancel("brief", false)
		}
	}
	return err
}

// purge fills a queue and purges it while holding a few messages, which must stay.
func (w *worker) purge() error {
	q := w.queues["purged"]
	err := w.ch.Confirm(false)
	for filling := true; filling && err == nil; {
		if err = w.burst(10, func() route { return direct(q.name) }); err == nil {
			err = w.note(func() { filling = w.mix.Bulk > 0 || w.oneIn(2) })
		}
	}
	held := map[*entry]bool{}
	for n := w.rand.IntN(3); n > 0 && err == nil; n-- {
		var e *entry
		e, _, err = w.get(q, false)
		held[e] = true
	}
	if err != nil {
		return err
	}
	var doomed []*entry
	err = w.request(func() {
		q.purging = true
		for _, e := range q.entries {
			if !held[e] {
				if e.mayBeGone = true; e.stored == present {
					doomed = append(doomed, e)
				}
			}
		}
	}, func() error {
		_, err := w.ch.QueuePurge(q.name, false)
		return err
	}, func() {
		q.purging = false
		forget(doomed)
	})
	return errors.Join(err, w.close())
}
