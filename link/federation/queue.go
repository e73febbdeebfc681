package federation

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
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
	e, err := l.connect(ctx, r, q)
	if err != nil {
		return err
	}
	p := r.Pump(e.source, e.target, l.AckMode, l.Prefetch)
	p.Mandatory = true
	p.Route = (&crossing{definition: l.definition, uri: e.source.URI.String()}).toQueue
	ctx, err = r.CatchUp(ctx, e.source, func(*dial.Conn) pump.Pump { return p })
	if err != nil {
		return err
	}
	// One transfer outlasts the link's consumers, so that a pause in demand waits for no confirm.
	transfer, err := p.Open(ctx, amqp.BasicConsume{
		Queue:       l.Source,
		ConsumerTag: l.consumerTag(),
		Arguments:   amqp.Table{{Name: "x-priority", Value: linkPriority}},
	})
	if err != nil {
		return err
	}
	r.WatchLag(e.source, l.Source)
	r.Running()
	return together(ctx, e.watch, transfer.Run, func(ctx context.Context) error { return followDemand(ctx, q, transfer) })
}

// connect declares the upstream's queue like the one here, if it is missing.
func (l *queueLink) connect(ctx context.Context, r *link.Run, q *vhost.Queue) (e ends, err error) {
	e.source, err = r.Dial(ctx, detailURI, l.URIs)
	if err != nil {
		return ends{}, err
	}
	info := q.Info()
	like := &amqp.QueueDeclare{Queue: l.Source, Durable: info.Durable, AutoDelete: info.AutoDelete, Arguments: info.Arguments}
	if err := ensure(e.source, checkQueue(l.Source), like); err != nil {
		return ends{}, fmt.Errorf("cannot declare the upstream's queue: %w", err)
	}
	kind, err := e.source.TypeOf(l.Source)
	if err != nil {
		return ends{}, fmt.Errorf("cannot consume from the upstream's queue: %w", err)
	}
	e.target, err = l.connectHome(ctx, r, link.KeepsTransient(kind))
	return e, err
}

// followDemand has the transfer consume while the queue has demand.
func followDemand(ctx context.Context, q *vhost.Queue, transfer *pump.Transfer) error {
	demand := false
	for ctx.Err() == nil {
		now, err := q.AwaitDemand(ctx, demand, demandPatience)
		if err != nil {
			return err
		}
		if now != demand {
			demand = now
			transfer.SetDemand(ctx, demand)
		}
	}
	return nil
}
