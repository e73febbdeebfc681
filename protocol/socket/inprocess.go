package socket

import (
	"errors"
	"fmt"
	"net"
)

// pipe is the server's end of a connection from within the process.
type pipe struct {
	net.Conn
	number int64 // keeps connections' names apart
}

func (p pipe) LocalAddr() net.Addr  { return pipeAddress("in-process") }
func (p pipe) RemoteAddr() net.Addr { return pipeAddress(fmt.Sprint("link-", p.number)) }

type pipeAddress string

func (pipeAddress) Network() string  { return "pipe" }
func (a pipeAddress) String() string { return string(a) }

// ConnectInProcess returns a connection for one of the node's links. It logs in by
// PLAIN, and needs no password, so it must never be handed to anyone else.
func (s *Server) ConnectInProcess(handle Handler) (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping() {
		return nil, errors.New("the node is shutting down")
	}
	client, server := net.Pipe()
	s.running.Go(func() { handle(pipe{server, s.pipes.Add(1)}) })
	return client, nil
}
