package shovel

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost/setting"
)

// firstExpiry is the x-expires of a buffer of the first release. A cluster at
// level 1 still sets it, as that cannot remember to delete one.
const firstExpiry = 24 * time.Hour

// rebindInterval is how soon a shovel is bound to an exchange that was deleted and declared again, of which it is not told.
var rebindInterval = 30 * time.Second

const serverNamedPrefix = "amq.gen"

// sourceQueue gives an exchange a durable queue, so that nothing is lost while the link is down.
func (t *task) sourceQueue(ctx context.Context, r *link.Run, c *dial.Conn) (*amqp.QueueDeclareOk, error) {
	if !t.Source.HasExchange {
		return t.namedSource(r, c)
	}
	if setting.TypeOf(t.Source.QueueArguments) == setting.Stream {
		return nil, errors.New("the queue of a shovel from an exchange cannot be a stream")
	}
	b, err := t.chooseBuffer(r, c)
	if err != nil {
		return nil, err
	}
	q, err := t.useBuffer(ctx, r, c, b)
	if errors.Is(err, errMayNotName) {
		q, err = t.useServerNamed(ctx, r, c)
	}
	if err != nil {
		return nil, err
	}
	r.Every(rebindInterval, func() {
		if err := t.bind(c, q.Queue); err != nil && c.Err() == nil {
			r.Log.Warn().Err(err).Msg("a shovel cannot bind its queue again")
		}
	})
	return q, nil
}

func (t *task) bind(c *dial.Conn, queue string) error {
	return c.Do(&amqp.QueueBind{Queue: queue, Exchange: t.Source.Exchange, RoutingKey: t.Source.Key})
}

// chooseBuffer goes on with the present one if it can, and otherwise takes a name that no buffer has had.
func (t *task) chooseBuffer(r *link.Run, c *dial.Conn) (link.Buffer, error) {
	first := t.firstBuffer(c.Broker())
	if !r.Stores() {
		return first, nil
	}
	if present, found := r.PresentBuffer(); found {
		serves, err := t.stillServes(c, present)
		if serves || err != nil {
			return t.buffer(c.Broker(), present.Name()), err
		}
	}
	// A queue's arguments cannot change, so one of the first release, which expires, becomes a former buffer.
	_, err := c.Inspect(first.Name())
	if err == nil {
		err = r.AddFormer(first)
	}
	if err != nil && !dial.IsMissing(err) && !client.RefusedWith(err, amqp.AccessRefused) {
		return link.Buffer{}, err
	}
	return t.buffer(c.Broker(), t.bufferName(rand.Text())), nil
}

func (t *task) stillServes(c *dial.Conn, present link.Buffer) (bool, error) {
	if present.FixedName || present.Exchange != t.Source.Exchange || present.Key != t.Source.Key {
		return false, nil
	}
	_, err := c.Inspect(present.Name())
	if !dial.IsMissing(err) {
		return err == nil, err
	}
	// It is declared again where it was. At another broker it would be another queue.
	before, _ := linkspec.ParseShovel(present.Definition)
	return linkspec.ShareAddress(before.Source.URIs, t.Source.URIs) && !strings.HasPrefix(present.Name(), serverNamedPrefix), nil
}

// errMayNotName is for a user who has only the rights that RabbitMQ's shovel needs.
var errMayNotName = errors.New("the user may not declare the shovel's queue")

// useBuffer notes, declares and binds a buffer.
func (t *task) useBuffer(ctx context.Context, r *link.Run, c *dial.Conn, b link.Buffer) (q *amqp.QueueDeclareOk, err error) {
	err = r.Use(ctx, c, b, func() error {
		q, err = ensureQueue(c, linkspec.End{Queue: b.Name(), QueueArguments: t.bufferArguments(b)})
		if err != nil {
			return err
		}
		return t.bind(c, b.Name())
	})
	if q != nil || !client.RefusedWith(err, amqp.AccessRefused) {
		return q, err
	}
	return nil, cmp.Or(r.Forget(b), errMayNotName)
}

func (t *task) bufferArguments(b link.Buffer) amqp.Table {
	given := t.Source.QueueArguments
	if !b.FixedName {
		return given.With(setting.PurposeArgument, "shovel")
	}
	if _, expires := given.Get(setting.Argument(setting.Expires)); expires {
		return given
	}
	return given.With(setting.Argument(setting.Expires), firstExpiry.Milliseconds())
}

// useServerNamed has the broker name the buffer. At level 1, where nothing would remember that name, it is exclusive.
func (t *task) useServerNamed(ctx context.Context, r *link.Run, c *dial.Conn) (*amqp.QueueDeclareOk, error) {
	if !r.Stores() {
		q, err := c.Declare(&amqp.QueueDeclare{Exclusive: true})
		if err != nil {
			return nil, err
		}
		return q, t.bind(c, q.Queue)
	}
	arguments := t.Source.QueueArguments.With(setting.QueueTypeArgument, string(setting.Classic)) // no other type may be named by the broker
	q, err := c.Declare(&amqp.QueueDeclare{Durable: true, Arguments: arguments})
	if err != nil {
		return nil, err
	}
	return t.useBuffer(ctx, r, c, t.buffer(c.Broker(), q.Queue))
}

func (t *task) buffer(broker, queue string) link.Buffer {
	return link.Buffer{Definition: t.parameter.Value, Broker: broker, Queues: []string{queue}, Exchange: t.Source.Exchange, Key: t.Source.Key}
}

// firstBuffer is the one that the first release has for this binding, and that a cluster at level 1 shares with it.
func (t *task) firstBuffer(broker string) link.Buffer {
	b := t.buffer(broker, t.bufferName())
	b.FixedName = true
	return b
}

// bufferName differs for each cluster, shovel and binding.
func (t *task) bufferName(more ...string) string {
	p := t.parameter
	parts := []string{t.topology.GlobalText(topology.ClusterID), p.VHost, p.Name, t.Source.Exchange, t.Source.Key}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", append(parts, more...)))
	return fmt.Sprintf("shovel: %.50s (%x)", p.Name, sum[:8])
}
