package client

import (
	"cmp"
	"context"
	"crypto/tls"
	"fmt"
	"math"
	"net"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
)

const (
	// usualFrameMax is for a broker that sets no limit.
	usualFrameMax    = 128 << 10
	defaultReadAhead = 1 << 20
)

// Config says who logs in, and how the connection behaves.
type Config struct {
	VHost, User, Password string
	// Mechanisms are PLAIN, AMQPLAIN or EXTERNAL, in any case and in order of preference. With none, it is PLAIN.
	Mechanisms []string
	// Properties are told to the broker, such as product and connection_name.
	Properties amqp.Table
	// Heartbeat is in whole seconds, or 0 for none. A broker that is silent for two ends the connection.
	Heartbeat time.Duration
	// ChannelMax and FrameMax, unless they are 0, lower the broker's limits.
	ChannelMax uint16
	FrameMax   uint32
	// ReadAhead is how many bytes of deliveries may wait in the inboxes, with one message more. The default is 1 MiB.
	ReadAhead int
	// ReplyTimeout, unless it is 0, ends the connection when a call has had no answer for that long.
	ReplyTimeout time.Duration
}

// Dial connects over TCP, with TLS unless secure is nil, and logs in.
func Dial(ctx context.Context, hostPort string, secure *tls.Config, config Config) (*Conn, error) {
	dial := new(net.Dialer).DialContext
	if secure != nil {
		dial = (&tls.Dialer{Config: secure}).DialContext
	}
	sock, err := dial(ctx, "tcp", hostPort)
	if err != nil {
		return nil, err
	}
	return Open(ctx, sock, config)
}

// Open logs in over a socket, which it owns from then on. ctx bounds only the handshake.
func Open(ctx context.Context, sock net.Conn, config Config) (*Conn, error) {
	config.ReadAhead = cmp.Or(config.ReadAhead, defaultReadAhead)
	c := &Conn{sock: sock, config: config, done: make(chan struct{}), channels: map[uint16]*Channel{}}
	c.room.L = &c.mu
	c.out.init(sock, c.fail)
	in := newReader(c)

	stopCutting := context.AfterFunc(ctx, c.Cut)
	err := c.handshake(in)
	wasCut := !stopCutting()
	if wasCut {
		err = fmt.Errorf("the handshake did not finish: %w", ctx.Err())
	}
	if err != nil {
		c.fail(err)
		return nil, err
	}
	if c.config.Heartbeat > 0 {
		in.silence = 2 * c.config.Heartbeat
		go c.beat()
	}
	go in.run()
	return c, nil
}

func (c *Conn) handshake(in *reader) error {
	c.out.post([]byte(amqp.ProtocolHeader))
	start, err := expect[*amqp.ConnectionStart](in)
	if err != nil {
		return fmt.Errorf("it does not greet as AMQP 0-9-1 does: %w", err)
	}
	c.Server = start.ServerProperties
	login, err := c.config.login(start.Mechanisms)
	if err != nil {
		return err
	}
	c.out.post(amqp.AppendMethod(nil, 0, login))
	offer, err := expect[*amqp.ConnectionTune](in)
	if err != nil {
		return err
	}
	c.out.post(amqp.AppendMethod(nil, 0, c.tune(offer)))
	c.out.post(amqp.AppendMethod(nil, 0, &amqp.ConnectionOpen{VirtualHost: c.config.VHost}))
	_, err = expect[*amqp.ConnectionOpenOk](in)
	return err
}

// login answers with the first of our mechanisms that the broker offers.
func (config *Config) login(offered string) (*amqp.ConnectionStartOk, error) {
	capabilities := amqp.Table{
		{Name: "authentication_failure_close", Value: true},
		{Name: "basic.nack", Value: true},
		{Name: "connection.blocked", Value: true},
		{Name: "consumer_cancel_notify", Value: true},
		{Name: "publisher_confirms", Value: true},
	}
	responses := map[string]string{
		"PLAIN":    "\x00" + config.User + "\x00" + config.Password,
		"AMQPLAIN": string(amqp.Table{{Name: "LOGIN", Value: config.User}, {Name: "PASSWORD", Value: config.Password}}.Append(nil)),
		"EXTERNAL": "",
	}
	wanted := config.Mechanisms
	if len(wanted) == 0 {
		wanted = []string{"PLAIN"}
	}
	for _, name := range wanted {
		name = strings.ToUpper(name)
		response, known := responses[name]
		if known && slices.Contains(strings.Fields(offered), name) {
			properties := config.Properties.With("capabilities", capabilities)
			return &amqp.ConnectionStartOk{ClientProperties: properties, Mechanism: name, Response: response, Locale: "en_US"}, nil
		}
	}
	return nil, fmt.Errorf("the broker offers the login mechanisms %s, and not %s", offered, strings.Join(wanted, " or "))
}

// tune takes the lower of each two limits, of which 0 is none.
func (c *Conn) tune(offer *amqp.ConnectionTune) *amqp.ConnectionTuneOk {
	c.channelMax = min(cmp.Or(offer.ChannelMax, math.MaxUint16), cmp.Or(c.config.ChannelMax, math.MaxUint16))
	frameMax := min(cmp.Or(offer.FrameMax, usualFrameMax), cmp.Or(c.config.FrameMax, maxFrame), maxFrame)
	c.frameMax = int(max(frameMax, amqp.FrameMinSize))
	seconds := uint16(c.config.Heartbeat / time.Second)
	seconds = min(seconds, cmp.Or(offer.Heartbeat, seconds))
	c.config.Heartbeat = time.Duration(seconds) * time.Second
	return &amqp.ConnectionTuneOk{ChannelMax: c.channelMax, FrameMax: uint32(c.frameMax), Heartbeat: seconds}
}

// expect reads the next step of the handshake.
func expect[M amqp.Method](in *reader) (wanted M, err error) {
	f, err := in.frame()
	if err != nil {
		return wanted, err
	}
	if f.Type != amqp.FrameMethod {
		return wanted, errMisplacedContent
	}
	m, err := amqp.DecodeMethod(f.Payload)
	if err != nil {
		return wanted, err
	}
	if refusal, ok := m.(*amqp.ConnectionClose); ok {
		return wanted, in.conn.refused(refusal)
	}
	wanted, ok := m.(M)
	if !ok {
		return wanted, fmt.Errorf("the broker sent %s where %s was due", m.ID(), wanted.ID())
	}
	return wanted, nil
}
