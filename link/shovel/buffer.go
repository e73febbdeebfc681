package shovel

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

// firstExpiry is the x-expires of a buffer of the first release. A cluster at
// level 1 still sets it, as that cannot remember to delete one.
const firstExpiry = 24 * time.Hour

// rebindInterval is how soon a shovel is bound to an exchange that was deleted and declared again, of which it is not told.
var rebindInterval = 30 * time.Second

const serverNamedPrefix = "amq.gen"

// sourceQueue gives an exchange a durable queue, so that nothing is lost while the link is down.
func (t *task) sourceQueue(r *link.Run, c *dial.Conn) (*amqp.QueueDeclareOk, error) {
	if !t.Source.HasExchange {
		return ensureQueue(c, t.Source)
	}
	if setting.TypeOf(t.Source.QueueArguments) == setting.Stream {
		return nil, errors.New("the queue of a shovel from an exchange cannot be a stream")
	}
	q, err := t.namedBuffer(r, c)
	if client.RefusedWith(err, amqp.AccessRefused) {
		q, err = t.serverNamedBuffer(r, c)
	}
	if err != nil {
		return nil, err
	}
	if err := r.Use(t.buffer(c, q.Queue)); err != nil {
		return nil, err
	}
	bind := &amqp.QueueBind{Queue: q.Queue, Exchange: t.Source.Exchange, RoutingKey: t.Source.Key}
	if err := c.Do(bind); err != nil {
		return nil, err
	}
	r.Every(rebindInterval, func() {
		if err := c.Do(bind); err != nil && c.Err() == nil {
			r.Log.Warn().Err(err).Msg("a shovel cannot bind its queue again")
		}
	})
	return q, nil
}

func (t *task) buffer(c *dial.Conn, queue string) link.Buffer {
	return link.Buffer{Definition: t.parameter.Value, Broker: c.Broker(), Queues: []string{queue}, Exchange: t.Source.Exchange, Key: t.Source.Key}
}

func (t *task) namedBuffer(r *link.Run, c *dial.Conn) (*amqp.QueueDeclareOk, error) {
	e := t.Source
	e.Queue = t.bufferName()
	e.Predeclared = false
	if _, expires := e.QueueArguments.Get("x-expires"); expires {
		return ensureQueue(c, e)
	}
	if !r.Stores() {
		e.QueueArguments = e.QueueArguments.With("x-expires", firstExpiry.Milliseconds())
		return ensureQueue(c, e)
	}
	name, err := t.lastingName(r, c)
	if err != nil {
		return nil, err
	}
	e.Queue = name
	e.QueueArguments = e.QueueArguments.With(setting.PurposeArgument, "shovel")
	return ensureQueue(c, e)
}

// lastingName never gives a former buffer's name again, even if its binding is
// wanted again: a request to unbind or delete that one may still be on its way.
func (t *task) lastingName(r *link.Run, c *dial.Conn) (string, error) {
	ofFirstRelease := t.bufferName()
	var last string
	if all := r.Buffers(); len(all) > 0 {
		present := all[len(all)-1]
		last = present.Queues[0]
		isLasting := last != ofFirstRelease && !strings.HasPrefix(last, serverNamedPrefix)
		if isLasting && present.Exchange == t.Source.Exchange && present.Key == t.Source.Key {
			return last, nil
		}
	}
	// A queue's arguments cannot change, so one of the first release becomes a former buffer.
	_, err := c.Inspect(ofFirstRelease)
	if err == nil {
		last = ofFirstRelease
		err = r.Use(t.buffer(c, ofFirstRelease))
	}
	if err != nil && !dial.IsMissing(err) {
		return "", err
	}
	return t.bufferName("lasting", last), nil
}

// bufferName differs for each cluster, shovel and binding.
func (t *task) bufferName(more ...string) string {
	p := t.parameter
	parts := []string{t.topology.GlobalText(topology.ClusterID), p.VHost, p.Name, t.Source.Exchange, t.Source.Key}
	sum := sha256.Sum256(fmt.Appendf(nil, "%q", append(parts, more...)))
	return fmt.Sprintf("shovel: %.50s (%x)", p.Name, sum[:8])
}

// serverNamedBuffer is for a user who has only the rights that RabbitMQ's shovel needs.
func (t *task) serverNamedBuffer(r *link.Run, c *dial.Conn) (*amqp.QueueDeclareOk, error) {
	if !r.Stores() {
		return c.Declare(&amqp.QueueDeclare{Exclusive: true})
	}
	for _, b := range slices.Backward(r.Buffers()) {
		if strings.HasPrefix(b.Queues[0], serverNamedPrefix) && b.Exchange == t.Source.Exchange && b.Key == t.Source.Key {
			q, err := c.Inspect(b.Queues[0])
			if !dial.IsMissing(err) && !client.RefusedWith(err, amqp.ResourceLocked) {
				return q, err
			}
		}
	}
	arguments := t.Source.QueueArguments.With("x-queue-type", string(setting.Classic)) // no other type may be named by the broker
	return c.Declare(&amqp.QueueDeclare{Durable: true, Arguments: arguments})
}
