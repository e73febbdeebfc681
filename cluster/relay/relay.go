// Package relay lets any node serve any queue. On each node a queue is a
// stand-in, which forwards requests in order and passes deliveries on. On the
// node that leads it there is also a host, which has the real queue. A node's
// own clients take the same way, so a change of leader is the same for all.
//
// A stand-in keeps each request until it is answered, and sends it again to the
// next host, with all that its clients hold. A host stores, with the queue, how
// far it has carried out each node's requests, so nothing is repeated or reordered.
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
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

const reportInterval = 250 * time.Millisecond

// Options is what a Relay works with. The functions must not block.
type Options struct {
	Mesh    *mesh.Mesh
	Bodies  *bodies.Bodies
	Store   *persist.Store
	Queues  *queue.Env
	Log     zerolog.Logger
	Cluster string
	Self    mesh.NodeID
	Boot    uint64 // rises at each start of the node
	// Observed tells of a queue's replicas, as its leader has them.
	Observed func(id uint64, members []replica.Member)
	// Configured and Deleted tell of what the topology does to a queue.
	Configured func()
	Deleted    func(id uint64)
	// Repair is queue.Env.Repair for a replicated queue. It alone may block, until the tenure has ended.
	Repair func(id uint64, damage error, tenureEnded <-chan struct{}) (replaced bool)
}

// Relay is safe for concurrent use.
type Relay struct {
	Options
	sessions atomic.Uint64
	// unanswered is the bytes of all stand-ins' requests.
	unanswered atomic.Int64
	nodeWindow int64
	holds      allowance
	freezes    freezeWatch
	urgent     chan struct{}
	closing    chan struct{}
	working    sync.WaitGroup
	// reporting keeps reports in order.
	reporting sync.Mutex

	// mu is taken last of all locks.
	mu       sync.Mutex
	closed   bool
	standIns map[uint64]*standIn
	hosts    map[uint64]*host
	stirred  []*host
	lastID   uint64
	inFlight map[mesh.NodeID]*allowance
	early    map[uint64]earlyReport
	borrowed map[mesh.NodeID]map[record.Blob]int
}

// earlyReport is of a queue whose declaration has yet to be applied here.
type earlyReport struct {
	report
	from mesh.NodeID
}

// New returns a relay that knows no queues.
func New(o Options) *Relay {
	r := &Relay{
		Options: o, urgent: make(chan struct{}, 1), closing: make(chan struct{}), standIns: map[uint64]*standIn{}, hosts: map[uint64]*host{},
		early: map[uint64]earlyReport{}, borrowed: map[mesh.NodeID]map[record.Blob]int{},
		nodeWindow: max(o.Queues.Budget.Limit()/nodeWindowShare, window), inFlight: map[mesh.NodeID]*allowance{},
	}
	r.holds.limit = max(o.Queues.Budget.Limit()/bytesPerHold, 1)
	r.working.Go(r.reportLoop)
	r.working.Go(r.watchForFreezes)
	return r
}

// spawn runs f unless the relay is closed. Close waits for it.
func (r *Relay) spawn(f func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.working.Go(f)
	}
}

func (r *Relay) all() ([]*standIn, []*host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return slices.Collect(maps.Values(r.standIns)), slices.Collect(maps.Values(r.hosts))
}

func (r *Relay) find(id uint64) (*standIn, *host) {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.standIns[id], r.hosts[id]
}

// Idle reports whether every request of this node has its answer.
func (r *Relay) Idle() bool { return r.unanswered.Load() == 0 }

// Close fails what is unanswered, and returns when no queue reads any more.
func (r *Relay) Close() {
	standIns, hosts := r.all()
	for _, s := range standIns {
		s.Close()
	}
	for _, h := range hosts {
		h.end(false)
	}
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	close(r.closing)
	r.working.Wait()
}

// StandIn returns the way to a queue that the topology has just got.
func (r *Relay) StandIn(q *vhost.Queue) vhost.StandIn {
	s := &standIn{relay: r, id: q.ID(), queue: q, since: time.Now()}
	s.mu.Lock() // so that no later report gets there first
	defer s.unlock()
	r.mu.Lock()
	early, reported := r.early[s.id]
	delete(r.early, s.id)
	r.standIns[s.id], r.lastID = s, max(r.lastID, s.id)
	r.mu.Unlock()
	if reported && r.Mesh.Up(early.from) {
		s.hear(early.from, early.report)
	}
	return s
}

// Receive takes the frames between stand-ins and hosts.
func (r *Relay) Receive(from mesh.NodeID, kind mesh.Kind, payload []byte) (err error) {
	switch kind {
	case mesh.RequestsFrame:
		var f requests
		if err = wire.Decode(payload, &f); err == nil {
			r.receiveRequests(from, &f)
		}
	case mesh.EventsFrame:
		var f events
		if err = wire.Decode(payload, &f); err == nil {
			r.receiveEvents(from, &f)
		}
	case mesh.ReportsFrame:
		var reports []report
		err = wire.Decode(payload, &reports)
		for _, news := range reports {
			r.hear(from, news)
		}
	default:
		var p piece
		if err = wire.Decode(payload, &p); err == nil {
			r.borrow(from, p)
		}
	}
	return err
}

// sendRequests and sendEvents share the frame with its receiver on this node, so neither may change it.
func (r *Relay) sendRequests(to mesh.NodeID, f *requests) {
	if to == r.Self {
		r.Mesh.Post(func() { r.receiveRequests(to, f) })
	} else {
		r.Mesh.Send(to, mesh.RequestsFrame, wire.Encode(f))
	}
}

func (r *Relay) sendEvents(to mesh.NodeID, f *events) {
	if to == r.Self {
		r.Mesh.Post(func() { r.receiveEvents(to, f) })
	} else {
		r.Mesh.Send(to, mesh.EventsFrame, wire.Encode(f))
	}
}

func (r *Relay) receiveRequests(from mesh.NodeID, f *requests) {
	if _, h := r.find(f.Queue); h != nil {
		h.pinBodies(f)
		h.post(func() { h.receive(from, f) })
	}
}

func (r *Relay) receiveEvents(from mesh.NodeID, f *events) {
	if s, _ := r.find(f.Queue); s != nil {
		s.receive(from, f)
	}
}

func (r *Relay) hear(from mesh.NodeID, news report) {
	r.mu.Lock()
	s := r.standIns[news.Queue]
	if s == nil && news.Queue > r.lastID && news.Term >= r.early[news.Queue].Term {
		r.early[news.Queue] = earlyReport{news, from}
	}
	r.mu.Unlock()
	if s != nil {
		s.mu.Lock()
		defer s.unlock()
		s.hear(from, news)
	}
}

// LinkChanged tells of a link that came up or went down.
func (r *Relay) LinkChanged(node mesh.NodeID, up bool) {
	standIns, hosts := r.all()
	if up {
		r.spawn(func() { r.send([]mesh.NodeID{node}, hosts) })
		return
	}
	for _, s := range standIns {
		s.lose(node)
	}
	for _, h := range hosts {
		h.lose(node)
	}
	r.dropBorrowed(node)
}

func (r *Relay) stir(h *host, urgent bool) {
	if !h.isStirred.Swap(true) {
		r.mu.Lock()
		r.stirred = append(r.stirred, h)
		r.mu.Unlock()
	}
	if urgent {
		select {
		case r.urgent <- struct{}{}:
		default:
		}
	}
}

func (r *Relay) reportLoop() {
	ticker := time.NewTicker(reportInterval)
	defer ticker.Stop()
	for {
		select {
		case <-r.urgent:
		case <-ticker.C:
		case <-r.closing:
			return
		}
		r.Report()
	}
}

// Report tells every node, at once, what has changed in the queues that are led here.
func (r *Relay) Report() {
	r.reporting.Lock()
	r.mu.Lock()
	stirred := r.stirred
	r.stirred = nil
	r.mu.Unlock()
	for _, h := range stirred {
		h.isStirred.Store(false)
	}
	r.sendLocked(r.Mesh.Linked(), stirred)
}

func (r *Relay) send(to []mesh.NodeID, hosts []*host) {
	r.reporting.Lock()
	r.sendLocked(to, hosts)
}

func (r *Relay) sendLocked(to []mesh.NodeID, hosts []*host) {
	defer r.reporting.Unlock()
	for some := range slices.Chunk(hosts, 1024) {
		var reports []report
		for _, h := range some {
			if news, ok := h.report(); ok {
				reports = append(reports, news)
			}
		}
		for frame, i := wire.Encode(reports), 0; i < len(to) && reports != nil; i++ {
			r.Mesh.Send(to[i], mesh.ReportsFrame, frame)
		}
	}
}

// Leader returns who leads a queue, or 0, and its replicas as last reported.
func (r *Relay) Leader(id uint64) (mesh.NodeID, []replica.Member) {
	s, h := r.find(id)
	if s == nil {
		return 0, nil
	}
	if h != nil {
		// The repair that it waits for goes by this answer.
		if members, leads := h.leadsUnopened(); leads {
			return r.Self, members
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.leader, s.news.Members
}
