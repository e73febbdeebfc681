package vhost

import (
	"errors"
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/dedup"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Cluster is what vhosts need of the cluster that their node is in. There, all
// topology is stored on every node, and every queue is reached through a StandIn.
type Cluster interface {
	// Place is called under the vhost's lock for a queue that is declared or restored.
	Place(q *Queue) StandIn
	// Leased reports whether this node's topology is surely current. It may wait a while for that.
	Leased() bool
	// ReplyPrefix starts the addresses of this node's direct replies.
	ReplyPrefix() string
	// Replier returns what reaches an address of another node, or nil.
	Replier(vhost, address string) Replier
	HasReplier(vhost, address string) bool
}

// StandIn is a queue that is led by any node. Its errors are ErrNoLeader,
// queue.ErrDeleted, or have a reply code. Configure and Delete do not wait.
type StandIn interface {
	messages
	dedup.Far
	// Forward keeps the messages, but not the slice. answer may be nil, and is
	// called with no lock held once they are safe, or will not be confirmed.
	Forward(messages []record.Message, as Admission, answer func(queue.Appended, error)) (congested <-chan struct{})
	// Sync returns when all that was settled here is safe.
	Sync() error
	Deduplication() Deduplication
}

// ErrNoLeader says that a queue did not answer in time. What was asked may yet happen.
var ErrNoLeader = errors.New("the queue has no leader")

// Admission says what kind of messages a queue is given.
type Admission uint8

// Only Published ones are deduplicated. A Moved one that is refused stays where it was.
// So does an Imported one, and all that follow it.
const (
	published Admission = iota
	deadLettered
	moved
	imported
)

// defaultReplicas and allNodes are values of Queue.Replicas.
const defaultReplicas, allNodes = 3, 1 << 16

// ID names the queue on every node, for good.
func (q *Queue) ID() uint64 { return uint64(q.stored.id) }

// Placed returns all that a cluster places on nodes: the queues, and what exchanges store.
func (v *VHost) Placed() []*Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	all := slices.Clone(v.listed)
	for _, name := range slices.Sorted(maps.Keys(v.storages)) {
		all = append(all, v.storages[name].delayed)
	}
	return all
}

// Subject is what users know it as: a "queue", or the "exchange" whose storage it is.
func (q *Queue) Subject() (kind, name string) {
	if q.storage != nil {
		return "exchange", q.storage.exchange
	}
	return "queue", q.stored.name
}

// String names the subject and its vhost.
func (q *Queue) String() string { return q.vhost.describe(q.Subject()) }

// Replicas returns on how many nodes the queue should be, or 0 if it lives and dies with one.
func (q *Queue) Replicas() int {
	if !q.durable {
		return 0
	}
	return int(q.replicas.Load())
}

// replicaCount lets an edit beat a policy, and a policy the argument, which is only a first size.
func (q *Queue) replicaCount(set map[string]Setting) int64 {
	policy := func(key string) Setting {
		operator, _ := q.operatorPolicy.definition().Get(key)
		own, _ := q.policy.definition().Get(key)
		return firstSet(Setting{Value: operator}, Setting{Value: own})
	}
	var edit, mirrors Setting
	first := firstSet(set["quorum-initial-group-size"], set["initial-cluster-size"])
	if first.Source == FromEdit {
		edit = first
	}
	switch mode, params := policy("ha-mode").Value, policy("ha-params"); mode {
	case "all":
		mirrors.Value = int64(allNodes)
	case "exactly":
		mirrors = params
	case "nodes":
		mirrors.Value = int64(len(asArray(params.Value)))
	}
	if n, ok := amqp.Integer(firstSet(edit, policy("target-group-size"), mirrors, first).Value); ok && n > 0 {
		return min(n, allNodes)
	}
	return defaultReplicas
}

// mirrorProblem says what ha-params should be, if it does not suit ha-mode.
func mirrorProblem(policy amqp.Table) string {
	mode, _ := policy.Get("ha-mode")
	params, _ := policy.Get("ha-params")
	switch nodes, _ := params.([]any); {
	case mode == "exactly" && !isPositive.allows(params):
		return "a number of replicas, as ha-mode is exactly"
	case mode == "nodes" && len(nodes) == 0:
		return "a list of nodes, as ha-mode is nodes"
	}
	return ""
}

// stores reports whether a piece of topology is written down.
func (v *VHost) stores(durable bool, out *Result) bool {
	return durable || v.env.Cluster != nil || out.leavingCluster
}

// Atomically is the journal's on one node. In a cluster, change spans many journals, and may wait for them.
func (v *VHost) Atomically(change func()) {
	if v.env.Cluster == nil {
		v.env.Queues.Journal.Atomically(change)
	} else {
		change()
	}
}

// Sync returns when what was settled in a queue through a stand-in is safe.
func (q *Queue) Sync() error {
	if q.standIn == nil {
		return nil
	}
	if err := q.standIn.Sync(); !errors.Is(err, queue.ErrDeleted) {
		return q.explain(err)
	}
	return nil
}

// Clustered reports whether the queue is reached through a stand-in.
func (q *Queue) Clustered() bool { return q.standIn != nil }

// Drop returns the command that deletes this very queue, whatever its state.
func (q *Queue) Drop() Command { return DropQueue{Name: q.stored.name, ID: q.stored.id} }

// ReplyPrefix starts the addresses of this node's direct replies.
func (v *VHost) ReplyPrefix() string {
	if v.env.Cluster != nil {
		return v.env.Cluster.ReplyPrefix()
	}
	return ReplyQueue + "."
}

// Replier returns a requester on this node, or nil.
func (v *VHost) Replier(address string) Replier {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.repliers[address]
}

// deleteInCluster asks the leader what only it knows, as a command's effect
// must depend on nothing but the topology.
func (v *VHost) deleteInCluster(q *Queue, only queue.Condition, by string) (Result, error) {
	count, err := q.standIn.Deletable(only)
	if err != nil && !errors.Is(err, queue.ErrDeleted) && (only != 0 || !errors.Is(err, ErrNoLeader)) {
		return Result{}, q.explain(err)
	}
	out, err := v.env.Submit(v, q.Drop(), by)
	out.Messages = count
	return out, err
}

// Commands returns a value of each type of command that nodes send each other.
func Commands() []Command {
	return []Command{
		DeclareQueue{}, DeleteQueue{}, DropQueue{}, EditQueue{}, ReleaseOwner{}, DeclareExchange{}, DeleteExchange{},
		Bind{}, Unbind{}, SetPolicy{}, DeletePolicy{}, AddEventExchange{},
	}
}
