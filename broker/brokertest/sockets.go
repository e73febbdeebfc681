package brokertest

import (
	"maps"
	"net"
	"sync"
	"syscall"
)

// sockets are the accepted ones that the node has not closed.
type sockets struct {
	mu   sync.Mutex
	open map[*socket]struct{}
}

// tcpConn is what the node uses of a socket.
type tcpConn interface {
	net.Conn
	syscall.Conn
	CloseWrite() error
}

// socket tells when the node closes it, which it does once it has given back all that the client held.
type socket struct {
	tcpConn
	release  func()
	released chan struct{}
}

func (s *socket) Close() error {
	defer s.release()
	return s.tcpConn.Close()
}

func (s *sockets) add(conn net.Conn) net.Conn {
	added := &socket{tcpConn: conn.(tcpConn), released: make(chan struct{})}
	added.release = sync.OnceFunc(func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.open, added)
		close(added.released)
	})
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.open == nil {
		s.open = map[*socket]struct{}{}
	}
	s.open[added] = struct{}{}
	return added
}

// cut closes the sockets under the node, and returns them.
func (s *sockets) cut() map[*socket]struct{} {
	s.mu.Lock()
	defer s.mu.Unlock()
	for each := range s.open {
		_ = each.tcpConn.Close() // an earlier cut may have closed it
	}
	return maps.Clone(s.open)
}
