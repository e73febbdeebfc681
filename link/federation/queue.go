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
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

const (
	// linkPriority lets the upstream's own consumers go first, and keeps the link from counting as demand there.
	linkPriority = int64(-1)
	// demandPatience bounds one question to the queue's leader. A change is answered at once.
	demandPatience = 5 * time.Second
	// emptyPatience bounds one that a transfer asks, which does nothing else meanwhile.
	emptyPatience = 50 * time.Millisecond
)

// queueLink consumes from the upstream's queue while the one here has idle consumers.
type queueLink struct {
	home *downstream
	definition
	room share
}

// share is one link's part of a federated queue's length limits.
type share struct{ messages, bytes int64 }

var noLimit = share{queue.Unlimited, queue.Unlimited}

// shareOf divides the limits evenly, as all links of a queue fill it at once.
func shareOf(v *vhost.VHost, f vhost.Federated, links int) share {
	q := v.FindQueue(f.Name)
	if f.IsExchange || q == nil || links == 0 {
		return noLimit
	}
	part := func(limit int64) int64 {
		if limit == queue.Unlimited {
			return limit
		}
		return limit / int64(links)
	}
	limits := q.Settings().ForQueue(q.Type())
	return share{part(limits.MaxLength), part(limits.MaxBytes)}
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
	// What the link has kept on its shelf is at most one share, which fits once the queue is empty.
	if l.room != noLimit && r.IsBehind() {
		r.Running()
		if err := awaitDemand(ctx, q); err != nil {
			return err
		}
	}
	ctx, err = r.CatchUp(ctx, e.source, func(*dial.Conn) pump.Pump { return p })
	if err != nil {
		return err
	}
	p.Limit = l.limit(ctx, q)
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

// limit returns nil for a queue that has none.
func (l *queueLink) limit(ctx context.Context, q *vhost.Queue) *pump.Limit {
	if l.room == noLimit {
		return nil
	}
	return &pump.Limit{Messages: l.room.messages, Bytes: l.room.bytes, AwaitEmpty: func() bool {
		hasDemand, _ := q.AwaitDemand(ctx, false, emptyPatience) // followDemand meets the error too
		return hasDemand
	}}
}

func awaitDemand(ctx context.Context, q *vhost.Queue) error {
	for ctx.Err() == nil {
		hasDemand, err := q.AwaitDemand(ctx, false, demandPatience)
		if hasDemand || err != nil {
			return err
		}
	}
	return ctx.Err()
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
