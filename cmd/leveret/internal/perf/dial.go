package perf

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	dialTimeout = 10 * time.Second
	closeGrace  = time.Second
)

// errURL says nothing of the URL itself, as any part of a bad one may be the password.
var errURL = errors.New("the URL must look like amqp://USER:PASSWORD@HOST:PORT/VHOST, " +
	"with characters such as / ? # @ % in the user, password and vhost percent-encoded")

// A target is a broker's URL, and a name for it that is safe to print.
type target struct{ url, name string }

func parseTarget(url string) (target, error) {
	uri, err := amqp.ParseURI(url)
	_, rest, hasHost := strings.Cut(url, "://")
	// A slash in a password ends the host early, and the password would be
	// taken for a port and a vhost.
	hostEnd := strings.IndexAny(rest, "/?#")
	if err != nil || !hasHost || hostEnd >= 0 && strings.Contains(rest[hostEnd:], "@") {
		return target{}, errURL
	}
	hostPort := net.JoinHostPort(uri.Host, strconv.Itoa(uri.Port))
	return target{url, fmt.Sprintf("%s (user %q, vhost %q)", hostPort, uri.Username, uri.Vhost)}, nil
}

// A connection has one channel.
type connection struct {
	*amqp.Channel
	client *amqp.Connection
	sock   net.Conn
	// release stops the context from closing the socket.
	release func() bool
}

// dial returns a connection whose socket is closed when ctx ends, as nothing else
// interrupts a call of amqp091-go.
func (t target) dial(ctx context.Context, role string) (*connection, error) {
	c := new(connection)
	config := amqp.Config{Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName("leveret perf " + role)
	config.Dial = func(network, address string) (_ net.Conn, err error) {
		dialer := net.Dialer{Timeout: dialTimeout}
		c.sock, err = dialer.DialContext(ctx, network, address)
		if err != nil {
			return nil, err
		}
		c.release = context.AfterFunc(ctx, c.drop)
		return c.sock, c.sock.SetDeadline(time.Now().Add(dialTimeout)) // lifted after the handshake
	}
	var err error
	c.client, err = amqp.DialConfig(t.url, config)
	if err == nil {
		c.Channel, err = c.client.Channel()
	}
	if err != nil {
		if c.sock != nil {
			c.release()
			c.drop()
		}
		return nil, fmt.Errorf("cannot connect to %s: %w", t.name, err)
	}
	return c, nil
}

func (c *connection) drop() { _ = c.sock.Close() }

// close is polite if it can be: a broker that blocks a publisher does not answer it.
func (c *connection) close() {
	c.release()
	impatience := time.AfterFunc(closeGrace, c.drop)
	defer impatience.Stop()
	_ = c.client.Close() // the figures are in, so a failure changes nothing
}
