// Package amqp091 speaks AMQP 0-9-1 to clients. It parses their frames into calls
// on a session, and formats the session's answers. Every rule that is not about
// frames is package session's.
package amqp091

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/session"
)

// MaxFrameMax is the largest frame size that a node can offer.
const MaxFrameMax = socket.MaxFill - amqp.FrameOverhead

var protocol = session.Protocol{Key: "amqp091", Name: "AMQP 0-9-1", Event: "{0,9,1}"}

// Options is what the handshake offers, beside the hub's limits.
type Options struct {
	InitialFrameMax  int // before tuning: all that a stranger can make the broker hold
	ChannelMax       uint16
	Heartbeat        uint16 // the seconds that are proposed
	HandshakeTimeout time.Duration
}

// Server is what the connections of this protocol share.
type Server struct {
	options  Options
	sockets  *socket.Server
	hub      *session.Hub
	greeting atomic.Pointer[greeting]
}

// New returns a server for the connections that sockets accepts with its Serve.
func New(sockets *socket.Server, o Options) *Server {
	sockets.Hub().Expect(&protocol)
	return &Server{options: o, sockets: sockets, hub: sockets.Hub()}
}

// Serve is a socket.Handler.
func (s *Server) Serve(stream net.Conn) {
	c := &conn{server: s, frameMax: s.options.InitialFrameMax}
	s.sockets.Attach(stream, &protocol, c)
	defer c.Close()
	err := c.handshake()
	if err == nil {
		err = c.readLoop()
	}
	c.Session.End(err)
	c.sayGoodbye(err)
}

// ConnectInProcess returns a connection for one of the node's links.
func (s *Server) ConnectInProcess() (net.Conn, error) { return s.sockets.ConnectInProcess(s.Serve) }
