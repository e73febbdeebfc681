package pump

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link/dial"
)

const (
	drainInterval = 50 * time.Millisecond
	// maxLooks gives a broker time to see that the link's own consumer is gone.
	maxLooks = 20
)

// ErrInUse is in the error for a queue that has a consumer beside the link. That
// may be the link's last connection, which has not been missed yet and holds messages.
var ErrInUse = errors.New("it has another consumer")

// Drain forwards all that is in a queue of Source which gets no more, and
// deletes the queue. If ctx ends first, it returns the context's error.
func (p Pump) Drain(ctx context.Context, queue string) error {
	p.Left = nil
	looks := 0
	for ctx.Err() == nil {
		q, err := p.Source.Inspect(queue)
		if dial.IsMissing(err) {
			return nil
		}
		if err != nil {
			return err
		}
		if q.MessageCount > 0 {
			if err := p.forwardReady(ctx, queue); err != nil {
				return err
			}
			continue
		}
		if q.ConsumerCount == 0 {
			err := p.Source.DeleteIdle(queue)
			if !client.RefusedWith(err, amqp.PreconditionFailed) {
				return err
			}
		}
		looks++
		if looks == maxLooks {
			return fmt.Errorf("cannot delete the queue %q: %w", queue, ErrInUse)
		}
		time.Sleep(drainInterval)
	}
	return ctx.Err()
}

// forwardReady consumes until the queue has no message ready.
func (p Pump) forwardReady(ctx context.Context, queue string) error {
	t, err := p.Consume(ctx, amqp.BasicConsume{Queue: queue, ConsumerTag: "link-backlog"})
	if err != nil {
		return err
	}
	go t.finishWhenEmpty(queue)
	err = t.Run(ctx)
	if !errors.Is(err, ErrSourceEnded) {
		return err
	}
	// Its answer says that the source has had every acknowledgement.
	return t.in.channel.Close()
}

// finishWhenEmpty asks on the consumer's channel, and so ends with the transfer.
func (t *Transfer) finishWhenEmpty(queue string) {
	for {
		q, err := t.in.channel.DeclareQueue(&amqp.QueueDeclare{Queue: queue, Passive: true})
		if err != nil {
			return
		}
		t.pump.Meter.SetWaiting(int64(q.MessageCount))
		if q.MessageCount == 0 {
			t.Finish()
			return
		}
		time.Sleep(drainInterval)
	}
}
