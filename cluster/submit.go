package cluster

import (
	"slices"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/wire"
)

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
	number  uint64
	pending []*submission // in order of number
	sentAt  time.Time
	busy    atomic.Bool // proposals are being applied
}

type submission struct {
	proposal
	outcome
	index uint64 // at or above its own; 0 until it is applied
}

// submit returns when every node that may serve clients has applied p.
func (n *Node) submit(p proposal) outcome {
	n.mu.Lock()
	n.number++
	p.Node, p.Boot, p.Number, p.Up = n.Self, n.Boot, n.number, n.mesh.Connected()
	s := &submission{proposal: p}
	if n.pending = append(n.pending, s); len(n.pending) == 1 {
		n.sentAt = time.Now()
	}
	n.propose(s)
	n.mu.Unlock()

	settled := func() bool { return s.index != 0 && n.settled >= s.index }
	done := n.await(time.Now().Add(submitPatience), settled)
	for !done && n.busy.Load() && n.ctx.Err() == nil {
		done = n.await(time.Now().Add(submitPatience), settled)
	}
	if done {
		return s.outcome
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.pending = slices.DeleteFunc(n.pending, func(other *submission) bool { return other == s })
	if n.ctx.Err() != nil {
		return outcome{err: errStopping}
	}
	return outcome{err: errNoMajority}
}

// propose needs the lock, which keeps proposals in order.
func (n *Node) propose(s *submission) {
	if s.Floor = n.pending[0].Number; n.leader != 0 {
		n.replicas.Propose(wire.Encode(s.proposal))
	}
}

// resend needs the lock.
func (n *Node) resend(now bool) {
	if len(n.pending) > 0 && (now || time.Since(n.sentAt) > resendInterval && !n.busy.Load()) {
		n.sentAt = time.Now()
		for _, s := range n.pending {
			n.propose(s)
		}
	}
}

func (n *Node) answer(p *proposal, out outcome, index uint64) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if p.Node != n.Self || p.Boot != n.Boot {
		return
	}
	n.sentAt = time.Now()
	n.pending = slices.DeleteFunc(n.pending, func(s *submission) bool {
		if s.Number == p.Number {
			s.outcome, s.index = out, index
		}
		return s.Number == p.Number
	})
}
