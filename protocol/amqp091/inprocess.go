package amqp091

import (
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/vhost"
)

// linkUser is the name under which the node's own links are listed.
const linkUser = "rmq-internal"

// pipe is the server's end of a connection from within the process.
type pipe struct {
	net.Conn
	number vhost.Owner
}

// The number keeps connections' names apart.
func (p pipe) LocalAddr() net.Addr  { return pipeAddress("in-process") }
func (p pipe) RemoteAddr() net.Addr { return pipeAddress(fmt.Sprint("link-", p.number)) }

type pipeAddress string

func (pipeAddress) Network() string  { return "pipe" }
func (a pipeAddress) String() string { return string(a) }

// ConnectInProcess returns a connection for one of the node's links, which logs
// in by PLAIN. With no user's name it has all rights in its vhost, and with a
// name but no password that user's. The caller answers for the choice of vhost.
func (s *Server) ConnectInProcess() (net.Conn, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.isStopping() {
		return nil, errors.New("the node is shutting down")
	}
	client, server := net.Pipe()
	s.lastOwner++
	c := newConn(s, pipe{server, s.lastOwner}, s.lastOwner)
	s.conns[c] = struct{}{}
	s.running.Go(func() { s.serveRegistered(c) })
	return client, nil
}

func (c *conn) isInProcess() bool {
	_, is := c.sock.(pipe)
	return is
}

func (c *conn) loginInProcess(user, password string) (_ string, err error) {
	switch loopback := netip.IPv6Loopback(); {
	case user == "":
		user, c.unrestricted = linkUser, &rights{account: &auth.User{Name: linkUser, Tags: []string{auth.Impersonator}}, grant: auth.FullGrant(linkUser)}
	case password == "":
		_, err = c.server.Topology.Admit(user, loopback)
	default:
		_, err = c.server.Topology.Authenticate(user, password, loopback)
	}
	return user, err
}
