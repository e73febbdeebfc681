package crashtest

import (
	"errors"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var conditionalDeletes = Row{
	Name: "conditional deletes", Delicate: true,
	clients: []session{(*worker).deleteIfEmpty, (*worker).deleteIfUnused},
	check:   (*audit).checkSpared,
}

type deletionState struct {
	// spared are queues that were seen to hold a confirmed message, which no one takes.
	spared map[string]bool
}

// deleteIfEmpty races a deletion against a publisher on any node, who goes on until it is answered.
func (w *worker) deleteIfEmpty() error {
	name := w.uniqueName("doomed")
	publisher, err := dial(w.ctx, w.site, w.rand)
	if err != nil {
		return err
	}
	defer publisher.drop()
	if err := errors.Join(publisher.ch.Confirm(false), publisher.queue(name, nil), w.pause()); err != nil {
		return err
	}
	answered := make(chan struct{})
	held := make(chan bool, 1)
	first := 100 * time.Millisecond // later than any answer that no fault holds up
	if w.oneIn(3) {
		first = time.Duration(w.rand.IntN(8000)) * time.Microsecond
	}
	go func() { held <- publisher.publishUntilHeld(name, first, answered) }()
	w.delicate()
	_, refusal := w.ch.QueueDelete(name, false, true, false)
	close(answered)
	if <-held {
		if err := w.note(func() { w.spared[name] = true }); err != nil || refusal == nil {
			return errors.Join(err, w.note(func() { w.fault("%w: %s was deleted as empty while it held one", ErrLost, name) }))
		}
	}
	if refusal != nil && !isRefusal(refusal, amqp.PreconditionFailed) {
		return refusal
	}
	if err := w.note(func() { delete(w.spared, name) }); err != nil {
		return err
	}
	// Mostly this finds no queue.
	_, err = publisher.ch.QueueDelete(name, false, false, false)
	if errors.Is(err, amqp.ErrClosed) { // by the publisher's look at a queue that was gone
		return nil
	}
	return err
}

// publishUntilHeld reports whether the queue has counted a message after confirming it.
func (c *client) publishUntilHeld(name string, pause time.Duration, stop <-chan struct{}) bool {
	for ; ; pause = 400 * time.Millisecond {
		select {
		case <-time.After(pause):
		case <-stop:
			return false
		}
		confirm, err := c.ch.PublishWithDeferredConfirm("", name, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent})
		if err != nil {
			return false
		}
		if acked, _ := confirm.WaitContext(c.Context); acked {
			count, _ := c.count(name) // 0 if it is gone
			return count > 0
		}
	}
}

func (w *worker) deleteIfUnused() error {
	name := w.uniqueName("used")
	if err := w.queue(name, nil); err != nil {
		return err
	}
	consumer, err := dial(w.ctx, w.site, w.rand)
	if err != nil {
		return err
	}
	defer consumer.drop()
	if _, err := consumer.ch.Consume(name, name, false, false, false, false, nil); err != nil {
		return err
	}
	if _, err := w.ch.QueueDelete(name, true, false, false); !isRefusal(err, amqp.PreconditionFailed) {
		return errors.Join(errors.New("the deletion of a queue in use was not refused"), err)
	}
	if err := errors.Join(consumer.ch.Cancel(name, false), w.pause(), w.pause()); err != nil {
		return err
	}
	_, err = consumer.ch.QueueDelete(name, true, false, false)
	return err
}

func (a *audit) checkSpared() error {
	for name := range a.spared {
		exists, err := a.hasQueue(name)
		if err != nil {
			return err
		}
		if !exists {
			a.fault("%w: %s was deleted as empty while it held one", ErrLost, name)
		}
	}
	return nil
}
