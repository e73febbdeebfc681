package relay

import (
	"math/rand/v2"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// leader has the real queue, on the node that leads it and for one term.
//
// All that proxies ask of it runs as a task, one at a time. Besides the tasks,
// the queue calls it to deliver, and the journal to commit. They meet under mu.
type leader struct {
	relay      *Relay
	queue      *vhost.Queue
	leadership *backend.Leadership
	id         uint64        // see report.LeaderID
	term       *replica.Term // nil for a queue without replicas
	journal    record.Journal
	store      *termStore
	tasks      taskQueue
	// ended closes when the leader must do no more, and closed when its queue has stopped reading.
	ended        chan struct{}
	closed       chan struct{}
	isUnreported atomic.Bool

	// mu guards this block, the origins and their consumers. Never call the queue
	// while holding it. What only tasks change, a task may read without it.
	mu           sync.Mutex
	local        backend.Local // nil until the queue is open
	awaitsRepair bool          // it leads, but is not open and so has told no one
	members      []replica.Member
	origins      map[mesh.NodeID]*origin
	awaited      []mesh.NodeID  // the nodes that a recovery waits for
	isScheduled  bool           // the journal is going to collect the origins
	isHurried    bool           // and has been told not to wait
	answers      []commitAnswer // to be sent when the commit under way ends
	pieces       pieceState

	// Only tasks use the rest.
	recovering   bool
	deferred     []deferredFrame // until the recovery ends
	verdict      verdict         // see condemn.go
	abandonTimer *time.Timer     // set while an auto-delete queue has lost its last consumer
	lastStamp    int64           // see consumerState.Stamp
	turns        []turn          // the first has the deduplication keys
}

// Lead is replica.Options.Lead.
func (r *Relay) Lead(term *replica.Term) (resign func()) {
	l := r.startLeader(term.Group, term, term)
	if l == nil {
		return func() {}
	}
	return l.resign
}

// LeadAlone opens a queue that has no replicas, and lives and dies with this node.
func (r *Relay) LeadAlone(id uint64) { r.startLeader(id, nil, r.Store) }

// startLeader returns nil if the queue is gone, or the relay closed.
func (r *Relay) startLeader(id uint64, term *replica.Term, journal record.Journal) *leader {
	r.mu.Lock()
	defer r.mu.Unlock()
	p := r.proxies[id]
	if p == nil || r.closed {
		return nil
	}
	l := &leader{
		relay:      r,
		queue:      p.queue,
		leadership: p.Leadership,
		id:         rand.Uint64() | 1, // never 0, which a proxy has before any report
		term:       term,
		journal:    journal,
		ended:      make(chan struct{}),
		closed:     make(chan struct{}),
		origins:    map[mesh.NodeID]*origin{},
	}
	l.store = &termStore{Store: r.Store, leader: l}
	if term != nil {
		term.Beginning = l.beginCommit
	}
	previous := r.leaders[id]
	r.leaders[id] = l

	// Opening must be the first task, so it starts before anyone can find the leader.
	l.tasks = taskQueue{spawn: r.spawn, running: true}
	r.working.Go(func() {
		l.open(previous)
		l.tasks.run()
	})
	return l
}

func (l *leader) isReplicated() bool { return l.term != nil }

func (l *leader) hasEnded() bool {
	select {
	case <-l.ended:
		return true
	default:
		return false
	}
}

// open loads the queue, once the previous leader on this node, if any, has closed it.
func (l *leader) open(previous *leader) {
	if previous != nil {
		<-previous.closed
	}
	if l.hasEnded() {
		return
	}
	if replaced := l.repairBeforeOpening(); replaced {
		return
	}

	env := *l.relay.Queues
	env.Journal = l.journal
	env.Store = l.store
	env.Replicated = true
	env.AtFirstLevel = l.relay.atFirstLevel
	var lanes []record.LaneState
	origins := map[mesh.NodeID]*origin{}
	if l.isReplicated() {
		env.Repair = l.repair
		lanes = l.relay.Store.Lanes(l.queue.ID())
		origins = l.loadOrigins()
		l.verdict = storedVerdict(origins)
	}
	local := l.leadership.Lead(&env, lanes, l.reportLater)

	l.mu.Lock()
	l.local = local
	l.origins = origins
	l.awaited = l.nodesToAwait(origins) // with local, as the first report must have them
	l.mu.Unlock()
	if l.hasEnded() {
		return
	}
	if l.isCondemned() || l.isSealed() {
		l.deleteLater()
	}
	if !l.isCondemned() {
		l.startRecovery()
	}
	l.reportAtOnce()
}

// resign stops the queue before it returns, and leaves all waiting to a last task.
func (l *leader) resign() { l.end(false) }

// endDeleted is resign for a queue that the topology has deleted.
func (l *leader) endDeleted() { l.end(true) }

func (l *leader) end(isDeleted bool) {
	// The tasks go first: none may follow an open that gives up on seeing the end.
	if wasOpen := l.tasks.close(); !wasOpen {
		return
	}
	l.mu.Lock()
	close(l.ended)
	local := l.local
	l.mu.Unlock()

	if local != nil {
		if isDeleted && !l.isReplicated() { // a replica's data goes with its group
			_, _ = local.Delete(0) // only a closed queue refuses
		}
		local.Resign()
	}
	if !isDeleted { // every node's topology tells it of a deletion
		l.reportAtOnce()
	}
	l.tasks.postLast(l.close)
}

// close is the last task. It gives back all that the leader has taken of the node.
func (l *leader) close() {
	if l.local != nil {
		l.local.Resign() // it may have been opened since the end
		l.local.Close()
		l.local.CloseKeys()
	}
	if !l.isReplicated() {
		l.dropAllArriving()
	}
	l.store.unpinAll()
	l.repayAllowances()

	r := l.relay
	r.mu.Lock()
	if r.leaders[l.queue.ID()] == l {
		delete(r.leaders, l.queue.ID())
	}
	r.mu.Unlock()
	close(l.closed)
}

// postAfter posts a task once the delay is over.
func (l *leader) postAfter(delay time.Duration, task func()) *time.Timer {
	return time.AfterFunc(delay, func() { l.tasks.post(task) })
}

// inOneCommit puts all that change schedules into one log entry.
func (l *leader) inOneCommit(change func()) {
	if l.isReplicated() {
		l.term.Atomically(change)
	} else {
		change()
	}
}
