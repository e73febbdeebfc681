package crashtest

import (
	"context"
	"net"
)

// Node is where one node listens, as HOST:PORT.
type Node struct{ AMQP, HTTP string }

// Site is how clients reach a broker.
type Site struct {
	// Nodes returns those that a client would try, at least one.
	Nodes func() []Node
	Dial  func(ctx context.Context, address string) (net.Conn, error)
	// Linkable says that the nodes keep their addresses, so a link can be given them.
	Linkable bool
	// Delicate, unless it is nil, is told just before a row's client asks something
	// of a node that takes it several steps, between which a fault would be worst.
	Delicate func(row *Row, node Node)
}

// Loopback is a single node on real sockets.
func Loopback(node Node) Site {
	return Site{
		Nodes: func() []Node { return []Node{node} },
		Dial: func(ctx context.Context, address string) (net.Conn, error) {
			sock, err := new(net.Dialer).DialContext(ctx, "tcp", address)
			if err != nil {
				return nil, err
			}
			// A long run would leave too many sockets in TIME_WAIT.
			return sock, sock.(*net.TCPConn).SetLinger(0)
		},
	}
}
