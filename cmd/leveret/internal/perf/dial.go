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

// A link is a connection with one channel.
type link struct {
	*amqp.Channel
	conn *amqp.Connection
	sock net.Conn
	// release stops the context from closing the socket.
	release func() bool
}

// dial returns a link whose socket is closed when ctx ends, as nothing else
// interrupts a call of amqp091-go.
func (t target) dial(ctx context.Context, role string) (*link, error) {
	l := new(link)
	config := amqp.Config{Properties: amqp.NewConnectionProperties()}
	config.Properties.SetClientConnectionName("leveret perf " + role)
	config.Dial = func(network, address string) (_ net.Conn, err error) {
		if l.sock, err = (&net.Dialer{Timeout: dialTimeout}).DialContext(ctx, network, address); err != nil {
			return nil, err
		}
		l.release = context.AfterFunc(ctx, l.drop)
		return l.sock, l.sock.SetDeadline(time.Now().Add(dialTimeout)) // lifted after the handshake
	}
	var err error
	if l.conn, err = amqp.DialConfig(t.url, config); err == nil {
		l.Channel, err = l.conn.Channel()
	}
	if err != nil {
		if l.sock != nil {
			l.release()
			l.drop()
		}
		return nil, fmt.Errorf("cannot connect to %s: %w", t.name, err)
	}
	return l, nil
}

func (l *link) drop() { _ = l.sock.Close() }

// close is polite if it can be: a broker that blocks a publisher does not answer it.
func (l *link) close() {
	l.release()
	defer time.AfterFunc(closeGrace, l.drop).Stop()
	_ = l.conn.Close() // the figures are in, so a failure changes nothing
}
