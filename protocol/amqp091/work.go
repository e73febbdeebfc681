package amqp091

import (
	"errors"
	"sync"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// work is what one read has brought and flush has yet to act on. It is
// pooled, so an idle connection has none.
type work struct {
	publisher *channel
	publishes []vhost.Publish // views into the read buffer
	mandatory []int           // indexes into publishes
	blobs     []record.Blob   // pinned
	batch     vhost.Batch

	settled []unacked
	outcome queue.Outcome
	settler settler
}

var workPool = sync.Pool{New: func() any { return new(work) }}

func (c *conn) startWork() *work {
	if c.work == nil {
		c.work = workPool.Get().(*work)
	}
	return c.work
}

// flush publishes before it settles, as a worker's result should be safe no
// later than the acknowledgement of its task.
func (c *conn) flush() {
	if c.work != nil {
		c.flushPublishes()
		c.flushSettled()
	}
}

func (c *conn) flushPublishes() {
	w := c.work
	ch := w.publisher
	if ch == nil {
		return
	}
	var err error
	if ch.tx != nil {
		err = ch.tx.add(ch, w)
	} else {
		err = ch.publish(w)
	}
	c.unpin(w.blobs)
	clear(w.publishes)
	w.publisher, w.publishes, w.mandatory, w.blobs = nil, w.publishes[:0], w.mandatory[:0], w.blobs[:0]
	if reason := (*amqp.Error)(nil); errors.As(err, &reason) {
		c.flushSettled()
		ch.closeWith(reason, amqp.BasicPublishID)
	}
}

func (c *conn) unpin(blobs []record.Blob) {
	for _, blob := range blobs {
		c.server.Store.Unpin(blob)
	}
}

// pending is the publishes of one read that have yet to be routed.
type pending struct {
	publishes []vhost.Publish
	mandatory []int // indexes into publishes
}

func (w *work) pending() pending { return pending{w.publishes, w.mandatory} }

// skip drops the first count publishes.
func (p *pending) skip(count int) {
	p.publishes = p.publishes[count:]
	for len(p.mandatory) > 0 && p.mandatory[0] < count {
		p.mandatory = p.mandatory[1:]
	}
	for i := range p.mandatory {
		p.mandatory[i] -= count
	}
}

// route moves publishes from rest to batch, until that costs limit. It hands
// back those that are mandatory and reach nothing.
func (ch *channel) route(batch *vhost.Batch, rest *pending, limit int, handBack func(*record.Content)) (added int, err error) {
	batch.From = Connection{ch.conn}.Sender()
	added, err = batch.AddUpTo(ch.conn.vhost, ch.conn.rights().grant, rest.publishes, limit)
	returned := 0
	for _, i := range rest.mandatory {
		if i < added && rest.publishes[i].Targets == 0 {
			handBack(&rest.publishes[i].Content)
			returned++
		}
	}
	ch.countPublishes(rest.publishes[:added], rest.mandatory, returned)
	ch.tracePublishes(rest.publishes[:added])
	rest.skip(added)
	return added, err
}

// publish delivers w's publishes step by step. All but a wide fanout take one.
func (ch *channel) publish(w *work) error {
	c := ch.conn
	rest := w.pending()
	for {
		added, err := ch.route(&w.batch, &rest, c.vhost.Budget().Step(), ch.returnUnroutable)
		if added > 0 {
			ch.deliver(&w.batch, added)
		}
		if err != nil || len(rest.publishes) == 0 {
			return err
		}
		if c.mustHoldBack() {
			c.holdBackBetweenSteps(w)
		}
		if ch.closing || c.interrupted != nil {
			return nil
		}
	}
}

func (ch *channel) deliver(batch *vhost.Batch, count int) {
	var out vhost.Delivered
	if ch.confirming {
		confirm := ch.expectConfirm(count)
		out = batch.Deliver(confirm)
		confirm.Release()
	} else {
		out = batch.Deliver(nil)
	}
	ch.conn.congested = append(ch.conn.congested, out.Congested...)
}

// holdBackBetweenSteps sets w aside, so that nothing that runs during the wait
// flushes it again. If the channel or the connection ends meanwhile, w's other publishes are dropped.
func (c *conn) holdBackBetweenSteps(w *work) {
	c.work = nil
	c.interrupted = c.holdBack()
	c.work = w
	dropsTheRest := c.interrupted != nil || w.publisher.closing
	if dropsTheRest && (w.outcome == queue.Ack || w.outcome == queue.Discard) {
		w.outcome = queue.Requeue // a task must not be done with while its result is dropped
	}
}

func (ch *channel) returnUnroutable(m *record.Content) {
	c := ch.conn
	c.mu.Lock()
	defer c.mu.Unlock()
	c.appendMethod(ch.id, &amqp.BasicReturn{
		Code: amqp.NoRoute, Text: amqp.NoRoute.String(), Exchange: string(m.Exchange), RoutingKey: string(m.RoutingKey),
	})
	c.appendContent(ch.id, m)
}
