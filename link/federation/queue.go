package federation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/vhost"
)

const (
	// linkPriority lets the upstream's own consumers go first, and keeps the link from counting as demand there.
	linkPriority = int64(-1)
	// demandPatience bounds one question to the queue's leader. A change is answered at once.
	demandPatience = 5 * time.Second
)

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
	like := &amqp.QueueDeclare{Queue: l.Source, Durable: info.Durable, AutoDelete: info.AutoDelete, Arguments: info.Arguments}
	if err := ensure(e.source, checkQueue(l.Source), like); err != nil {
		return fmt.Errorf("cannot declare the upstream's queue: %w", err)
	}
	// One pump outlasts the link's consumers, so that a pause in demand waits for no confirm.
	forward := r.Pump(e.source, e.target, l.AckMode)
	forward.Mandatory = true
	forward.Route = (&crossing{definition: l.definition, uri: e.source.URI.String()}).toQueue
	ctx, err = r.CatchUp(ctx, e.source, l.Prefetch, func(*dial.Conn) pump.Pump { return forward })
	if err != nil {
		return err
	}
	ch, err := e.source.ConsumingChannel(forward.Shelf.Prefetch(l.Prefetch))
	if err != nil {
		return err
	}
	r.WatchLag(ctx, e.source, l.Source)
	r.Running()
	cancelled := make(chan struct{}, 1)
	forward.Cancelled = cancelled
	return together(ctx, e.watch, func(ctx context.Context) error { return forward.Run(ctx, ch) }, func(ctx context.Context) error {
		for ctx.Err() == nil {
			if err := l.pull(ctx, q, ch, cancelled); err != nil {
				return err
			}
		}
		return nil
	})
}

// pull waits for demand, and consumes while it lasts. What comes before the cancel is forwarded too.
func (l *queueLink) pull(ctx context.Context, q *vhost.Queue, ch *client.Channel, cancelled <-chan struct{}) error {
	if err := awaitDemand(ctx, q, true); err != nil || ctx.Err() != nil {
		return err
	}
	_, err := ch.Call(&amqp.BasicConsume{Queue: l.Source, ConsumerTag: l.consumerTag(), Arguments: amqp.Table{{Name: "x-priority", Value: linkPriority}}})
	if err != nil {
		return fmt.Errorf("cannot consume from the upstream's queue: %w", err)
	}
	if err := awaitDemand(ctx, q, false); err != nil || ctx.Err() != nil {
		return err
	}
	if err := ch.Send(&amqp.BasicCancel{ConsumerTag: l.consumerTag()}); err != nil {
		return err
	}
	select {
	case <-cancelled:
	case <-ctx.Done():
	}
	return nil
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
