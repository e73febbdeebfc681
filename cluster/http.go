package cluster

import (
	"context"
	"net"
	"net/http"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
)

// ServeHTTP has a handler answer the other members, who have proved the cluster's secret.
func (n *Node) ServeHTTP(handler http.Handler) {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.http = handler
}

// DialHTTP connects to what a member gave to ServeHTTP.
func (n *Node) DialHTTP(ctx context.Context, to mesh.NodeID) (net.Conn, error) {
	return n.mesh.Open(ctx, to, mesh.ForHTTP)
}

func (n *Node) acceptHTTP(conn net.Conn, _ mesh.NodeID) {
	n.mu.Lock()
	handler := n.http
	n.mu.Unlock()
	if handler == nil {
		return
	}
	l := &oneConn{conn: conn, address: conn.LocalAddr(), ended: make(chan struct{})}
	server := http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute, ConnState: l.follow}
	_ = server.Serve(l) // it returns when the connection has ended
}

// oneConn is a listener that has one connection.
type oneConn struct {
	conn    net.Conn // nil once it is accepted
	address net.Addr
	ended   chan struct{}
}

func (l *oneConn) follow(_ net.Conn, state http.ConnState) {
	if state == http.StateClosed || state == http.StateHijacked {
		close(l.ended)
	}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return struct{ net.Conn }{conn}, nil // hidden, or the server would take the mesh's TLS for its own
	}
	<-l.ended
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.address }
