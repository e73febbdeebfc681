// Package amqp091 speaks AMQP 0-9-1 to clients: listeners, connections and
// channels, with their delivery tags, prefetch, confirms and transactions.
//
// A connection has one goroutine, which reads frames and owns all state but
// that under conn.mu. Queues deliver, and commits confirm, by appending to its
// output under that lock; a writer goroutine exists only while there is output.
package amqp091

import (
	"context"
	"errors"
	"io"
	"net"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

const (
	// closeTimeout is how long a client has to answer a close and take its output.
	closeTimeout  = 3 * time.Second
	hangUpTimeout = time.Second
	acceptPause   = 100 * time.Millisecond
)

// Options is what a Server works with.
type Options struct {
	Topology *topology.Topology
	Store    *persist.Store
	Clock    queue.Clock
	Log      zerolog.Logger

	// NodeName is also the cluster's name, unless the topology has one.
	NodeName string
	// OwnersAfter is below the numbers of the connections, which no other node's may share.
	OwnersAfter vhost.Owner
	Limits      Limits
	Login       Login
}

// Server accepts and serves AMQP connections.
type Server struct {
	Options
	greeting          atomic.Pointer[greeting]
	stopping          context.Context
	stop              context.CancelFunc
	running           sync.WaitGroup
	alarm             atomic.Pointer[alarm]
	census            census
	sizes             sharedSizes
	incidents         incidents
	holds             holdPool
	consumers         atomic.Int64
	inputMemory       allowance
	transactionMemory allowance
	loadedSteps       chan struct{} // see maxLoadedSteps
	memoryShort       atomic.Bool
	diskShortSince    time.Time    // Relieve's own
	writers           atomic.Int64 // connections with output
	// pieceTurns keeps the writers of large bodies to half the cores. Many of
	// them, always ready to run, would hold up every other client.
	pieceTurns chan struct{}

	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*conn]struct{}
	lastOwner vhost.Owner
}

// New returns a server that listens nowhere yet.
func New(o Options) *Server {
	s := &Server{Options: o, conns: map[*conn]struct{}{}, pieceTurns: make(chan struct{}, max(runtime.GOMAXPROCS(0)/2, 1))}
	s.lastOwner = o.OwnersAfter
	s.stopping, s.stop = context.WithCancel(context.Background())
	s.census = census{open: map[*conn]struct{}{}, vhostConns: counter{}, userConns: counter{}, userChannels: counter{}}
	o.Topology.OnRevocation(s.revoke)
	s.holds.limit = int64(o.Limits.Unacked)
	s.holds.waiting = map[*consumer]struct{}{}
	s.inputMemory.left.Store(o.Limits.BufferMemory)
	s.transactionMemory.left.Store(o.Limits.BufferMemory)
	s.loadedSteps = make(chan struct{}, maxLoadedSteps)
	return s
}

// Serve accepts connections from l in the background, until Shutdown closes it.
func (s *Server) Serve(l net.Listener, prelude socket.Prelude) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, l)
	s.running.Go(func() { s.acceptLoop(l, prelude) })
}

func (s *Server) acceptLoop(l net.Listener, prelude socket.Prelude) {
	for failing := false; ; {
		sock, err := l.Accept()
		switch {
		case err == nil:
			s.running.Go(func() { s.serve(sock, prelude) })
		case errors.Is(err, net.ErrClosed):
			return
		default: // most likely out of file descriptors, which passes
			if !failing {
				s.Log.Error().Err(err).Msg("cannot accept connections; those that are open go on")
			}
			time.Sleep(acceptPause)
		}
		failing = err != nil
	}
}

func (s *Server) serve(sock net.Conn, prelude socket.Prelude) {
	// The prelude comes first, as a post's deadline would break a TLS handshake for good.
	stream, err := prelude.Run(s.stopping, sock)
	if err != nil {
		level := zerolog.WarnLevel
		if errors.Is(err, io.EOF) || s.isStopping() { // TCP health checks leave at once
			level = zerolog.DebugLevel
		}
		s.Log.WithLevel(level).Stringer("peer", sock.RemoteAddr()).Str("reason", err.Error()).Msg("connection ended")
		_ = sock.Close() // a shutdown may have closed it already
		return
	}
	s.serveRegistered(s.register(stream))
}

func (s *Server) serveRegistered(c *conn) {
	c.serve()
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.conns, c)
}

func (s *Server) register(sock net.Conn) *conn {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastOwner++
	c := newConn(s, sock, s.lastOwner)
	if s.isStopping() {
		c.post(c.shutDown)
	}
	s.conns[c] = struct{}{}
	return c
}

func (s *Server) isStopping() bool { return s.stopping.Err() != nil }

// Shutdown confirms what has been published, closes every connection with
// 320, and returns when they have ended.
func (s *Server) Shutdown() (err error) {
	s.mu.Lock()
	s.stop()
	for _, l := range s.listeners {
		err = errors.Join(err, l.Close())
	}
	for c := range s.conns {
		c.post(c.shutDown)
	}
	s.mu.Unlock()
	s.running.Wait()
	return err
}
