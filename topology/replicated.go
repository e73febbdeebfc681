package topology

import (
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/vhost"
)

// Cluster orders the commands of all nodes.
type Cluster interface {
	vhost.Node
	// Submit has every node Apply a proposal. It returns what that gave here,
	// once every node that may serve clients has done the same.
	Submit(proposal []byte) (*Applied, error)
}

// Applied is what a proposal did on this node.
type Applied struct {
	out         outcome
	err         error
	isTransient bool
}

// IsTransient reports whether a single node would have answered without a sync, and forgotten it at a restart.
func (a *Applied) IsTransient() bool { return a.isTransient }

// Changes returns what is to be stored.
func (a *Applied) Changes() []vhost.Change { return a.out.Changes }

// replicate is a cluster's way for commands, in place of journal. Only the node that asked announces their events.
func (t *Topology) replicate(by string, allOrNothing bool, commands ...Command) (vhost.Result, error) {
	p := proposal{AllOrNothing: allOrNothing, DefaultQueueType: t.options.DefaultQueueType, EventVHost: t.options.EventVHost}
	for _, c := range commands {
		p.Commands = append(p.Commands, nameCommand(c))
	}
	applied, err := t.options.Cluster.Submit(wire.Encode(p))
	if err != nil {
		return vhost.Result{}, err
	}
	t.announceAll(applied.out.Events, by)
	return applied.out.Result, applied.err
}

// Apply carries out what a node submitted. It fails only if it cannot read that.
func (t *Topology) Apply(data []byte) (*Applied, error) {
	p, commands, err := decodeProposal(data)
	if err != nil {
		return nil, err
	}
	a := t.applyReplicated(func(out *outcome) error {
		t.env.DefaultQueueType = p.DefaultQueueType
		t.eventVHost = p.EventVHost
		if !p.AllOrNothing {
			return t.applyEach(out, commands)
		}
		if err := t.rehearse(commands); err != nil {
			return err
		}
		return t.applyAll(out, commands...)
	})
	a.isTransient = !a.out.Lasting && len(commands) == 1 && mayBeTransient(commands[0])
	return a, nil
}

// mayBeTransient is true of the commands that touch a durable queue or binding only if their result is Lasting.
func mayBeTransient(c Command) bool {
	in, _ := c.(InVHost)
	switch in.Command.(type) {
	case vhost.DeclareQueue, vhost.Bind, vhost.Unbind, vhost.ReleaseOwner:
		return true
	}
	return false
}

// Sweep deletes the queues that lived on a node which is gone. If that is this
// one, it closes the connections, which believe that they still have them.
func (t *Topology) Sweep(queues []*vhost.Queue, here bool) *Applied {
	var commands []Command
	for _, q := range queues {
		commands = append(commands, InVHost{q.VHost().Name(), q.Drop(0)})
	}
	a := t.applyReplicated(func(out *outcome) error { return t.applyEach(out, commands) })
	if here && len(queues) > 0 {
		t.revoke([]Revocation{{CutOff: true}})
	}
	return a
}

// applyReplicated calls change under t.order, and leaves storing its effect to the cluster.
func (t *Topology) applyReplicated(change func(*outcome) error) *Applied {
	a := new(Applied)
	t.order.Lock()
	t.awaitNoSlow() // a dry run
	a.err = change(&a.out)
	t.storeCounter(&a.out)
	t.order.Unlock()

	t.tellChanged()
	t.revoke(a.out.revoked)
	return a
}

// applyEach is applyAll, but the result of a vhost's one command stays as it is. It needs t.order.
func (t *Topology) applyEach(out *outcome, commands []Command) error {
	if len(commands) == 1 {
		if in, ok := commands[0].(InVHost); ok {
			return in.apply(t, out)
		}
	}
	return t.applyAll(out, commands...)
}

// LastQueueID returns the highest id that any queue has had.
func (t *Topology) LastQueueID() uint64 { return uint64(t.lastQueueID.Load()) }
