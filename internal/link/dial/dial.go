// Package dial opens the connections of links: amqp091-go's, over a stream
// that gathers writes and bounds what is read ahead.
package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"sync/atomic"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/link/spec"
	"github.com/leveret/leveret/internal/transport"
	"github.com/leveret/leveret/internal/version"
)

// closeTimeout is how long a broker has to answer a close.
const closeTimeout = 3 * time.Second

// Dialer says how to reach brokers. The zero value reaches all but this one.
type Dialer struct {
	// Network, unless it is nil, takes the place of TCP.
	Network func(ctx context.Context, address string) (net.Conn, error)
	// InProcess returns a connection to this broker.
	InProcess func() (net.Conn, error)
}

// Conn is an open connection.
type Conn struct {
	*amqp091.Connection
	URI spec.URI

	stream  *stream
	blocked atomic.Pointer[string]
}

// Dial tries each URI, from a random one on. The broker lists the connection under name.
func (d Dialer) Dial(ctx context.Context, name string, uris []spec.URI) (*Conn, error) {
	failure := errors.New("there is no URI to connect to")
	first := rand.N(max(len(uris), 1))
	for i := range uris {
		u := uris[(first+i)%len(uris)]
		c, err := d.dial(ctx, name, u)
		if err == nil {
			return c, nil
		}
		if failure = fmt.Errorf("cannot connect to %s: %w", u, err); len(uris) > 1 {
			failure = fmt.Errorf("none of %d URIs answers; %w", len(uris), failure)
		}
	}
	return nil, failure
}

func (d Dialer) dial(ctx context.Context, name string, u spec.URI) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, u.ConnectTimeout)
	defer cancel()
	raw, err := d.connect(ctx, u)
	if err != nil {
		return nil, err
	}
	c := &Conn{URI: u}
	sock, err := secure(ctx, raw, u.TLS)
	if err != nil {
		_ = raw.Close() // err says it all
		return nil, err
	}
	c.stream = newStream(sock, raw)
	spare := context.AfterFunc(ctx, c.Cut)
	c.Connection, err = amqp091.Open(c.stream, amqp091.Config{
		SASL: logins(u), Vhost: u.VHost, Heartbeat: u.Heartbeat, ChannelMax: uint16(u.ChannelMax), FrameSize: u.FrameMax, Locale: "en_US",
		Properties: amqp091.Table{"product": "Leveret", "version": version.Leveret(), "connection_name": name, "x-ignore-cc": u.IgnoreCC},
	})
	if !spare() {
		err = fmt.Errorf("the handshake did not finish: %w", ctx.Err())
	}
	if err != nil {
		c.Cut()
		return nil, err
	}
	go c.followBlocks(c.NotifyBlocked(make(chan amqp091.Blocking, 1)))
	return c, nil
}

func (d Dialer) connect(ctx context.Context, u spec.URI) (net.Conn, error) {
	switch {
	case ctx.Err() != nil:
		return nil, ctx.Err()
	case u.InProcess() && d.InProcess == nil:
		return nil, errors.New("the URI names no host")
	case u.InProcess():
		return d.InProcess()
	case d.Network != nil:
		return d.Network(ctx, u.Host)
	}
	return new(net.Dialer).DialContext(ctx, "tcp", u.Host)
}

// secure reads the files each time, so a renewed certificate is used at the next connection.
func secure(ctx context.Context, sock net.Conn, t *spec.TLS) (net.Conn, error) {
	if t == nil {
		return sock, nil
	}
	config, err := transport.ClientTLS(*t).Config()
	if err != nil {
		return nil, err
	}
	client := tls.Client(sock, config)
	return client, client.HandshakeContext(ctx)
}

func logins(u spec.URI) (all []amqp091.Authentication) {
	for _, name := range u.Mechanisms {
		switch name {
		case "external":
			all = append(all, &amqp091.ExternalAuth{})
		case "amqplain":
			all = append(all, &amqp091.AMQPlainAuth{Username: u.User, Password: u.Password})
		default:
			all = append(all, &amqp091.PlainAuth{Username: u.User, Password: u.Password})
		}
	}
	return all
}

func (c *Conn) followBlocks(changes <-chan amqp091.Blocking) {
	for b := range changes {
		if b.Active {
			c.blocked.Store(&b.Reason)
		} else {
			c.blocked.Store(nil)
		}
	}
}

// Blocked returns why the broker takes no publishes, or "" if it does.
func (c *Conn) Blocked() string {
	if reason := c.blocked.Load(); reason != nil {
		return *reason
	}
	return ""
}

// Close returns nil only if the broker has taken all that was sent. It does not wait long for that.
func (c *Conn) Close() error {
	defer c.Cut()
	defer time.AfterFunc(closeTimeout, c.Cut).Stop()
	c.stream.dropDeliveries()
	return c.Connection.Close()
}

// Cut ends the connection at once, and with it every call that waits on it.
func (c *Conn) Cut() { c.stream.cut(net.ErrClosed) }

// BoundDeliveries stops reading while many bytes of bodies have arrived that
// are not reported as taken. The library would hold a whole prefetch of them,
// however large. The connection must have one consumer, until lift is called.
func (c *Conn) BoundDeliveries() (taken func(bodyBytes int), lift func()) {
	c.stream.bound(true)
	return c.stream.taken, func() { c.stream.bound(false) }
}

// Table converts the arguments of a queue, a binding or a consumer.
func Table(from amqp.Table) amqp091.Table {
	table := make(amqp091.Table, len(from))
	for _, f := range from {
		table[f.Name] = fieldValue(f.Value)
	}
	return table
}

func fieldValue(value any) any {
	switch v := value.(type) {
	case amqp.Table:
		return Table(v)
	case []any:
		array := make([]any, len(v))
		for i := range v {
			array[i] = fieldValue(v[i])
		}
		return array
	case amqp.Decimal:
		return amqp091.Decimal{Scale: v.Scale, Value: int32(v.Value)}
	case amqp.Timestamp:
		return time.Unix(int64(v), 0)
	}
	return value
}
