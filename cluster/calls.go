package cluster

import (
	"context"
	"net"
	"net/http"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

const (
	callPatience = time.Second
	// maxReplyBytes is how much may wait for a link before direct replies, which arrive at most once, are dropped.
	maxReplyBytes = 32 << 20
)

type callState struct {
	lastCall uint64
	answers  map[uint64]chan bool
	http     http.Handler
}

// call asks another node to send its reports, or with an Address whether a requester is there.
type call struct {
	Number         uint64
	VHost, Address string
	Yes            bool
}

func (n *Node) call(to mesh.NodeID, c call) (yes bool) {
	answer := make(chan bool, 1)
	n.mu.Lock()
	if n.lastCall++; n.answers == nil {
		n.answers = map[uint64]chan bool{}
	}
	c.Number, n.answers[n.lastCall] = n.lastCall, answer
	n.mu.Unlock()
	if n.mesh.Send(to, mesh.CallFrame, wire.Encode(c)) {
		limit := time.NewTimer(callPatience)
		defer limit.Stop()
		select {
		case yes = <-answer:
		case <-limit.C:
		}
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.answers, c.Number)
	return yes
}

func (n *Node) receiveCall(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	var c call
	if err := wire.Decode(payload, &c); err != nil {
		return err
	}
	if kind == mesh.AnswerFrame {
		n.mu.Lock()
		defer n.mu.Unlock()
		if answer := n.answers[c.Number]; answer != nil {
			delete(n.answers, c.Number)
			answer <- c.Yes
		}
		return nil
	}
	n.working.Go(func() {
		if c.Address == "" {
			n.relay.Report()
		}
		n.mesh.Send(from, mesh.AnswerFrame, wire.Encode(call{Number: c.Number, Yes: n.localReplier(c.VHost, c.Address) != nil}))
	})
	return nil
}

// Refresh returns when the counts of the queues that live nodes lead are current here.
func (n *Node) Refresh() {
	var calls sync.WaitGroup
	for _, id := range n.mesh.Connected() {
		calls.Go(func() { n.call(id, call{}) })
	}
	calls.Wait()
}

func (n *Node) localReplier(name, address string) vhost.Replier {
	if v := n.topology.VHost(name); v != nil {
		return v.Replier(address)
	}
	return nil
}

func (p *placer) ReplyPrefix() string {
	return vhost.ReplyQueue + "." + strconv.Itoa(int(p.Self)) + "."
}

// replyNode returns 0 unless the address is of another node that is up.
func (n *Node) replyNode(address string) mesh.NodeID {
	number, _, _ := strings.Cut(strings.TrimPrefix(address, vhost.ReplyQueue+"."), ".")
	if id, err := strconv.ParseUint(number, 10, 16); err == nil && mesh.NodeID(id) != n.Self && n.mesh.Up(mesh.NodeID(id)) {
		return mesh.NodeID(id)
	}
	return 0
}

func (p *placer) HasReplier(name, address string) bool {
	to := (*Node)(p).replyNode(address)
	return to != 0 && (*Node)(p).call(to, call{VHost: name, Address: address})
}

func (p *placer) Replier(name, address string) vhost.Replier {
	if to := (*Node)(p).replyNode(address); to != 0 {
		return farReplier{(*Node)(p), to, name, address}
	}
	return nil
}

type farReplier struct {
	node           *Node
	to             mesh.NodeID
	vhost, address string
}

type reply struct {
	VHost, Address string
	Message        record.Message
}

// Reply makes the publisher of a large body wait while that is sent.
func (r farReplier) Reply(m record.Message) {
	n := r.node
	if n.mesh.Waiting(r.to) > maxReplyBytes {
		return
	}
	if blob := m.Blob(); blob.ID != 0 {
		defer n.relay.Lend(r.to, blob)()
	}
	n.mesh.Send(r.to, mesh.ReplyFrame, wire.Encode(reply{r.vhost, r.address, m}))
}

func (n *Node) receiveReply(payload []byte) error {
	var r reply
	if err := wire.Decode(payload, &r); err != nil {
		return err
	}
	if blob := r.Message.Blob(); blob.ID != 0 {
		if !n.options.Store.TryPin(blob) {
			return nil
		}
		defer n.options.Store.Unpin(blob)
	}
	if to := n.localReplier(r.VHost, r.Address); to != nil {
		to.Reply(r.Message)
	}
	return nil
}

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
	server := http.Server{Handler: handler, ReadHeaderTimeout: time.Minute, IdleTimeout: time.Minute, ConnState: func(_ net.Conn, state http.ConnState) {
		if state == http.StateClosed || state == http.StateHijacked {
			close(l.ended)
		}
	}}
	_ = server.Serve(l) // it returns when the connection has ended
}

// oneConn is a listener that has one connection.
type oneConn struct {
	conn    net.Conn
	address net.Addr
	ended   chan struct{}
}

func (l *oneConn) Accept() (net.Conn, error) {
	if conn := l.conn; conn != nil {
		l.conn = nil
		return struct{ net.Conn }{conn}, nil
	}
	<-l.ended
	return nil, net.ErrClosed
}

func (l *oneConn) Close() error   { return nil }
func (l *oneConn) Addr() net.Addr { return l.address }
