package migrate

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/internal/version"
)

const (
	dialTimeout  = 15 * time.Second
	replyTimeout = time.Minute
	heartbeat    = 20 * time.Second
	// After lingering this long, a fetch from a stream ends at the first lull.
	linger, lull = 2 * time.Second, 20 * time.Millisecond
)

// address says where the source listens for AMQP, and who logs in.
type address struct {
	hostPort       string
	tls            *tls.Config // nil for none
	user, password string
}

// String has no login.
func (a address) String() string {
	if a.tls != nil {
		return "amqps://" + a.hostPort
	}
	return "amqp://" + a.hostPort
}

// sourceConn is a connection to one of the source's vhosts, for one goroutine.
type sourceConn struct {
	*client.Conn
	// channel is nil once its end has been reported, so no delivery's tag is ever used on the next.
	channel *client.Channel
	fetches int
}

func (a address) dial(ctx context.Context, vhost string) (*sourceConn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	conn, err := client.Dial(ctx, a.hostPort, a.tls, client.Config{
		VHost: vhost, User: a.user, Password: a.password, Heartbeat: heartbeat, ReplyTimeout: replyTimeout,
		Properties: amqp.Table{
			{Name: "product", Value: leveret}, {Name: "version", Value: version.Leveret()}, {Name: "connection_name", Value: "leveret migrate"},
		},
	})
	if err != nil {
		return nil, fmt.Errorf("cannot connect to %s: %w", a, err)
	}
	return &sourceConn{Conn: conn}, nil
}

func (c *sourceConn) broken() bool { return c.Err() != nil }

// hangUp gives back what is not acknowledged. If it fails, messages at worst come again.
func (c *sourceConn) hangUp() {
	if c.channel != nil {
		_ = c.channel.Close()
	}
	_ = c.Close()
}

func (c *sourceConn) call(request amqp.Method) (answer amqp.Method, err error) {
	if c.channel == nil {
		c.channel, err = c.Channel()
		if err != nil {
			return nil, err
		}
	}
	answer, err = c.channel.Call(request)
	if err != nil {
		c.channel = nil
	}
	return answer, err
}

// look returns a queue's counts.
func (c *sourceConn) look(queue string) (ready int64, consumers int, err error) {
	answer, err := c.call(&amqp.QueueDeclare{Queue: queue, Passive: true})
	if err != nil {
		return 0, 0, err
	}
	counts := answer.(*amqp.QueueDeclareOk)
	return int64(counts.MessageCount), int(counts.ConsumerCount), nil
}

// request asks for some messages. None is acknowledged before the fetch ends,
// so the source never sends more than count.
type request struct {
	queue string
	count uint16
	// byGet makes no consumer, whose end would delete an auto-delete queue.
	byGet bool
	// offset, for a stream, is where to start.
	offset any
	// first and between are how long a silence ends the fetch.
	first, between time.Duration
}

// fetch hands over each message as it comes. After an error, those that came before it have been handed over.
func (c *sourceConn) fetch(r request, take func(*client.Event)) error {
	if _, err := c.call(&amqp.BasicQos{PrefetchCount: r.count}); err != nil {
		return err
	}
	if r.byGet {
		return c.get(r, take)
	}
	return c.consume(r, take)
}

func (c *sourceConn) get(r request, take func(*client.Event)) error {
	for range r.count {
		if err := c.channel.Send(&amqp.BasicGet{Queue: r.queue}); err != nil {
			return err
		}
		e, err := c.receiveAnswer()
		if err != nil || e.Tag == 0 {
			return err
		}
		take(&e)
	}
	return nil
}

func (c *sourceConn) consume(r request, take func(*client.Event)) error {
	// A quorum queue would take a tag that still holds messages for the same consumer.
	c.fetches++
	tag := fmt.Sprint("leveret-migrate-", c.fetches)
	consume := &amqp.BasicConsume{Queue: r.queue, ConsumerTag: tag}
	if r.offset != nil {
		consume.Arguments = amqp.Table{{Name: offsetHeader, Value: r.offset}}
	}
	// A message can be here although the connection ends before the answer is read.
	channel := c.channel
	if _, err := c.call(consume); err != nil {
		return takeRest(channel, take)
	}
	c.receive(r, take)
	if err := channel.Send(&amqp.BasicCancel{ConsumerTag: tag}); err != nil {
		return takeRest(channel, take)
	}
	for {
		e, err := c.receiveAnswer()
		if _, ended := e.Method.(*amqp.BasicCancelOk); ended || err != nil {
			return err
		}
		if e.Tag != 0 {
			take(&e)
		}
	}
}

// receive ends at the count, a silence, the source's cancel or the channel's end.
func (c *sourceConn) receive(r request, take func(*client.Event)) {
	patience := r.first
	var firstAt time.Time
	for received := range r.count {
		e, err := c.channel.Receive(patience)
		if err != nil || e.Tag == 0 {
			return
		}
		take(&e)
		if received == 0 {
			firstAt = time.Now()
		}
		patience = r.between
		if r.offset != nil && time.Since(firstAt) > linger { // a stream that is being published to would never fall silent
			patience = lull
		}
	}
}

// takeRest is for a channel that has ended, and returns why.
func takeRest(channel *client.Channel, take func(*client.Event)) error {
	for {
		e, found, err := channel.Poll()
		if !found {
			return err
		}
		if e.Tag != 0 {
			take(&e)
		}
	}
}

// receiveAnswer cuts a connection that gives none, as it could come at any later time.
func (c *sourceConn) receiveAnswer() (client.Event, error) {
	e, err := c.channel.Receive(replyTimeout)
	if errors.Is(err, client.ErrTimeout) {
		c.Cut()
	}
	return e, err
}

// ack acknowledges one message, or with earlier also all before it.
func (c *sourceConn) ack(tag uint64, earlier bool) error {
	return c.settle(&amqp.BasicAck{DeliveryTag: tag, Multiple: earlier})
}

// giveBack requeues a message, and all before it that are not acknowledged.
func (c *sourceConn) giveBack(tag uint64) error {
	return c.settle(&amqp.BasicNack{DeliveryTag: tag, Multiple: true, Requeue: true})
}

func (c *sourceConn) settle(m amqp.Method) error {
	if c.channel == nil {
		return client.ErrClosed
	}
	return c.channel.Send(m)
}
