package cluster

import (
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
	// maxReplyBytes is how much may wait for a peer connection before direct replies, which arrive at most once, are dropped.
	maxReplyBytes = 32 << 20
)

type callState struct {
	lastCall uint64
	calls    map[uint64]chan call // those that wait for an answer, by number
	http     http.Handler
}

// call returns an empty answer if none comes in time.
func (n *Node) call(to mesh.NodeID, c call) (answer call) {
	answered := make(chan call, 1)
	n.mu.Lock()
	if n.calls == nil {
		n.calls = map[uint64]chan call{}
	}
	n.lastCall++
	c.Number = n.lastCall
	n.calls[c.Number] = answered
	n.mu.Unlock()

	isUp := n.mesh.Send(to, mesh.CallFrame, wire.Encode(c))
	if isUp {
		select {
		case answer = <-answered:
		case <-time.After(callPatience):
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.calls, c.Number)
	return answer
}

func (n *Node) receiveCall(from mesh.NodeID, c call) {
	n.working.Go(func() {
		if c.Address == "" {
			n.relay.Report()
		}
		answer := call{Number: c.Number, HasReplier: n.localReplier(c.VHost, c.Address) != nil}
		n.mesh.Send(from, mesh.AnswerFrame, wire.Encode(answer))
	})
}

func (n *Node) receiveAnswer(_ mesh.NodeID, answer call) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if answered := n.calls[answer.Number]; answered != nil {
		delete(n.calls, answer.Number)
		answered <- answer
	}
}

// Refresh returns when the counts of the queues that live nodes lead are current here.
func (n *Node) Refresh() {
	var calls sync.WaitGroup
	for _, id := range n.mesh.Connected() {
		calls.Go(func() { n.call(id, call{}) })
	}
	calls.Wait()
}

// The address of a direct reply names the node of the client that waits for it, and the reply goes straight there.

func (n topologyCluster) ReplyPrefix() string {
	return vhost.ReplyQueue + "." + strconv.Itoa(int(n.Self)) + "."
}

// replyNode returns 0 unless the address is of another node that is up.
func (n *Node) replyNode(address string) mesh.NodeID {
	number, _, _ := strings.Cut(strings.TrimPrefix(address, vhost.ReplyQueue+"."), ".")
	id, err := strconv.ParseUint(number, 10, 16)
	node := mesh.NodeID(id)
	if err != nil || node == n.Self || !n.mesh.Up(node) {
		return 0
	}
	return node
}

func (n *Node) localReplier(vhostName, address string) vhost.Replier {
	if v := n.topology.VHost(vhostName); v != nil {
		return v.Replier(address)
	}
	return nil
}

func (n topologyCluster) HasReplier(vhostName, address string) bool {
	to := n.replyNode(address)
	if to == 0 {
		return false
	}
	return n.call(to, call{VHost: vhostName, Address: address}).HasReplier
}

func (n topologyCluster) Replier(vhostName, address string) vhost.Replier {
	to := n.replyNode(address)
	if to == 0 {
		return nil
	}
	return remoteReplier{node: n.Node, to: to, vhost: vhostName, address: address}
}

type remoteReplier struct {
	node    *Node
	to      mesh.NodeID
	vhost   string
	address string
}

// Reply makes the publisher of a large body wait while that is sent.
func (r remoteReplier) Reply(m record.Message) {
	n := r.node
	if n.mesh.Waiting(r.to) > maxReplyBytes {
		return
	}
	if blob := m.Blob(); blob.ID != 0 {
		endLoan := n.relay.Lend(r.to, blob)
		defer endLoan()
	}
	n.mesh.Send(r.to, mesh.ReplyFrame, wire.Encode(directReply{VHost: r.vhost, Address: r.address, Message: m}))
}

func (n *Node) receiveDirectReply(_ mesh.NodeID, r directReply) {
	if blob := r.Message.Blob(); blob.ID != 0 {
		isWhole := n.options.Store.TryPin(blob)
		if !isWhole {
			return
		}
		defer n.options.Store.Unpin(blob)
	}
	if to := n.localReplier(r.VHost, r.Address); to != nil {
		to.Reply(r.Message)
	}
}
