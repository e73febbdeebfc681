package cluster

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/topology"
)

// Raft may lose a proposal. So a node numbers its own, and sends them again until
// it has applied them or has given up. takeIfNext passes over the repeats.
const (
	// submitPatience is how long a change waits for a majority, unless one is being applied.
	submitPatience = 8 * time.Second
	resendInterval = time.Second
)

var (
	errNoMajority = amqp.Errorf(amqp.InternalError, "the change was not confirmed by a majority of the cluster's nodes in time, and may or may not take effect")
	errStopping   = amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")
)

type submitState struct {
	lastNumber uint64
	pending    []*submission // not applied yet, in order of number
	sentAt     time.Time     // or when one of them was last applied
	isApplying atomic.Bool   // which can take long for a large import
}

type submission struct {
	proposal proposal
	outcome  outcome
	// index is its place in the log, or 0 until it is applied.
	index uint64
}

// topologyCluster is a Node as its topology sees it. It implements topology.Cluster.
type topologyCluster struct{ *Node }

func (n topologyCluster) Submit(commands []byte) (*topology.Applied, error) {
	out := n.submit(proposal{Topology: commands})
	return out.applied, out.err
}

// submit returns when every node that may serve clients has applied p.
func (n *Node) submit(p proposal) outcome {
	s := n.startSubmission(p)
	isSettled := func() bool { return s.index != 0 && n.settled >= s.index }
	for {
		if settled := n.await(time.Now().Add(submitPatience), isSettled); settled {
			return s.outcome
		}
		if !n.isApplying.Load() || n.ctx.Err() != nil {
			break
		}
	}

	n.mu.Lock()
	defer n.mu.Unlock()
	n.pending = slices.DeleteFunc(n.pending, func(other *submission) bool { return other == s })
	if n.ctx.Err() != nil {
		return outcome{err: errStopping}
	}
	return outcome{err: errNoMajority}
}

func (n *Node) startSubmission(p proposal) *submission {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.lastNumber++
	p.Node = n.Self
	p.Boot = n.Boot
	p.Number = n.lastNumber
	p.Up = n.mesh.Connected()
	if len(n.pending) == 0 {
		n.sentAt = time.Now()
	}
	s := &submission{proposal: p}
	n.pending = append(n.pending, s)
	n.propose(s)
	return s
}

// propose needs n.mu, which keeps proposals in order.
func (n *Node) propose(s *submission) {
	if n.topologyLeader == 0 {
		return
	}
	s.proposal.FirstPending = n.pending[0].proposal.Number
	n.replicas.Propose(wire.Encode(s.proposal))
}

// resend needs n.mu.
func (n *Node) resend() {
	n.sentAt = time.Now()
	for _, s := range n.pending {
		n.propose(s)
	}
}

// resendIfOverdue needs n.mu.
func (n *Node) resendIfOverdue() {
	if time.Since(n.sentAt) > resendInterval && !n.isApplying.Load() {
		n.resend()
	}
}

// finishSubmission gives an applied proposal's outcome to its submitter, if that is here and still waits.
func (n *Node) finishSubmission(p *proposal, out outcome, index uint64) {
	if p.Node != n.Self || p.Boot != n.Boot {
		return
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.sentAt = time.Now()
	i := slices.IndexFunc(n.pending, func(s *submission) bool { return s.proposal.Number == p.Number })
	if i < 0 {
		return
	}
	n.pending[i].outcome = out
	n.pending[i].index = index
	n.pending = slices.Delete(n.pending, i, i+1)
}
