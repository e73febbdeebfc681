package server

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

// route adds w's publishes to batch, and hands back those that are mandatory and reach nothing.
func (ch *channel) route(batch *vhost.Batch, w *work, handBack func(*record.Content)) (added int, err error) {
	batch.From = Connection{ch.conn}.Sender()
	added, err = batch.Add(ch.conn.vhost, ch.conn.rights().grant, w.publishes)
	returned := 0
	for _, i := range w.mandatory {
		if i < added && w.publishes[i].Targets == 0 {
			handBack(&w.publishes[i].Content)
			returned++
		}
	}
	ch.countPublishes(w.publishes[:added], w.mandatory, returned)
	ch.tracePublishes(w.publishes[:added])
	return added, err
}

func (ch *channel) publish(w *work) error {
	c := ch.conn
	added, err := ch.route(&w.batch, w, ch.returnUnroutable)
	if added == 0 {
		return err
	}
	var out vhost.Delivered
	if ch.confirming {
		confirm := ch.expectConfirm(added)
		out = w.batch.Deliver(confirm)
		confirm.Release()
	} else {
		out = w.batch.Deliver(nil)
	}
	c.congested = append(c.congested, out.Congested...)
	return err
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
