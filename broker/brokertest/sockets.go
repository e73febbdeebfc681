package brokertest

import (
	"net"
	"slices"
	"sync"
	"syscall"
)

// sockets remembers the accepted ones that may be open.
type sockets struct {
	mu  sync.Mutex
	all []net.Conn
}

func (s *sockets) add(conn net.Conn) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if len(s.all) == cap(s.all) {
		s.all = slices.DeleteFunc(s.all, isClosed)
	}
	s.all = append(s.all, conn)
}

func isClosed(conn net.Conn) bool {
	raw, err := conn.(syscall.Conn).SyscallConn()
	return err != nil || raw.Control(func(uintptr) {}) != nil
}

func (s *sockets) cut() {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, conn := range s.all {
		_ = conn.Close() // the node may have closed it
	}
	s.all = nil
}
