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

// checkInterval is how soon a link notices that an exchange of its was deleted upstream.
var checkInterval = 30 * time.Second

// exchangeLink keeps a queue upstream, bound as the exchange here is, and publishes here what arrives there.
type exchangeLink struct {
	home *downstream
	definition
	// plain says that the upstream lacks x-federation-upstream.
	plain bool
}

func (l *exchangeLink) Run(ctx context.Context, r *link.Run) error {
	v := l.home.topology.VHost(l.VHost)
	if v == nil {
		return errors.New("the vhost is deleted")
	}
	watch, err := v.WatchBindings(l.Target)
	if err != nil {
		return err
	}
	defer watch.Close()
	e, err := l.connect(ctx, r)
	if err != nil {
		return err
	}
	identity := l.home.clusterName()
	if noted := r.Buffers(); len(noted) > 0 {
		identity = noted[len(noted)-1].Identity
	}
	post := newOutpost(e.source, l.crossingFrom(e.source), identity, &l.plain)
	if err := r.Use(post.buffer(identity)); err != nil {
		return err
	}
	if x, found := v.Exchange(l.Target); found {
		if err := post.ensureSource(x.DeclareExchange); err != nil {
			return fmt.Errorf("cannot declare the upstream's exchange: %w", err)
		}
	}
	former, err := post.declareQueue()
	if err != nil {
		return fmt.Errorf("cannot declare the link's queue upstream: %w", err)
	}
	bindings, _, err := watch.Take()
	if err != nil {
		return err
	}
	if err := post.replaceBindings(bindings); err != nil {
		return fmt.Errorf("cannot bind upstream: %w", err)
	}
	r.WatchLag(ctx, e.source, post.queue)
	r.Running()
	from := func(source *dial.Conn) pump.Pump {
		p := r.Pump(source, e.target, l.AckMode)
		p.Route = l.crossingFrom(source).toExchange
		return p
	}
	return together(ctx, e.watch, func(ctx context.Context) error { return follow(ctx, watch, post) }, func(ctx context.Context) error {
		ctx, err := r.CatchUp(ctx, e.source, l.Prefetch, from)
		if err != nil {
			return err
		}
		return l.forward(ctx, from(e.source), former, post.queue)
	})
}

func (l *exchangeLink) crossingFrom(source *dial.Conn) *crossing {
	here := place{l.home.clusterName(), l.VHost}
	return &crossing{l.definition, here, placeOf(source), source.URI.String()}
}

// forward first empties the queue that had other settings, if there is one.
func (l *exchangeLink) forward(ctx context.Context, p pump.Pump, former, queue string) error {
	if former != "" {
		if err := p.Drain(ctx, former, l.Prefetch); err != nil {
			return err
		}
	}
	in, err := p.Source.Consume(&amqp.BasicConsume{Queue: queue, ConsumerTag: l.consumerTag()}, p.Shelf.Prefetch(l.Prefetch))
	if err != nil {
		return fmt.Errorf("cannot consume from the link's queue upstream: %w", err)
	}
	defer in.Abandon()
	return p.Run(ctx, in)
}

// follow passes changes of the bindings upstream.
func follow(ctx context.Context, watch *vhost.BindingWatch, post *outpost) error {
	checks := time.NewTicker(checkInterval)
	defer checks.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-checks.C:
			if err := post.rebind(); err != nil {
				return fmt.Errorf("cannot bind upstream: %w", err)
			}
		case <-watch.Changed:
		}
		added, removed, err := watch.Take()
		if err != nil {
			return err
		}
		if err := post.changeBindings(added, removed); err != nil {
			return fmt.Errorf("cannot bind upstream: %w", err)
		}
	}
}
