package crashtest

import (
	"errors"

	amqp "github.com/rabbitmq/amqp091-go"
)

// part is a queue, a fanout exchange, or with both names the binding between them.
type part struct{ exchange, queue string }

// churn makes and removes parts under a few names, and publishes through them.
// No other client touches them, so it knows where each message goes.
func (w *worker) churn() error {
	err := w.ch.Confirm(false)
	for err == nil {
		x, q := churnedExchange(w.rand.IntN(churned)), churnedQueue(w.rand.IntN(churned))
		exchange, queue, binding := part{exchange: x}, part{queue: q}, part{x, q}
		switch choice := w.rand.IntN(10); {
		case w.topology[queue] == absent:
			err = w.add(queue, func() error {
				_, err := w.ch.QueueDeclare(q, true, false, false, false, nil)
				return err
			})
		case w.topology[exchange] == absent:
			err = w.add(exchange, func() error { return w.ch.ExchangeDeclare(x, "fanout", true, false, false, false, nil) })
		case w.topology[binding] == absent:
			err = w.add(binding, func() error { return w.ch.QueueBind(q, "", x, false, nil) })
		case choice < 2:
			err = w.remove(queue, func() error {
				_, err := w.ch.QueueDelete(q, false, false, false)
				return err
			})
		case choice == 2:
			err = w.remove(exchange, func() error { return w.ch.ExchangeDelete(x, false, false) })
		case choice == 3:
			err = w.remove(binding, func() error { return w.ch.QueueUnbind(q, "", x, nil) })
		default:
			err = w.burst(6, func() route { return w.through(x) })
		}
	}
	return err
}

func (l *Ledger) through(exchange string) route {
	r := route{exchange: exchange}
	for i := range churned {
		if l.topology[part{exchange, churnedQueue(i)}] == present {
			r.queues = append(r.queues, churnedQueue(i))
		}
	}
	return r
}

func (w *worker) add(p part, call func() error) error {
	return w.request(func() { w.topology[p] = unknown }, call, func() { w.topology[p] = present })
}

// remove excuses neither messages nor bindings: if the part is still there
// after a crash, so must they be.
func (w *worker) remove(p part, call func() error) error {
	return w.request(func() { w.topology[p] = unknown }, call, func() { w.removed(p) })
}

func (l *Ledger) removed(p part) {
	for other := range l.topology {
		if other == p || p == (part{exchange: other.exchange}) || p == (part{queue: other.queue}) {
			l.topology[other] = absent
		}
	}
	if p.exchange == "" {
		for _, e := range l.queues[p.queue].entries {
			e.stored = absent
		}
	}
}

func (a *audit) judge(p part, found bool) {
	if want := a.topology[p]; want != unknown && want != presenceOf(found) {
		a.fault("the presence of %+v is %t, against the broker's last reply", p, found)
	}
	if a.topology[p] = presenceOf(found); !found {
		a.removed(p)
	}
}

// checkDeclarations looks for the queues and exchanges that come and go.
func (a *audit) checkDeclarations() error {
	for i := range 2 * churned {
		var p part
		var err error
		if i < churned {
			p.queue = churnedQueue(i)
			_, err = a.count(p.queue)
		} else {
			p.exchange = churnedExchange(i - churned)
			err = a.ch.ExchangeDeclarePassive(p.exchange, "fanout", true, false, false, false, nil)
		}
		a.judge(p, err == nil)
		if refusal := (*amqp.Error)(nil); errors.As(err, &refusal) && refusal.Code == amqp.NotFound {
			a.ch, err = a.client.Channel()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// checkBindings sends a probe through each exchange, once the queues are empty.
func (a *audit) checkBindings() error {
	for i := range churned {
		x := churnedExchange(i)
		if a.topology[part{exchange: x}] == absent {
			continue
		}
		if err := a.ch.Publish(x, "", false, false, amqp.Publishing{}); err != nil {
			return err
		}
		for j := range churned {
			if q := churnedQueue(j); a.topology[part{queue: q}] == present {
				_, found, err := a.ch.Get(q, true)
				if err != nil {
					return err
				}
				a.judge(part{x, q}, found)
			}
		}
	}
	return nil
}
