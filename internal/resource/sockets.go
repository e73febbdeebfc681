package resource

import (
	"net"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"
)

// Sockets keeps clients from taking the descriptors that the store needs: a
// log that cannot be opened would stop the node.
type Sockets struct {
	Limit int64
	Log   zerolog.Logger

	open    atomic.Int64
	refused atomic.Bool // the last connection was, which the log has been told
}

// Exhausted reports whether a new connection would be refused.
func (s *Sockets) Exhausted() bool { return s.open.Load() >= s.Limit }

// Listener returns l, closing at once each connection that is over the limit.
func (s *Sockets) Listener(l *net.TCPListener) net.Listener { return countedListener{l, s} }

type countedListener struct {
	*net.TCPListener
	sockets *Sockets
}

func (l countedListener) Accept() (net.Conn, error) {
	s := l.sockets
	for {
		sock, err := l.AcceptTCP()
		if err != nil {
			return nil, err
		}
		if s.open.Add(1) <= s.Limit {
			s.refused.Store(false)
			return &countedConn{TCPConn: sock, sockets: s}, nil
		}
		s.open.Add(-1)
		err = sock.Close()
		logged := s.refused.Swap(true)
		if !logged {
			s.Log.Error().Err(err).Int64("sockets", s.Limit).
				Msg("out of file descriptors: new connections are refused until some close; raise the limit on open files")
		}
	}
}

type countedConn struct {
	*net.TCPConn
	sockets *Sockets
	closed  sync.Once
}

func (c *countedConn) Close() error {
	defer c.closed.Do(func() { c.sockets.open.Add(-1) })
	return c.TCPConn.Close()
}
