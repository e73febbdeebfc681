package crashtest

import (
	"context"
	"errors"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// client is a connection to one node, with one channel at a time, and that
// node's HTTP API. It is dropped when its context ends.
type client struct {
	*amqp.Connection
	API
	ch      *amqp.Channel
	sock    *socket
	release func() bool
}

// socket can misbehave as a client's does.
type socket struct {
	net.Conn
	// deafFor is how long the next read waits before it begins.
	deafFor atomic.Int64
	// bytesLeft, while it is positive, is how much more is written before the socket closes.
	bytesLeft atomic.Int64
}

func (s *socket) Read(p []byte) (int, error) {
	time.Sleep(time.Duration(s.deafFor.Swap(0)))
	return s.Conn.Read(p)
}

func (s *socket) Write(p []byte) (int, error) {
	if s.bytesLeft.Load() > 0 && s.bytesLeft.Add(-int64(len(p))) <= 0 {
		return 0, errors.Join(errHangUp, s.Close())
	}
	return s.Conn.Write(p)
}

// dial connects to any of the site's nodes, and opens a channel.
func dial(ctx context.Context, site Site, random *rand.Rand) (*client, error) {
	nodes := site.Nodes()
	node := nodes[random.IntN(len(nodes))]
	sock, err := site.Dial(ctx, node.AMQP)
	if err != nil {
		return nil, err
	}
	c := &client{API: API{ctx, site, node}, sock: &socket{Conn: sock}}
	c.release = context.AfterFunc(ctx, func() { _ = sock.Close() })
	c.Connection, err = amqp.Open(c.sock, amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/", Locale: "en_US",
	})
	if err == nil {
		err = c.newChannel()
	}
	if err != nil {
		c.drop()
		return nil, err
	}
	return c, nil
}

func (c *client) newChannel() (err error) {
	c.ch, err = c.Channel()
	return err
}

// drop ends the connection without a word.
func (c *client) drop() {
	c.release()
	_ = c.sock.Close() // it may be closed already
}

// close ends the channel in good order. Unlike the library's Close, it fails if
// the channel was closed already, so that nil means a close-ok.
func (c *client) close() error {
	closed := c.ch.NotifyClose(make(chan *amqp.Error, 1))
	if c.ch.IsClosed() {
		return amqp.ErrClosed
	}
	if err := c.ch.Close(); err != nil {
		return err
	}
	if reason := <-closed; reason != nil {
		return reason
	}
	return nil
}

// count returns a queue's ready messages.
func (c *client) count(name string) (int, error) {
	q, err := c.ch.QueueDeclarePassive(name, true, false, false, false, nil)
	return q.Messages, err
}

// hasQueue leaves the client with an open channel either way.
func (c *client) hasQueue(name string) (bool, error) {
	_, err := c.count(name)
	if isRefusal(err, amqp.NotFound) {
		return false, c.newChannel()
	}
	return err == nil, err
}

func isRefusal(err error, code int) bool {
	var refusal *amqp.Error
	return errors.As(err, &refusal) && refusal.Code == code
}

// withClient makes the calls of use fail if the broker hangs.
func withClient(site Site, random *rand.Rand, use func(*client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 4*Patience)
	defer cancel()
	c, err := dial(ctx, site, random)
	if err != nil {
		return err
	}
	defer c.drop()
	return use(c)
}

// Await asks until done says yes or fails, and reports false if Patience runs out.
func Await(done func() (bool, error)) (bool, error) {
	deadline := time.Now().Add(Patience)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 100*time.Millisecond) {
		if ok, err := done(); ok || err != nil || time.Now().After(deadline) {
			return ok, err
		}
		time.Sleep(pause)
	}
}

// await is Await, with an error for what does not happen.
func await(failure string, done func() (bool, error)) error {
	ok, err := Await(done)
	if !ok && err == nil {
		return errors.New(failure)
	}
	return err
}
