// Package source takes messages from the broker that is being left, over AMQP
// 0-9-1. It is built on package amqp and not on amqp091-go, which decodes
// properties, so that cluster-id, a priority of 0 and empty values would not
// arrive, and which buffers all that is prefetched, whatever its size.
package source

import (
	"bufio"
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"os"
	"sync"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/verbatim"
	"github.com/leveret/leveret/internal/version"
)

const (
	dialTimeout  = 15 * time.Second
	replyTimeout = time.Minute
	closeTimeout = 5 * time.Second
	heartbeat    = 20 * time.Second
	usualFrame   = 128 << 10
	maxFrame     = verbatim.MaxProperties + 64
	channel      = 1
)

// Address says where a broker listens, and who logs in.
type Address struct {
	HostPort       string
	TLS            *tls.Config // nil for none
	User, Password string
}

// String has no login.
func (a Address) String() string {
	if a.TLS != nil {
		return "amqps://" + a.HostPort
	}
	return "amqp://" + a.HostPort
}

// Refusal is the broker's reason for closing the channel or the connection.
type Refusal struct {
	Code amqp.Code
	Text string
}

func (r *Refusal) Error() string { return r.Text }

// Conn is a connection with one channel, for one goroutine. It reads only when
// asked, so a slow target holds the broker back.
type Conn struct {
	sock    net.Conn
	in      *bufio.Reader
	writing sync.Mutex
	stop    chan struct{}
	beating sync.WaitGroup

	channelOpen bool
	broken      error
	round       round
	rounds      int
}

// Dial logs in to a vhost.
func Dial(ctx context.Context, to Address, vhost string) (*Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, dialTimeout)
	defer cancel()
	dial := new(net.Dialer).DialContext
	if to.TLS != nil {
		dial = (&tls.Dialer{Config: to.TLS}).DialContext
	}
	sock, err := dial(ctx, "tcp", to.HostPort)
	if err == nil {
		c := &Conn{sock: sock, in: bufio.NewReaderSize(sock, maxFrame+amqp.FrameOverhead), stop: make(chan struct{})}
		keep := context.AfterFunc(ctx, func() { _ = sock.Close() })
		if err = c.handshake(to, vhost); keep() && err == nil {
			c.beating.Go(c.beat)
			return c, nil
		}
		_ = sock.Close()
	}
	return nil, fmt.Errorf("cannot connect to %s: %w", to, cmp.Or(ctx.Err(), err))
}

func (c *Conn) handshake(to Address, vhost string) error {
	if err := c.write([]byte(amqp.ProtocolHeader)); err != nil {
		return err
	}
	if _, err := await[*amqp.ConnectionStart](c); err != nil {
		return fmt.Errorf("it does not greet as AMQP 0-9-1 does: %w", err)
	}
	tune, err := call[*amqp.ConnectionTune](c, 0, &amqp.ConnectionStartOk{
		Mechanism: "PLAIN", Response: "\x00" + to.User + "\x00" + to.Password, Locale: "en_US",
		ClientProperties: amqp.Table{
			{Name: "product", Value: "Leveret"}, {Name: "version", Value: version.Leveret()}, {Name: "connection_name", Value: "leveret migrate"},
			{Name: "capabilities", Value: amqp.Table{{Name: "authentication_failure_close", Value: true}, {Name: "basic.nack", Value: true}}},
		},
	})
	if err != nil {
		return err
	}
	frameMax := min(cmp.Or(tune.FrameMax, usualFrame), maxFrame)
	if err := c.send(0, &amqp.ConnectionTuneOk{ChannelMax: channel, FrameMax: frameMax, Heartbeat: uint16(heartbeat / time.Second)}); err != nil {
		return err
	}
	_, err = call[*amqp.ConnectionOpenOk](c, 0, &amqp.ConnectionOpen{VirtualHost: vhost})
	return err
}

func (c *Conn) beat() {
	ticker := time.NewTicker(heartbeat / 2)
	defer ticker.Stop()
	for {
		select {
		case <-ticker.C:
			_ = c.write(amqp.AppendHeartbeat(nil)) // the next read finds a broken socket too
		case <-c.stop:
			return
		}
	}
}

// Broken reports whether the connection is of no more use.
func (c *Conn) Broken() bool { return c.broken != nil }

// Close gives back what is not acknowledged.
func (c *Conn) Close() {
	cut := time.AfterFunc(closeTimeout, func() { _ = c.sock.Close() })
	defer cut.Stop()
	if c.channelOpen {
		_, _ = call[*amqp.ChannelCloseOk](c, channel, &amqp.ChannelClose{Code: 200}) // at worst, messages come again
	}
	_, _ = call[*amqp.ConnectionCloseOk](c, 0, &amqp.ConnectionClose{Code: 200})
	close(c.stop)
	_ = c.sock.Close()
	c.beating.Wait()
}

func (c *Conn) write(frames []byte) error {
	c.writing.Lock()
	defer c.writing.Unlock()
	if err := c.sock.SetWriteDeadline(time.Now().Add(replyTimeout)); err != nil {
		return err
	}
	_, err := c.sock.Write(frames)
	return err
}

func (c *Conn) fail(err error) error {
	c.broken = cmp.Or(c.broken, err)
	return c.broken
}

func (c *Conn) send(on uint16, m amqp.Method) error {
	if c.broken != nil {
		return c.broken
	}
	return c.fail(c.write(amqp.AppendMethod(nil, on, m)))
}

// errQuiet leaves the connection sound.
var errQuiet = errors.New("the source did not answer in time")

// frame skips heartbeats. Its payload lasts until the next call.
func (c *Conn) frame(wait time.Duration) (amqp.Frame, error) {
	var deadline time.Time
	for c.broken == nil {
		buffered, _ := c.in.Peek(c.in.Buffered())
		f, size, err := amqp.ParseFrame(buffered, maxFrame)
		switch {
		case err != nil:
		case size <= len(buffered):
			if _, err = c.in.Discard(size); f.Type != amqp.FrameHeartbeat {
				return f, err
			}
		case deadline.IsZero():
			deadline = time.Now().Add(wait)
			err = c.sock.SetReadDeadline(deadline)
		default:
			if _, err = c.in.Peek(size); errors.Is(err, os.ErrDeadlineExceeded) {
				return f, errQuiet
			}
		}
		c.broken = err
	}
	return amqp.Frame{}, c.broken
}

// content returns the payload of a frame that is due.
func (c *Conn) content(wanted amqp.FrameType) ([]byte, error) {
	f, err := c.frame(replyTimeout)
	if err == nil && f.Type != wanted {
		err = fmt.Errorf("the source sent a frame of type %d where %d was due", f.Type, wanted)
	}
	return f.Payload, c.fail(err)
}

// method returns a close as a Refusal.
func (c *Conn) method(wait time.Duration) (amqp.Method, error) {
	f, err := c.frame(wait)
	if err != nil {
		return nil, err
	} else if f.Type != amqp.FrameMethod {
		return nil, c.fail(errors.New("the source sent content where a method was due"))
	}
	m, err := amqp.DecodeMethod(f.Payload)
	switch m := m.(type) {
	case *amqp.ConnectionClose:
		_ = c.write(amqp.AppendMethod(nil, 0, &amqp.ConnectionCloseOk{})) // its reason matters more
		return nil, c.fail(&Refusal{m.Code, m.Text})
	case *amqp.ChannelClose:
		c.channelOpen = false
		return nil, cmp.Or[error](c.send(channel, &amqp.ChannelCloseOk{}), &Refusal{m.Code, m.Text})
	}
	return m, c.fail(err)
}

func await[M amqp.Method](c *Conn) (wanted M, err error) {
	m, err := c.method(replyTimeout)
	if errors.Is(err, errQuiet) {
		return wanted, c.fail(err)
	} else if err != nil {
		return wanted, err
	}
	wanted, ok := m.(M)
	if !ok {
		return wanted, c.fail(fmt.Errorf("the source sent %s where %s was due", m.ID(), wanted.ID()))
	}
	return wanted, nil
}

func call[M amqp.Method](c *Conn, on uint16, request amqp.Method) (answer M, err error) {
	if on == channel && !c.channelOpen {
		c.channelOpen = true
		if _, err := call[*amqp.ChannelOpenOk](c, channel, &amqp.ChannelOpen{}); err != nil {
			return answer, err
		}
	}
	if err := c.send(on, request); err != nil {
		return answer, err
	}
	return await[M](c)
}
