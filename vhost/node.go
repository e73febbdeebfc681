package vhost

import (
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// Node is all in which a cluster's member and a SingleNode differ for their vhosts.
type Node interface {
	// Open returns the way to the messages of a queue that is declared, or restored.
	// It is called under the vhost's lock.
	Open(q *Queue, settings queue.Settings, restored bool) backend.Queue
	// SharedJournal returns the journal of all queues. It is nil if each has its own, and no commit spans two.
	// It does not wait for a slow command, so use it only for what changes no queue, such as ending a turn.
	// All else goes through VHost.Journal.
	SharedJournal() record.Journal
	// StoresTransient reports whether the topology that is not durable is written down too.
	StoresTransient() bool
	// Leased reports whether this node's topology is surely current. It may wait a while for that.
	Leased() bool
	// AtFirstLevel reports whether a node of the first release may be among the others, as far as this one has heard.
	AtFirstLevel() bool

	// ReplyPrefix starts the addresses of this node's direct replies.
	ReplyPrefix() string
	// Replier returns what reaches an address of another node, or nil.
	Replier(vhost, address string) Replier
	// HasReplier asks that node whether the requester is there.
	HasReplier(vhost, address string) bool
}

// SingleNode returns the Node that is in no cluster, and leads every queue itself.
func SingleNode(env *queue.Env) Node { return singleNode{env} }

type singleNode struct{ env *queue.Env }

func (n singleNode) Open(q *Queue, settings queue.Settings, restored bool) backend.Queue {
	var lanes []record.LaneState
	if restored {
		lanes = n.env.Store.Lanes(q.ID())
	}
	return backend.Open(&q.vhost.queueEnv, q.Spec(), settings, lanes)
}

func (n singleNode) SharedJournal() record.Journal { return n.env.Journal }
func (singleNode) StoresTransient() bool           { return false }
func (singleNode) Leased() bool                    { return true }
func (singleNode) AtFirstLevel() bool              { return false }
func (singleNode) ReplyPrefix() string             { return ReplyQueue + "." }
func (singleNode) Replier(_, _ string) Replier     { return nil }
func (singleNode) HasReplier(_, _ string) bool     { return false }

// HasUnits reports whether one commit can change several of the vhost's queues.
func (v *VHost) HasUnits() bool { return v.env.Node.SharedJournal() != nil }

// Placed returns all that a cluster places on nodes: the queues, and what exchanges store.
func (v *VHost) Placed() []*Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return append(v.queueList(), v.storageQueues()...)
}

// Replicas returns on how many nodes the queue should be, or 0 if it lives and dies with one.
func (q *Queue) Replicas() int {
	if !q.durable {
		return 0
	}
	return int(q.rules.Load().replicas.Wanted)
}

// ReplicasAtFirstLevel is Replicas as a node of the first release counts them.
func (q *Queue) ReplicasAtFirstLevel() int {
	if !q.durable {
		return 0
	}
	return int(q.rules.Load().replicas.AtFirstLevel)
}
