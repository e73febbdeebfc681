package crashtest

import (
	"context"
	"net"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// client is a connection that can be dropped without a word.
type client struct {
	*amqp.Connection
	sock    *net.TCPConn
	release func() bool
}

// dial returns a client that is dropped when ctx ends.
func dial(ctx context.Context, address string) (*client, error) {
	sock, err := new(net.Dialer).DialContext(ctx, "tcp", address)
	if err != nil {
		return nil, err
	}
	c := &client{sock: sock.(*net.TCPConn)}
	c.release = context.AfterFunc(ctx, c.reset)
	c.Connection, err = amqp.Open(sock, amqp.Config{
		SASL: []amqp.Authentication{&amqp.PlainAuth{Username: "guest", Password: "guest"}}, Vhost: "/", Locale: "en_US",
	})
	if err != nil {
		c.drop()
		return nil, err
	}
	return c, nil
}

func (c *client) drop() {
	c.release()
	c.reset()
}

// reset leaves no socket in TIME_WAIT, of which a long run would have too many.
func (c *client) reset() {
	_ = c.sock.SetLinger(0) // either fails only if the socket is closed already
	_ = c.sock.Close()
}

// withChannel lends use a channel, and makes its calls fail if the broker hangs.
func withChannel(address string, use func(*client, *amqp.Channel) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*Patience)
	defer cancel()
	c, err := dial(ctx, address)
	if err != nil {
		return err
	}
	defer c.drop()
	ch, err := c.Channel()
	if err != nil {
		return err
	}
	return use(c, ch)
}

// Await asks until done says yes or fails, and reports false if Patience runs out.
func Await(done func() (bool, error)) (bool, error) {
	deadline := time.Now().Add(Patience)
	for pause := 100 * time.Microsecond; ; pause = min(2*pause, 10*time.Millisecond) {
		if ok, err := done(); ok || err != nil || time.Now().After(deadline) {
			return ok, err
		}
		time.Sleep(pause)
	}
}
