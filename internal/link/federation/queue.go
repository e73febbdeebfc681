package federation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/internal/link"
	"github.com/leveret/leveret/internal/link/dial"
	"github.com/leveret/leveret/internal/link/pump"
	"github.com/leveret/leveret/vhost"
)

const (
	// linkPriority lets the upstream's own consumers go first, and keeps the link from counting as demand there.
	linkPriority = int64(-1)
	// demandPatience bounds one question to the queue's leader. A change is answered at once.
	demandPatience = 5 * time.Second
	handOverBuffer = 256
)

var errCancelled = errors.New("the upstream cancelled the link's consumer: its queue may have been deleted")

// queueLink consumes from the upstream's queue while the one here has idle consumers.
type queueLink struct {
	home *downstream
	definition
}

func (l *queueLink) Run(ctx context.Context, r *link.Run) error {
	var q *vhost.Queue
	if v := l.home.topology.VHost(l.VHost); v != nil {
		q = v.FindQueue(l.Target)
	}
	if q == nil {
		return errors.New("the federated queue is deleted")
	}
	e, err := l.connect(ctx, r)
	if err != nil {
		return err
	}
	info := q.Info()
	if err := ensure(e.source, checkQueue(l.Source), func(ch *amqp091.Channel) error {
		_, err := ch.QueueDeclare(l.Source, info.Durable, info.AutoDelete, false, false, dial.Table(info.Arguments))
		return err
	}); err != nil {
		return fmt.Errorf("cannot declare the upstream's queue: %w", err)
	}
	ch, err := e.source.ConsumingChannel(l.Prefetch)
	if err != nil {
		return err
	}
	r.WatchLag(ctx, e.source, l.Source)
	r.Running()
	// One pump outlasts the link's consumers, so that a pause in demand waits for no confirm.
	deliveries := make(chan amqp091.Delivery, handOverBuffer)
	c := &crossing{definition: l.definition, uri: e.source.URI.String()}
	forward := pump.Pump{
		Source: ch, Deliveries: deliveries, From: e.source, Target: e.target, Mode: l.AckMode, Mandatory: true, Route: c.toQueue, Meter: r.Meter(),
	}
	return together(ctx, e.watch, forward.Run, func(ctx context.Context) error {
		for ctx.Err() == nil {
			if err := l.pull(ctx, q, ch, deliveries); err != nil {
				return err
			}
		}
		return nil
	})
}

// pull waits for demand, and consumes while it lasts.
func (l *queueLink) pull(ctx context.Context, q *vhost.Queue, ch *amqp091.Channel, to chan<- amqp091.Delivery) error {
	if err := awaitDemand(ctx, q, true); err != nil || ctx.Err() != nil {
		return err
	}
	from, err := ch.Consume(l.Source, l.consumerTag(), false, false, false, false, amqp091.Table{"x-priority": linkPriority})
	if err != nil {
		return fmt.Errorf("cannot consume from the upstream's queue: %w", err)
	}
	// What came before the cancel is handed over too: giving it back would count against a delivery limit.
	handedOver := make(chan struct{})
	go func() {
		defer close(handedOver)
		handOver(ctx, from, to)
	}()
	wanted, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		<-handedOver
		stop()
	}()
	if err := awaitDemand(wanted, q, false); err != nil || ctx.Err() != nil {
		return err
	} else if wanted.Err() != nil {
		return errCancelled
	}
	if err := ch.Cancel(l.consumerTag(), false); err != nil {
		return err
	}
	<-handedOver
	return nil
}

func handOver(ctx context.Context, from <-chan amqp091.Delivery, to chan<- amqp091.Delivery) {
	for d := range from {
		select {
		case to <- d:
		case <-ctx.Done():
			return
		}
	}
}

// awaitDemand returns when the demand is as wanted, or ctx has ended.
func awaitDemand(ctx context.Context, q *vhost.Queue, wanted bool) error {
	for ctx.Err() == nil {
		if now, err := q.AwaitDemand(ctx, !wanted, demandPatience); now == wanted || err != nil {
			return err
		}
	}
	return nil
}
