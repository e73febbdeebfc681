// Package server speaks AMQP 0-9-1 to clients: listeners, connections and
// channels, with their delivery tags, prefetch, confirms and transactions.
//
// A connection has one goroutine, which reads frames and owns all state but
// that under conn.mu. Queues deliver, and commits confirm, by appending to its
// output under that lock; a writer goroutine exists only while there is output.
package server

import (
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/internal/topology"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

const (
	heartbeatSeconds = 60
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
	Limits   Limits
}

// Server accepts and serves AMQP connections.
type Server struct {
	Options
	greeting    atomic.Pointer[greeting]
	stopping    chan struct{}
	running     sync.WaitGroup
	alarm       atomic.Pointer[alarm]
	census      census
	sizes       sharedSizes
	inputMemory allowance
	writers     atomic.Int64 // connections with output

	mu        sync.Mutex
	listeners []net.Listener
	conns     map[*conn]struct{}
	lastOwner vhost.Owner
}

// New returns a server that listens nowhere yet.
func New(o Options) *Server {
	s := &Server{Options: o, stopping: make(chan struct{}), conns: map[*conn]struct{}{}}
	s.census = census{open: map[*conn]struct{}{}, vhostConns: counter{}, userConns: counter{}, userChannels: counter{}}
	o.Topology.OnRevocation(s.revoke)
	s.inputMemory.left.Store(o.Limits.BufferMemory)
	return s
}

// Serve accepts connections from l in the background, until Shutdown closes it.
func (s *Server) Serve(l net.Listener) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listeners = append(s.listeners, l)
	s.running.Go(func() { s.acceptLoop(l) })
}

func (s *Server) acceptLoop(l net.Listener) {
	for failing := false; ; {
		sock, err := l.Accept()
		switch {
		case err == nil:
			s.start(sock)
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

func (s *Server) start(sock net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.lastOwner++
	c := newConn(s, sock, s.lastOwner)
	if s.isStopping() {
		c.post(c.shutDown)
	}
	s.conns[c] = struct{}{}
	s.running.Go(func() {
		c.serve()
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.conns, c)
	})
}

func (s *Server) isStopping() bool {
	select {
	case <-s.stopping:
		return true
	default:
		return false
	}
}

// Shutdown confirms what has been published, closes every connection with
// 320, and returns when they have ended.
func (s *Server) Shutdown() (err error) {
	s.mu.Lock()
	close(s.stopping)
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
