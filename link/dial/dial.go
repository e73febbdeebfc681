// Package dial opens the connections of links and of pipes, as their URIs say.
package dial

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/client"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost/setting"
)

// readAhead bounds the deliveries that wait for a link, however large its prefetch.
const readAhead = 16 << 20

// Dialer says how to reach brokers. The zero value reaches all but this one.
type Dialer struct {
	// Network, unless it is nil, takes the place of TCP.
	Network func(ctx context.Context, address string) (net.Conn, error)
	// InProcess returns a connection to this broker.
	InProcess func() (net.Conn, error)
	// ForLinks tells a Leveret not to count what a connection gives back.
	ForLinks bool
}

// Conn is an open connection.
type Conn struct {
	*client.Conn
	URI linkspec.URI

	// types has what TypeOf has learnt, by queue.
	types map[string]setting.QueueType
}

// Dial tries each URI, from a random one on. The broker lists the connection under name.
func (d Dialer) Dial(ctx context.Context, name string, uris []linkspec.URI) (*Conn, error) {
	failure := errors.New("there is no URI to connect to")
	first := rand.N(max(len(uris), 1))
	for i := range uris {
		u := uris[(first+i)%len(uris)]
		c, err := d.dial(ctx, name, u)
		if err == nil {
			return c, nil
		}
		failure = fmt.Errorf("cannot connect to %s: %w", u, err)
		if len(uris) > 1 {
			failure = fmt.Errorf("none of %d URIs answers; %w", len(uris), failure)
		}
	}
	return nil, failure
}

func (d Dialer) dial(ctx context.Context, name string, u linkspec.URI) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, u.ConnectTimeout)
	defer cancel()
	raw, err := d.connect(ctx, u)
	if err != nil {
		return nil, err
	}
	sock, err := secure(ctx, raw, u.TLS)
	if err != nil {
		_ = raw.Close() // err says it all
		return nil, err
	}
	c, err := client.Open(ctx, sock, client.Config{
		VHost:      u.VHost,
		User:       u.User,
		Password:   u.Password,
		Mechanisms: u.Mechanisms,
		Heartbeat:  u.Heartbeat,
		ChannelMax: uint16(u.ChannelMax),
		FrameMax:   uint32(u.FrameMax),
		ReadAhead:  readAhead,
		Properties: amqp.Table{
			{Name: "product", Value: "Leveret"},
			{Name: "version", Value: version.Leveret()},
			{Name: "connection_name", Value: name},
			{Name: "x-ignore-cc", Value: u.IgnoreCC},
			{Name: "x-lasting", Value: u.Lasting},
			{Name: "x-link", Value: d.ForLinks},
		},
	})
	if err != nil {
		return nil, err
	}
	return &Conn{Conn: c, URI: u, types: map[string]setting.QueueType{}}, nil
}

func (d Dialer) connect(ctx context.Context, u linkspec.URI) (net.Conn, error) {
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
func secure(ctx context.Context, sock net.Conn, t *linkspec.TLS) (net.Conn, error) {
	if t == nil {
		return sock, nil
	}
	config, err := socket.ClientTLS(*t).Config()
	if err != nil {
		return nil, err
	}
	secured := tls.Client(sock, config)
	return secured, secured.HandshakeContext(ctx)
}
