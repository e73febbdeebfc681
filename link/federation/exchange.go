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
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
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
	x, found := v.Exchange(l.Target)
	if !found {
		return errors.New("the federated exchange is deleted")
	}
	e, err := l.connect(ctx, r)
	if err != nil {
		return err
	}
	from := func(source *dial.Conn) pump.Pump { return l.pump(r, source, e.target, l.home.clusterName()) }

	post := newOutpost(e.source, l.crossingFrom(e.source, l.home.clusterName()), l.identity(r), &l.plain)
	post.buffer.AutoDelete = x.AutoDelete
	err = r.Use(ctx, e.source, post.buffer, func() error { return post.setUp(x.DeclareExchange, watch) })
	if err != nil {
		return err
	}
	if err := l.findNamesake(r, post); err != nil {
		return err
	}
	r.WatchLag(e.source, post.queue)
	r.Running()
	return together(ctx,
		e.watch,
		func(ctx context.Context) error { return follow(ctx, watch, post) },
		func(ctx context.Context) error { return forward(ctx, r, post, from) })
}

func (l *exchangeLink) connect(ctx context.Context, r *link.Run) (e ends, err error) {
	e.source, err = r.Dial(ctx, detailURI, l.URIs)
	if err != nil {
		return ends{}, err
	}
	e.target, err = l.connectHome(ctx, r, l.hasLastingBuffer())
	return e, err
}

func (d definition) hasLastingBuffer() bool {
	return link.KeepsTransient(setting.QueueType(d.QueueType))
}

// identity is the cluster's name when the link first connected, so that renaming the cluster keeps the queue.
func (l *exchangeLink) identity(r *link.Run) string {
	if noted := r.Buffers(); len(noted) > 0 {
		return noted[len(noted)-1].Identity
	}
	return l.home.clusterName()
}

// findNamesake takes a queue that bears the name which a user has given the cluster,
// and has no consumer, for a former one. The first release stored no host name, so
// if that changed with the upgrade, only a user can say what the queue is called.
func (l *exchangeLink) findNamesake(r *link.Run, post *outpost) error {
	given := l.home.topology.GlobalText(topology.ClusterName)
	if given == "" || given == post.buffer.Identity || l.KeepsResources {
		return nil
	}
	namesake := l.buffer(post.there, given)
	for _, queue := range namesake.Queues {
		q, err := post.conn.Inspect(queue)
		if err == nil && q.ConsumerCount == 0 {
			return r.AddFormer(namesake)
		}
	}
	return nil
}

// forward empties whatever is older than the link's queue, and then consumes from that.
func forward(ctx context.Context, r *link.Run, post *outpost, from func(*dial.Conn) pump.Pump) error {
	ctx, err := r.CatchUp(ctx, post.conn, from)
	if err != nil {
		return err
	}
	p := from(post.conn)
	if post.formerQueue != "" {
		err := r.Exclusively(ctx, post.conn, post.buffer, func() error { return p.Drain(ctx, post.formerQueue) })
		if err != nil {
			return err
		}
	}
	transfer, err := p.Consume(ctx, amqp.BasicConsume{Queue: post.queue, ConsumerTag: post.consumerTag()})
	if err != nil {
		return err
	}
	return transfer.Run(ctx)
}

// LastPump returns what [link.Options] needs to move the backlog of an exchange's link that is gone.
func LastPump(clusterName func() string) func(context.Context, *link.Run, link.ID, string, *dial.Conn) (pump.Pump, error) {
	return func(ctx context.Context, r *link.Run, id link.ID, value string, source *dial.Conn) (pump.Pump, error) {
		settings, err := linkspec.ParseUpstream(id.VHost, value)
		if err != nil {
			return pump.Pump{}, err
		}
		d := definition{id, &upstream{Federation: settings, name: id.Name, value: value}}
		target, err := d.connectHome(ctx, r, d.hasLastingBuffer())
		if err != nil {
			return pump.Pump{}, err
		}
		return d.pump(r, source, target, clusterName()), nil
	}
}

// pump publishes to the federated exchange.
func (d definition) pump(r *link.Run, source, target *dial.Conn, clusterName string) pump.Pump {
	p := r.Pump(source, target, d.AckMode, d.Prefetch)
	p.Route = d.crossingFrom(source, clusterName).toExchange
	return p
}

func (d definition) crossingFrom(source *dial.Conn, clusterName string) *crossing {
	return &crossing{
		definition: d,
		here:       place{clusterName, d.VHost},
		there:      place{source.Broker(), source.URI.VHost},
		uri:        source.URI.String(),
	}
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
