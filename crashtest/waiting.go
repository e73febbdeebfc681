package crashtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const delayer, relay = "delays", "relay"

// delays are about as long as a rush, so that a fault finds messages at each stage.
var delays = []time.Duration{0, time.Millisecond, 4 * time.Millisecond, 20 * time.Millisecond, 200 * time.Millisecond}

var delaying = Row{
	Name: "delayed messages", timed: true,
	queues: []queue{{name: "delayed", keepsAll: true, repeatsInCluster: true, route: (*worker).delayedRoute}},
	declare: func(d *declarer) error {
		return errors.Join(d.delayingExchange(delayer), d.ch.QueueBind("delayed", "delayed", delayer, false, nil))
	},
	clients: []session{consume("delayed")},
	prepare: func(a *audit) error { return a.outwaitDelays(delayer) },
}

// relaying has dead letters that, unlike the others, are consumed.
var relaying = Row{
	Name: "dead letters that are consumed", timed: true,
	queues: []queue{{name: "relayed", unordered: true, repeatsInCluster: true, route: fixed(route{key: relay})}},
	declare: func(d *declarer) error {
		return d.queue(relay, amqp.Table{"x-message-ttl": 3, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "relayed"})
	},
	clients: []session{consume("relayed")},
	prepare: func(a *audit) error { return a.outwaitExpiry(relay) },
}

var retrying = Row{
	Name: "retries", timed: true,
	queues: []queue{{
		name: "retried", death: "rejected", unordered: true, requeues: 5, empty: (*audit).drainRetries,
		arguments: amqp.Table{"x-delayed-retry-type": "all", "x-delayed-retry-min": 2, "x-delayed-retry-max": 10, "x-delayed-retry-multiplier": 2},
	}},
	clients: []session{consume("retried")},
}

// delayingExchange routes by key, and delays in any of the three ways.
func (d *declarer) delayingExchange(name string) error {
	switch d.random.IntN(3) {
	case 0:
		return d.exchange(name, "x-delayed-message", amqp.Table{"x-delayed-type": "direct"})
	case 1:
		return d.exchange(name, "direct", amqp.Table{"x-delayed-exchange": true})
	}
	return errors.Join(d.exchange(name, "direct", nil), d.putPolicy(name, "exchanges", object{"delayed-message": true}))
}

func (w *worker) delayedRoute(name string) route {
	if w.oneIn(10) {
		return route{exchange: delayer, key: name, delay: 24 * time.Hour} // no queue expects it
	}
	return route{exchange: delayer, key: name, queues: []string{name}, delay: oneOf(w.rand, delays...)}
}

// outwaitDelays sends a marker that is due after all that the queues expect.
func (a *audit) outwaitDelays(exchange string) error {
	q, err := a.ch.QueueDeclare(endMarker+"."+exchange, false, false, true, false, nil)
	if err != nil {
		return err
	}
	marker := amqp.Publishing{Headers: amqp.Table{"x-delay": slices.Max(delays).Milliseconds()}}
	if err := errors.Join(a.ch.QueueBind(q.Name, endMarker, exchange, false, nil), a.ch.Publish(exchange, endMarker, false, false, marker)); err != nil {
		return err
	}
	return await("delayed messages are not released", func() (bool, error) {
		count, err := a.count(q.Name)
		return count > 0, err
	})
}

// outwaitExpiry ends with a deletion, which waits for what is dying.
func (a *audit) outwaitExpiry(name string) error {
	if err := a.awaitExpiry(name); err != nil {
		return err
	}
	_, err := a.ch.QueueDelete(name, false, false, false)
	return err
}

// drainRetries takes messages until none waits, which only a deletion can tell.
func (a *audit) drainRetries(name string) (taken []amqp.Delivery, err error) {
	empty, err := Await(func() (bool, error) {
		more, err := a.drain(name, 0)
		if taken = append(taken, more...); err != nil {
			return false, err
		}
		_, err = a.ch.QueueDelete(name, false, true, false)
		if isRefusal(err, amqp.PreconditionFailed) {
			return false, a.newChannel()
		}
		return true, err
	})
	if !empty && err == nil {
		err = fmt.Errorf("its retries do not come, after %d messages", len(taken))
	}
	return taken, err
}
