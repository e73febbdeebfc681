package crashtest

import (
	"errors"
	"net/http"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var abandonedDelays = Row{Name: "an auto-delete exchange with delayed messages", Delicate: true, clients: []session{(*worker).abandonDelays}}

// abandonDelays unbinds an exchange in which a message waits, which must keep it, and then purges it.
func (w *worker) abandonDelays() error {
	name := w.uniqueName("abandoned")
	if err := w.delayForADay(name); err != nil {
		return err
	}
	w.delicate()
	if err := w.ch.ExchangeUnbind("amq.fanout", "", name, false, nil); err != nil {
		return err
	}
	if err := w.pause(); err != nil {
		return err
	}
	err := w.ch.ExchangeDelete(name, true, false)
	if err == nil {
		return w.note(func() { w.fault("%w: the exchange %s has gone with a message that waited in it", ErrLost, name) })
	}
	if !isRefusal(err, amqp.PreconditionFailed) {
		return err
	}
	w.delicate()
	return errors.Join(w.newChannel(), w.Do(http.MethodDelete, "exchanges/%2F/"+name+"/contents", nil))
}

// delayForADay declares the exchange, with one binding, and has a message confirmed.
func (w *worker) delayForADay(name string) error {
	if err := w.ch.ExchangeDeclare(name, "x-delayed-message", true, true, false, false, amqp.Table{"x-delayed-type": "fanout"}); err != nil {
		return err
	}
	if err := errors.Join(w.ch.ExchangeBind("amq.fanout", "", name, false, nil), w.ch.Confirm(false)); err != nil {
		return err
	}
	confirm, err := w.ch.PublishWithDeferredConfirm(name, "", false, false, amqp.Publishing{Headers: amqp.Table{"x-delay": (24 * time.Hour).Milliseconds()}})
	if err != nil {
		return err
	}
	if !confirm.Wait() {
		return errors.New("a delayed message is not confirmed")
	}
	return nil
}
