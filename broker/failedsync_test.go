package broker

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/crashtest"
)

// replyGrace is how long a wrong reply is given to show itself after the failure.
const replyGrace = 100 * time.Millisecond

func TestFailedSyncPromisesNothing(t *testing.T) {
	type channel = *amqp091.Channel
	message := func(size int) amqp091.Publishing {
		return amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: make([]byte, size)}
	}
	confirmed := func(size int) func(channel) error {
		return func(ch channel) error {
			if err := ch.Confirm(false); err != nil {
				return err
			}
			confirm, err := ch.PublishWithDeferredConfirm("", "orders", false, false, message(size))
			if err == nil && !confirm.Wait() {
				return errors.New("not confirmed")
			}
			return err
		}
	}
	declare := func(ch channel, name string) error {
		_, err := ch.QueueDeclare(name, true, false, false, false, nil)
		return err
	}
	for _, tc := range []struct {
		promise string
		request func(channel) error // nil means that the promise came
	}{
		{"confirm", confirmed(100)},
		{"confirm of a blob", confirmed(2 << 20)},
		{"commit-ok", func(ch channel) error {
			return errors.Join(ch.Tx(), ch.Publish("", "orders", false, false, message(100)), ch.TxCommit())
		}},
		{"queue.declare-ok", func(ch channel) error { return declare(ch, "invoices") }},
		{"exchange.declare-ok", func(ch channel) error { return ch.ExchangeDeclare("events", "topic", true, false, false, false, nil) }},
		{"bind-ok", func(ch channel) error { return ch.QueueBind("orders", "paid", "amq.direct", false, nil) }},
		{"purge-ok", func(ch channel) error { _, err := ch.QueuePurge("orders", false); return err }},
		{"delete-ok", func(ch channel) error { _, err := ch.QueueDelete("orders", false, false, false); return err }},
	} {
		t.Run(tc.promise, func(t *testing.T) {
			var armed atomic.Bool
			node, err := startMemNode(errorfs.Wrap(vfs.NewMem(), failOneSync(&armed)), 0)
			noError(t, err)
			defer node.abandon()
			conn, ch := node.dial(t)
			noError(t, errors.Join(declare(ch, "orders"), confirmed(100)(ch)))
			ch, err = conn.Channel()
			noError(t, err)

			armed.Store(true)
			answered := make(chan error, 1)
			go func() { answered <- tc.request(ch) }()
			select {
			case reason := <-node.failures:
				if !strings.Contains(reason.Error(), errorfs.ErrInjected.Error()) {
					t.Errorf("OnFailure is told %q, which lacks the disk's error", reason)
				}
			case <-time.After(crashtest.Patience):
				t.Error("OnFailure is not called")
			}
			select {
			case err := <-answered:
				if err == nil {
					t.Error("the promise came, though its sync failed")
				}
			case <-time.After(replyGrace):
			}
		})
	}
}

// failOneSync fails the first sync of the log once it is armed. The next would
// succeed, as on Linux, where that says nothing of the data before it.
func failOneSync(armed *atomic.Bool) errorfs.InjectorFunc {
	return func(op errorfs.Op) error {
		isSync := op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData
		if isSync && strings.HasSuffix(op.Path, ".log") && armed.Swap(false) {
			return errorfs.ErrInjected
		}
		return nil
	}
}

// abandon stops a failed node's listeners. Its Close would never return.
func (n *memNode) abandon() {
	for _, l := range n.app.Load().listeners {
		_ = l.Close()
	}
}
