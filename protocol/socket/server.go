// Package socket is what lies between a socket and any protocol spoken on it:
// accepting, the PROXY header, TLS and its certificates, input and output buffers,
// heartbeats, and the limits of an HTTP server.
//
// A [Server] calls a protocol's [Handler] for each connection. That attaches a
// [Speaker], the protocol's own type around a [Conn], and so gets its session.
package socket

import (
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/session"
)

// acceptPause follows a failure to accept.
const acceptPause = 100 * time.Millisecond

// Handler speaks a protocol on a stream, and returns when it has closed it.
type Handler func(stream net.Conn)

// Server accepts the connections of all protocols, and has what their sockets share.
type Server struct {
	hub     *session.Hub
	running sync.WaitGroup
	writers atomic.Int64 // connections with output
	pipes   atomic.Int64 // connections that were made in process
	// pieceTurns keeps the writers of large bodies to half the cores. Many of
	// them, always ready to run, would hold up every other client.
	pieceTurns chan struct{}
	line       line

	mu        sync.Mutex
	listeners []net.Listener
}

// NewServer returns a server that listens nowhere yet.
func NewServer(hub *session.Hub) *Server {
	halfTheCores := max(runtime.GOMAXPROCS(0)/2, 1)
	return &Server{hub: hub, pieceTurns: make(chan struct{}, halfTheCores), line: line{spare: halfTheCores}}
}

// Hub returns the hub of the connections' sessions.
func (s *Server) Hub() *session.Hub { return s.hub }

// Serve accepts connections from l in the background, until Shutdown closes it.
func (s *Server) Serve(l net.Listener, prelude Prelude, handle Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, l)
	s.running.Go(func() { s.acceptLoop(l, prelude, handle) })
}

func (s *Server) acceptLoop(l net.Listener, prelude Prelude, handle Handler) {
	wasFailing := false
	for {
		sock, err := l.Accept()
		switch {
		case err == nil:
			s.running.Go(func() { s.serve(sock, prelude, handle) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // most likely out of file descriptors, which passes
			if !wasFailing {
				s.hub.Log.Error().Err(err).Msg("cannot accept connections; those that are open go on")
			}
			time.Sleep(acceptPause)
		}
		wasFailing = err != nil
	}
}

func (s *Server) serve(sock net.Conn, prelude Prelude, handle Handler) {
	// The prelude comes before there is a session, as Wake would break a TLS handshake for good.
	stream, err := prelude.Run(s.hub.Stopping(), sock)
	if err == nil {
		handle(stream)
		return
	}
	level := zerolog.WarnLevel
	if errors.Is(err, io.EOF) || s.isStopping() { // TCP health checks leave at once
		level = zerolog.DebugLevel
	}
	s.hub.Log.WithLevel(level).Stringer("peer", sock.RemoteAddr()).Str("reason", err.Error()).Msg("connection ended")
	_ = sock.Close() // a shutdown may have closed it already
}

func (s *Server) isStopping() bool { return s.hub.Stopping().Err() != nil }

// Shutdown stops the hub and the listeners, and returns when all connections have ended.
func (s *Server) Shutdown() (err error) {
	s.mu.Lock()
	s.hub.Stop()
	for _, l := range s.listeners {
		err = errors.Join(err, l.Close())
	}
	s.mu.Unlock()
	s.running.Wait()
	s.hub.Wait()
	return err
}
