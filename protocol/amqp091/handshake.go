package amqp091

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/session"
)

// olderProtocolHeader is what some 0-9-1 clients send.
const olderProtocolHeader = "AMQP\x01\x01\x00\x09"

// handshake gathers what a client says of itself, up to connection.open.
type handshake struct {
	*conn
	client session.Client
}

func (c *conn) handshake() error {
	options := &c.server.options
	c.SetTimeLimit(options.HandshakeTimeout)
	if err := c.readProtocolHeader(); err != nil {
		return err
	}
	h := handshake{conn: c}
	c.replyBytes(c.startFrame())
	if err := expect(c, h.logIn); err != nil {
		return err
	}
	c.reply(0, &amqp.ConnectionTune{ChannelMax: options.ChannelMax, FrameMax: c.server.hub.Limits.FrameMax, Heartbeat: options.Heartbeat})
	if err := expect(c, h.tune); err != nil {
		return err
	}
	return expect(c, h.open)
}

func (c *conn) readProtocolHeader() error {
	const size = len(amqp.ProtocolHeader)
	if err := c.Fill(size); err != nil {
		return err
	}
	header := string(c.Unread()[:size])
	c.Take(size)
	if header == amqp.ProtocolHeader || header == olderProtocolHeader {
		return nil
	}
	c.replyBytes([]byte(amqp.ProtocolHeader))
	c.DiscardInput()
	return fmt.Errorf("the client does not speak AMQP 0-9-1: it began with %q", header)
}

// expect hands the next method to handle, if it is the one that handle takes.
func expect[M amqp.Method](c *conn, handle func(M) error) error {
	payload, err := c.nextConnectionMethod()
	if err != nil {
		return session.Refuse(err, 0)
	}
	id := amqp.PeekMethodID(payload)
	m, err := c.decodeMethod(payload)
	switch wanted, isWanted := m.(M); {
	case isWanted:
		err = handle(wanted)
	case id == amqp.ConnectionCloseID:
		err = session.ErrClientClosed
	case err == nil:
		err = amqp.Errorf(amqp.CommandInvalid, "expected %s, got %s", wanted.ID(), id)
	}
	return session.Refuse(err, id)
}

func (c *conn) nextConnectionMethod() (payload []byte, err error) {
	for {
		f, err := c.nextFrame()
		switch {
		case err != nil:
			return nil, err
		case f.Type == amqp.FrameHeartbeat:
		case f.Type == amqp.FrameMethod && f.Channel == 0:
			return f.Payload, nil
		default:
			return nil, amqp.Errorf(amqp.UnexpectedFrame, "only connection methods on channel 0 may come before connection.open")
		}
	}
}

func isTrue(t amqp.Table, name string) bool {
	value, _ := t.Get(name)
	return value == true
}

func (h *handshake) logIn(m *amqp.ConnectionStartOk) error {
	value, _ := m.ClientProperties.Get("capabilities")
	can, _ := value.(amqp.Table)
	sasl, _ := h.Session.SASL()
	user, password, err := auth.ReadResponse(sasl, m.Mechanism, m.Response)
	if err != nil {
		return err
	}
	if err := h.Session.LogIn(m.Mechanism, user, password); err != nil {
		if !isTrue(can, "authentication_failure_close") {
			return err // it has no reply code, so the socket is closed without a word
		}
		h.Session.Log(zerolog.WarnLevel).Msg(err.Error())
		return session.Refuse(amqp.Errorf(amqp.AccessRefused,
			"Login was refused using authentication mechanism %s. Check the user name and password; the broker's log has the cause.",
			m.Mechanism), 0)
	}
	h.hearsBlocked = isTrue(can, "connection.blocked")
	h.client.HearsCancels = isTrue(can, "consumer_cancel_notify")
	h.client.IgnoresCC = isTrue(m.ClientProperties, "x-ignore-cc")
	h.client.Lasting = isTrue(m.ClientProperties, "x-lasting")
	h.client.IsBlameless = isTrue(m.ClientProperties, "x-link")
	h.client.Properties = slices.Clone(m.ClientProperties.Append(nil)) // without its spare capacity
	return nil
}

func (h *handshake) tune(m *amqp.ConnectionTuneOk) error {
	offeredFrames := h.server.hub.Limits.FrameMax
	offeredChannels := h.server.options.ChannelMax
	frames := cmp.Or(m.FrameMax, offeredFrames)
	channels := cmp.Or(m.ChannelMax, offeredChannels)
	switch {
	case frames < amqp.FrameMinSize || frames > offeredFrames:
		return amqp.Errorf(amqp.NotAllowed, "negotiated frame_max = %d is outside %d to %d", frames, amqp.FrameMinSize, offeredFrames)
	case channels > offeredChannels:
		return amqp.Errorf(amqp.NotAllowed, "negotiated channel_max = %d is higher than the maximum allowed value (%d)", channels, offeredChannels)
	}
	h.frameMax = int(frames)
	h.channelMax = channels
	h.client.FrameMax = h.frameMax
	h.client.ChannelMax = h.channelMax
	h.client.Heartbeat = time.Duration(m.Heartbeat) * time.Second
	h.StartHeartbeats(h.client.Heartbeat)
	return nil
}

func (h *handshake) open(m *amqp.ConnectionOpen) error {
	if err := h.Session.Open(m.VirtualHost, h.client); err != nil {
		return err
	}
	h.SetTimeLimit(0)
	h.reply(0, &amqp.ConnectionOpenOk{})
	return nil
}
