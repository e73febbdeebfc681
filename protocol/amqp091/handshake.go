package amqp091

import (
	"cmp"
	"fmt"
	"runtime"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/topology"
)

// olderProtocolHeader is what some 0-9-1 clients send.
const olderProtocolHeader = "AMQP\x01\x01\x00\x09"

// greeting is connection.start, encoded for one name of the cluster.
type greeting struct {
	clusterName string
	// EXTERNAL is offered only to a client with a verified certificate.
	usual, certified []byte
}

// ClusterName returns the name that clients are told.
func (s *Server) ClusterName() string {
	return cmp.Or(s.Topology.GlobalText(topology.ClusterName), s.NodeName)
}

func (s *Server) startFrame(certified bool) []byte {
	g := s.greeting.Load()
	if name := s.ClusterName(); g == nil || g.clusterName != name {
		g = &greeting{name, startFrame(name, s.Login.offered(false)), startFrame(name, s.Login.offered(true))}
		s.greeting.Store(g)
	}
	if certified {
		return g.certified
	}
	return g.usual
}

func startFrame(clusterName string, mechanisms []string) []byte {
	var capabilities amqp.Table
	for _, name := range []string{
		"publisher_confirms", "exchange_exchange_bindings", "basic.nack", "consumer_cancel_notify", "connection.blocked",
		"consumer_priorities", "authentication_failure_close", "per_consumer_qos", "direct_reply_to",
	} {
		capabilities = append(capabilities, amqp.Field{Name: name, Value: true})
	}
	return amqp.AppendMethod(nil, 0, &amqp.ConnectionStart{
		VersionMajor: 0, VersionMinor: 9, Mechanisms: strings.Join(mechanisms, " "), Locales: "en_US",
		ServerProperties: amqp.Table{
			{Name: "capabilities", Value: capabilities},
			{Name: "cluster_name", Value: clusterName},
			{Name: "copyright", Value: "The Leveret authors"},
			{Name: "information", Value: "A message broker for RabbitMQ's clients"},
			{Name: "platform", Value: "Go " + strings.TrimPrefix(runtime.Version(), "go")},
			{Name: "product", Value: "Leveret"},
			{Name: "version", Value: version.RabbitMQ},
			{Name: "leveret_version", Value: version.Leveret()},
		},
	})
}

func (c *conn) handshake() error {
	c.setTimeLimit(c.server.Limits.HandshakeTimeout)
	header, err := c.nextBytes(len(amqp.ProtocolHeader))
	if err != nil {
		return err
	}
	if string(header) != amqp.ProtocolHeader && string(header) != olderProtocolHeader {
		err := fmt.Errorf("the client does not speak AMQP 0-9-1: it began with %q", header)
		c.replyBytes([]byte(amqp.ProtocolHeader))
		c.discardInput()
		return err
	}
	if c.isInProcess() {
		c.replyBytes(startFrame(c.server.ClusterName(), c.logins().Mechanisms))
	} else {
		c.replyBytes(c.server.startFrame(c.certificate() != nil))
	}
	if err := expect(c, c.login); err != nil {
		return err
	}
	c.reply(0, &amqp.ConnectionTune{ChannelMax: c.server.Limits.ChannelMax, FrameMax: c.server.Limits.FrameMax, Heartbeat: c.server.Limits.Heartbeat})
	if err := expect(c, c.tune); err != nil {
		return err
	}
	return expect(c, c.open)
}

// expect hands the next method to handle, if it is the one that handle takes.
func expect[M amqp.Method](c *conn, handle func(M) error) error {
	for {
		f, err := c.nextFrame()
		if err != nil {
			return refuse(err, 0)
		}
		if f.Type == amqp.FrameHeartbeat {
			continue
		}
		if f.Type != amqp.FrameMethod || f.Channel != 0 {
			return refuse(amqp.Errorf(amqp.UnexpectedFrame, "only connection methods on channel 0 may come before connection.open"), 0)
		}
		id := amqp.PeekMethodID(f.Payload)
		m, err := c.server.Limits.Nesting.DecodeMethod(f.Payload)
		if wanted, ok := m.(M); ok {
			err = handle(wanted)
		} else if id == amqp.ConnectionCloseID {
			err = errClientClosed
		} else if err == nil {
			err = amqp.Errorf(amqp.CommandInvalid, "expected %s, got %s", wanted.ID(), id)
		}
		return refuse(err, id)
	}
}

func (c *conn) tune(m *amqp.ConnectionTuneOk) error {
	frameMax, channelMax := c.server.Limits.FrameMax, c.server.Limits.ChannelMax
	frames, channels := cmp.Or(m.FrameMax, frameMax), cmp.Or(m.ChannelMax, channelMax)
	switch {
	case frames < amqp.FrameMinSize || frames > frameMax:
		return amqp.Errorf(amqp.NotAllowed, "negotiated frame_max = %d is outside %d to %d", frames, amqp.FrameMinSize, frameMax)
	case channels > channelMax:
		return amqp.Errorf(amqp.NotAllowed, "negotiated channel_max = %d is higher than the maximum allowed value (%d)", channels, channelMax)
	}
	c.frameMax, c.channelMax, c.heartbeat = int(frames), channels, time.Duration(m.Heartbeat)*time.Second
	c.startHeartbeats()
	return nil
}

func (c *conn) open(m *amqp.ConnectionOpen) error {
	if err := c.server.admit(c, m.VirtualHost); err != nil {
		return err
	}
	c.setTimeLimit(0)
	c.reply(0, &amqp.ConnectionOpenOk{})
	return nil
}
