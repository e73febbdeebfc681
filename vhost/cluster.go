package vhost

import (
	"errors"
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost/setting"
)

// Cluster is what vhosts need of the cluster that their node is in. There, all
// topology is stored on every node, and every queue is reached through a StandIn.
type Cluster interface {
	// Place is called under the vhost's lock for a queue that is declared or restored.
	Place(q *Queue) StandIn
	// Leased reports whether this node's topology is surely current. It may wait a while for that.
	Leased() bool
	// AtFirstLevel reports whether the cluster is at its first level, as far as this node has heard.
	AtFirstLevel() bool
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
	// Dismiss is Subscription.Cancel, but an auto-delete queue stays.
	Dismiss(queue.Subscription)
}

// ErrNoLeader says that a queue did not answer in time. What was asked may yet happen.
var ErrNoLeader = errors.New("the queue has no leader")

// leaderless is ErrNoLeader with a reply code. AMQP has only NOT_FOUND for it,
// as in RabbitMQ, but other callers must not take the queue for gone.
type leaderless struct{ error }

func (l leaderless) Unwrap() []error { return []error{l.error, ErrNoLeader} }

// Admission says what kind of messages a queue is given.
type Admission uint8

// Only Published ones are deduplicated. A Moved one that is refused stays where it was.
// So does an Imported one, and all that follow it.
const (
	published Admission = iota
	deadLettered
	moved
	imported
	granted  // only on a single node: see Owed
	replayed // a parked message that is moved to its own queue
)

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

// Replicas returns on how many nodes the queue should be, or 0 if it lives and dies with one.
func (q *Queue) Replicas() int {
	if !q.durable {
		return 0
	}
	return int(q.replicas.Load())
}

// ReplicasAtFirstLevel is Replicas as a node of the first release counts them.
func (q *Queue) ReplicasAtFirstLevel() int {
	if !q.durable {
		return 0
	}
	return int(q.level1Replicas.Load())
}

func (q *Queue) setReplicas(count setting.ReplicaCount) {
	q.replicas.Store(count.Wanted)
	q.level1Replicas.Store(count.AtFirstLevel)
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

func (q *Queue) forwardAndWait(messages []record.Message, as Admission) (result queue.Appended, err error) {
	answered := make(chan struct{})
	q.standIn.Forward(messages, as, func(appended queue.Appended, failure error) {
		result, err = appended, failure
		close(answered)
	})
	<-answered
	return result, err
}

// ForwardBytes and ForwardOverhead bound what a StandIn has its queue take in
// one step: messages of that size in all, each counted with the overhead, or
// else a single one. A message with a blob is always single.
const ForwardBytes, ForwardOverhead = 512 << 10, 24

func (q *Queue) ledElsewhere() error {
	return amqp.Errorf(amqp.PreconditionFailed, "%s is not led by this node just now: try again", q.String())
}
