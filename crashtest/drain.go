package crashtest

import (
	"errors"
	"fmt"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const endMarker = "end"

func (a *audit) wantEmpty(name string) error {
	count, err := a.count(name)
	if count != 0 {
		a.fault("%s is empty and counts %d messages", name, count)
	}
	return err
}

func (a *audit) awaitExpiry(name string) error {
	empty, err := Await(func() (bool, error) {
		count, err := a.count(name)
		return count == 0, err
	})
	if !empty {
		return errors.Join(fmt.Errorf("the messages of %s do not expire", name), err)
	}
	return err
}

// contents takes all of a queue's messages, and checks them against its count.
func (a *audit) contents(q *queue) ([]amqp.Delivery, error) {
	// This is refused unless the queue has kept its arguments.
	declared, err := a.ch.QueueDeclare(q.name, true, false, false, false, q.arguments)
	if err != nil {
		return nil, err
	}
	if q.empty != nil {
		return q.empty(a, q.name)
	}
	deliveries, err := a.drain(q.name, declared.Messages)
	if err != nil {
		return nil, err
	}
	if len(deliveries) != declared.Messages {
		a.fault("%s counts %d messages and holds %d", q.name, declared.Messages, len(deliveries))
	}
	return deliveries, a.wantEmpty(q.name)
}

// drain takes the messages that are expected, then sends a marker and takes
// all that comes before it, and all that has been sent after it.
func (a *audit) drain(name string, expected int) (taken []amqp.Delivery, err error) {
	deliveries, err := a.ch.Consume(name, name, true, false, false, false, nil)
	timeout := time.NewTimer(Patience)
	defer timeout.Stop()
	for marked, ended := false, false; err == nil; {
		if !marked && len(taken) == expected {
			marked, err = true, a.ch.Publish("", name, false, false, amqp.Publishing{MessageId: endMarker})
		}
		select {
		case d, ok := <-deliveries:
			switch {
			case !ok && ended:
				return taken, nil
			case !ok:
				err = amqp.ErrClosed
			case d.MessageId == endMarker:
				ended, err = true, a.ch.Cancel(name, false)
			default:
				taken = append(taken, d)
			}
		case <-timeout.C:
			err = fmt.Errorf("%s has stalled after %d messages, with %d expected", name, len(taken), expected)
		}
	}
	return nil, err
}

// collectOwed consumes from all of a queue's places until nothing is missing, or patience ends.
func (a *audit) collectOwed(q *queue) error {
	var sources []<-chan amqp.Delivery
	for _, place := range q.places() {
		deliveries, err := a.ch.Consume(place, place, true, false, false, false, nil)
		if err != nil {
			return err
		}
		sources = append(sources, deliveries)
	}
	_, err := Await(func() (bool, error) {
		for _, source := range sources {
			a.findAll(q, arrived(source))
		}
		for _, e := range q.entries {
			if e.missing() {
				return false, nil
			}
		}
		return true, nil
	})
	for i, place := range q.places() {
		err = errors.Join(err, a.ch.Cancel(place, false))
		for d := range sources[i] {
			a.findAll(q, []amqp.Delivery{d})
		}
	}
	return err
}

// arrived returns the deliveries that are there now.
func arrived(source <-chan amqp.Delivery) (all []amqp.Delivery) {
	for {
		select {
		case d, open := <-source:
			if !open {
				return all
			}
			all = append(all, d)
		case <-time.After(time.Millisecond):
			return all
		}
	}
}
