package federation

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leveret/leveret/internal/link"
	"github.com/leveret/leveret/internal/link/dial"
	"github.com/leveret/leveret/internal/link/pump"
	"github.com/leveret/leveret/internal/link/spec"
	"github.com/leveret/leveret/vhost"
)

const (
	// checkInterval is how soon a link notices that an exchange of its was deleted upstream.
	checkInterval = 30 * time.Second
	drainInterval = 100 * time.Millisecond
)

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
	e.source.OrderBindings()
	post := l.outpostAt(e.source)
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
	forward := pump.Pump{From: e.source, Target: e.target, Mode: l.AckMode, Route: post.toExchange, Meter: r.Meter()}
	return together(ctx, e.watch, func(ctx context.Context) error { return follow(ctx, watch, post) }, func(ctx context.Context) error {
		if former != "" {
			if err := l.retire(ctx, e.source, former, forward); err != nil || ctx.Err() != nil {
				return err
			}
		}
		return l.consume(ctx, e.source, post.queue, forward, nil)
	})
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

// consume forwards from a queue. If until is not nil, its return ends the consumer.
func (l *exchangeLink) consume(ctx context.Context, source *dial.Conn, queue string, forward pump.Pump, until func()) (err error) {
	if forward.Source, err = source.ConsumingChannel(l.Prefetch); err != nil {
		return err
	}
	defer forward.Source.Close() //nolint:errcheck // either way, what is unacknowledged goes back
	if forward.Deliveries, err = forward.Source.Consume(queue, l.consumerTag(), false, false, false, false, nil); err != nil {
		return fmt.Errorf("cannot consume from the link's queue upstream: %w", err)
	}
	if until != nil {
		go func() {
			until()
			_ = forward.Source.Cancel(l.consumerTag(), false) // a channel that fails ends the pump too
		}()
	}
	return forward.Run(ctx)
}

// retire forwards what is left in a queue that gets no more, and deletes it.
func (l *exchangeLink) retire(ctx context.Context, source *dial.Conn, queue string, forward pump.Pump) error {
	untilEmpty := func() {
		for q, err := source.Inspect(queue); err == nil && q.Messages > 0 && ctx.Err() == nil; q, err = source.Inspect(queue) {
			time.Sleep(drainInterval)
		}
	}
	for {
		if err := l.consume(ctx, source, queue, forward, untilEmpty); !errors.Is(err, pump.ErrSourceEnded) {
			return err
		}
		// A consumer is that of a connection which has not been missed yet, and may hold messages.
		if q, err := source.Inspect(queue); err != nil {
			return err
		} else if q.Messages+q.Consumers == 0 {
			return source.DeleteQueue(queue)
		}
		time.Sleep(drainInterval)
	}
}

// Cleanup removes the link's queue and exchanges, if nothing will come back for
// them. A link that has only changed leaves them, as messages gather there.
func (l *exchangeLink) Cleanup(ctx context.Context, r *link.Run) error {
	next, wanted := l.home.current(l.definition)
	if l.KeepsResources || wanted && (next.paused || next.KeepsResources || sharesAddress(l.URIs, next.URIs)) {
		return nil
	}
	source, err := r.Dial(ctx, "", l.URIs)
	if err != nil {
		return err
	}
	if wanted { // a new address may be the same broker's
		if other, err := r.Dial(ctx, "", next.URIs); err != nil || placeOf(other) == placeOf(source) {
			return err
		}
	}
	return l.outpostAt(source).remove()
}

func sharesAddress(a, b []spec.URI) bool {
	return slices.ContainsFunc(a, func(u spec.URI) bool {
		return slices.ContainsFunc(b, func(v spec.URI) bool { return u.Host == v.Host && u.VHost == v.VHost })
	})
}

func (l *exchangeLink) outpostAt(source *dial.Conn) *outpost {
	here := place{l.home.clusterName(), l.VHost}
	return newOutpost(source, &crossing{l.definition, here, placeOf(source), source.URI.String()}, &l.plain)
}
