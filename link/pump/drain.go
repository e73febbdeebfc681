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
func (p Pump) Drain(ctx context.Context, queue string, prefetch int) error {
	p.Left = nil
	p.Cancelled = nil
	for looks := 0; ctx.Err() == nil; {
		q, err := p.Source.Inspect(queue)
		if dial.IsMissing(err) {
			return nil
		} else if err != nil {
			return err
		}
		if q.MessageCount > 0 {
			if err := p.forwardReady(ctx, queue, prefetch); err != nil {
				return err
			}
			continue
		}
		if q.ConsumerCount == 0 {
			conditional := p.Source.IsLeveret() // RabbitMQ's quorum queues refuse the conditions
			err := p.Source.Do(&amqp.QueueDelete{Queue: queue, IfEmpty: conditional, IfUnused: conditional})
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
func (p Pump) forwardReady(ctx context.Context, queue string, prefetch int) error {
	const tag = "link-backlog"
	in, err := p.Source.Consume(&amqp.BasicConsume{Queue: queue, ConsumerTag: tag}, p.Shelf.Prefetch(prefetch))
	if err != nil {
		return fmt.Errorf("cannot consume from the queue %q: %w", queue, err)
	}
	go func() {
		for {
			q, err := in.DeclareQueue(&amqp.QueueDeclare{Queue: queue, Passive: true})
			if err != nil { // the channel has ended, and so does the run
				return
			}
			p.Meter.SetWaiting(int64(q.MessageCount))
			if q.MessageCount == 0 {
				_ = in.Send(&amqp.BasicCancel{ConsumerTag: tag}) // likewise
				return
			}
			time.Sleep(drainInterval)
		}
	}()
	err = p.Run(ctx, in)
	if !errors.Is(err, ErrSourceEnded) {
		in.Abandon()
		return err
	}
	return in.Close()
}
