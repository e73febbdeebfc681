package crashtest

import (
	"errors"
	"fmt"
	"slices"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const delayer, relay = "delays", "relay"

// delays are about as long as a life, so that a cut finds messages at each stage.
var delays = []time.Duration{0, time.Millisecond, 4 * time.Millisecond, 20 * time.Millisecond}

func (w *worker) delayedRoute(name string) route {
	if w.oneIn(10) {
		return route{exchange: delayer, key: name, delay: 24 * time.Hour} // no queue expects it
	}
	return route{exchange: delayer, key: name, queues: []string{name}, delay: delays[w.rand.IntN(len(delays))]}
}

// outwaitDelays sends a marker that is due after all that the queues expect.
func (a *audit) outwaitDelays() error {
	if _, err := a.ch.QueueDeclare(endMarker, false, false, true, true, nil); err != nil {
		return err
	}
	marker := amqp.Publishing{Headers: amqp.Table{"x-delay": slices.Max(delays).Milliseconds()}}
	if err := errors.Join(a.ch.QueueBind(endMarker, endMarker, delayer, true, nil), a.ch.Publish(delayer, endMarker, false, false, marker)); err != nil {
		return err
	}
	came, err := Await(func() (bool, error) {
		count, err := a.count(endMarker)
		return count > 0, err
	})
	if !came {
		return errors.Join(errors.New("delayed messages are not released"), err)
	}
	return nil
}

// outwaitRelay ends with a deletion, which waits for what is dying.
func (a *audit) outwaitRelay() error {
	if err := a.awaitExpiry(relay); err != nil {
		return err
	}
	_, err := a.ch.QueueDelete(relay, false, false, false)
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
		if refusal := (*amqp.Error)(nil); errors.As(err, &refusal) && refusal.Code == amqp.PreconditionFailed {
			a.ch, err = a.client.Channel()
			return false, err
		}
		return true, err
	})
	if !empty && err == nil {
		err = fmt.Errorf("its retries do not come, after %d messages", len(taken))
	}
	return taken, err
}
