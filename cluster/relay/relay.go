package relay

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/cluster/bodies"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/internal/longlock"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/internal/workers"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Options is what a Relay works with. The functions must not block, except for Repair.
type Options struct {
	Mesh    *mesh.Mesh
	Bodies  *bodies.Bodies
	Store   *persist.Store
	Queues  *queue.Env
	Log     zerolog.Logger
	Cluster string // its id
	Self    mesh.NodeID
	Boot    uint64 // rises at each start of the node
	// Observed tells of a queue's replicas, as its leader has reported them.
	Observed func(id uint64, members []replica.Member)
	// Awaited tells, now and then, of a queue whose clients wait for it to have a leader.
	// It calls waitOn if the queue is new, and its election waits for its turn.
	Awaited func(id uint64, waitOn func())
	// Configured and Deleted tell of what the topology does to a queue.
	Configured func()
	Deleted    func(id uint64)
	// Repair is queue.Env.Repair for a replicated queue. It may block until the term has ended.
	Repair func(id uint64, damage error, termEnded <-chan struct{}) (replaced bool)
}

// Relay has a node's proxies and leaders, and takes frames to them. It is safe for concurrent use.
type Relay struct {
	Options
	// lastNumber gives out the numbers of attachments and the ids of consumers.
	lastNumber atomic.Uint64
	// unansweredBytes is the sum of all proxies'. Past nodeWindow, publishers wait.
	unansweredBytes atomic.Int64
	nodeWindow      int64
	// giveUpAt is nil until the node begins to stop.
	giveUpAt atomic.Pointer[time.Time]
	// holds counts the unsettled deliveries of all leaders.
	holds   allowance
	freezes freezeWatch

	reportNow chan struct{}
	// reporting is held from the making of a report to its sending, which keeps reports in order.
	reporting longlock.Mutex

	closing chan struct{}
	working sync.WaitGroup
	workers *workers.Pool

	// mu guards the rest, and is taken last of all locks.
	mu      sync.Mutex
	closed  bool
	proxies map[uint64]*proxy  // by the queue's id
	leaders map[uint64]*leader // likewise
	// unreported has the leaders that have changed since their last report.
	unreported []*leader
	// earlyReports are of queues beyond lastQueueID, whose declarations have yet to be applied here.
	earlyReports map[uint64]earlyReport
	lastQueueID  uint64
	// inFlight counts the bytes of the deliveries on their way to each node.
	inFlight map[mesh.NodeID]*allowance
	// borrowed counts the pins of the bodies that each node has lent in pieces.
	borrowed map[mesh.NodeID]map[record.Blob]int
}

// New returns a relay that knows no queues.
func New(o Options) *Relay {
	memory := o.Queues.Budget.Limit()
	r := &Relay{
		Options:      o,
		nodeWindow:   max(memory/nodeWindowShare, window),
		holds:        allowance{limit: max(memory/bytesPerHold, 1)},
		reportNow:    make(chan struct{}, 1),
		closing:      make(chan struct{}),
		proxies:      map[uint64]*proxy{},
		leaders:      map[uint64]*leader{},
		earlyReports: map[uint64]earlyReport{},
		inFlight:     map[mesh.NodeID]*allowance{},
		borrowed:     map[mesh.NodeID]map[record.Blob]int{},
	}
	r.workers = workers.New(r.closing)
	r.working.Go(r.reportLoop)
	r.working.Go(r.watchForFreezes)
	return r
}

// Close fails what is unanswered, and returns when no queue reads any more.
func (r *Relay) Close() {
	proxies, leaders := r.all()
	for _, p := range proxies {
		p.Close()
	}
	for _, l := range leaders {
		l.resign()
	}
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	close(r.closing)
	r.working.Wait()
}

// spawn runs f on a goroutine that Close waits for, unless the relay is closed.
func (r *Relay) spawn(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.closed {
		return
	}
	r.working.Add(1)
	r.workers.Go(func() {
		defer r.working.Done()
		f()
	})
}

func (r *Relay) all() ([]*proxy, []*leader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.proxies)), slices.Collect(maps.Values(r.leaders))
}

// find returns nil for whichever of the two this node lacks.
func (r *Relay) find(id uint64) (*proxy, *leader) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.proxies[id], r.leaders[id]
}

// GiveUpIn has every op but a settlement fail from then on, as if its queue had no leader.
func (r *Relay) GiveUpIn(grace time.Duration) { r.giveUpAt.Store(new(time.Now().Add(grace))) }

func (r *Relay) hasGivenUp() bool {
	at := r.giveUpAt.Load()
	return at != nil && time.Now().After(*at)
}

// Idle reports whether every op of this node has its answer.
func (r *Relay) Idle() bool { return r.unansweredBytes.Load() == 0 }

// NewProxy returns the way to a queue that the topology has just got.
func (r *Relay) NewProxy(q *vhost.Queue, settings queue.Settings) backend.Queue {
	p := &proxy{
		Leadership: backend.NewLeadership(q.Spec(), settings), relay: r, id: q.ID(), queue: q,
		singleActive: settings.SingleActive, waitingSince: time.Now(),
	}
	p.mu.Lock() // so that no later report gets ahead of an early one
	defer p.actAndUnlock()

	r.mu.Lock()
	r.proxies[p.id] = p
	r.lastQueueID = max(r.lastQueueID, p.id)
	early, isReported := r.earlyReports[p.id]
	delete(r.earlyReports, p.id)
	r.mu.Unlock()

	if isReported && r.Mesh.Up(early.from) {
		p.takeReport(early.from, early.report)
	}
	return p
}

// Leader returns who leads a queue, or 0, and its replicas as last reported.
func (r *Relay) Leader(id uint64) (mesh.NodeID, []replica.Member) {
	p, l := r.find(id)
	if p == nil {
		return 0, nil
	}
	if l != nil {
		// It has reported nothing, and the repair that it waits for goes by this answer.
		if members, waits := l.waitsForRepair(); waits {
			return r.Self, members
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.leaderNode, p.report.Members
}

// PeerChanged tells of a peer connection that came up or went down.
func (r *Relay) PeerChanged(node mesh.NodeID, up bool) {
	proxies, leaders := r.all()
	if up {
		r.spawn(func() { r.reportAllTo(node, leaders) })
		return
	}
	for _, p := range proxies {
		p.peerLost(node)
	}
	for _, l := range leaders {
		l.tasks.post(func() { l.peerLost(node) }) // behind the frames that the connection has brought
	}
	r.dropBorrowed(node)
}

// Receive takes the frames between proxies and leaders.
func (r *Relay) Receive(from mesh.NodeID, kind mesh.Kind, payload []byte) error {
	switch kind {
	case mesh.RequestsFrame:
		f, err := decodeRequests(payload)
		if err != nil {
			return err
		}
		r.receiveRequests(from, f)
	case mesh.EventsFrame:
		var f events
		if err := wire.Decode(payload, &f); err != nil {
			return err
		}
		r.receiveEvents(from, &f)
	case mesh.ReportsFrame:
		var reports []report
		if err := wire.Decode(payload, &reports); err != nil {
			return err
		}
		for _, news := range reports {
			r.receiveReport(from, news)
		}
	case mesh.PieceFrame:
		var f pieceFrame
		if err := wire.Decode(payload, &f); err != nil {
			return err
		}
		r.receivePiece(from, f)
	}
	return nil
}

// sendRequests does not wait. It shares f with a receiver on this node, so neither may change it.
func (r *Relay) sendRequests(to mesh.NodeID, f *requests) {
	if to == r.Self {
		r.receiveRequests(to, f)
	} else {
		r.Mesh.Send(to, mesh.RequestsFrame, f.encode())
	}
}

// sendEvents shares f likewise.
func (r *Relay) sendEvents(to mesh.NodeID, f *events) {
	if to == r.Self {
		r.Mesh.Post(func() { r.receiveEvents(to, f) })
	} else {
		r.Mesh.Send(to, mesh.EventsFrame, wire.Encode(f))
	}
}

// receiveRequests drops those for a queue that is not led here. Their proxy sends them again to the next leader.
func (r *Relay) receiveRequests(from mesh.NodeID, f *requests) {
	_, l := r.find(f.queue)
	if l == nil {
		return
	}
	l.pinBodies(f.ops) // now, as the sender's loan may end while the frame waits for its turn
	l.tasks.post(func() { l.receive(from, f) })
}

func (r *Relay) receiveEvents(from mesh.NodeID, f *events) {
	if p, _ := r.find(f.Queue); p != nil {
		p.receive(from, f)
	}
}
