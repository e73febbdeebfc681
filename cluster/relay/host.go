package relay

import (
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// host is a queue on the node that leads it, for one tenure. Its tasks run one
// at a time, on a goroutine that lasts while there are any.
type host struct {
	relay   *Relay
	queue   *vhost.Queue
	tenure  *replica.Tenure // nil for a queue that lives only on this node
	journal record.Journal
	store   *tenureStore
	serial  uint64
	// ended closes when the host must do no more, and finished when its queue is closed.
	ended, finished chan struct{}
	isStirred       atomic.Bool

	// Lock order: the journal's gate, the queue's lock, mu. Never call the queue while holding it.
	mu                       sync.Mutex
	local                    *vhost.Local // nil until it is open
	awaitsRepair             bool         // it leads, but is not open and so has told no one
	over                     bool
	tasks                    []func()
	working                  bool
	members                  []replica.Member
	origins                  map[mesh.NodeID]*origin
	awaited                  []mesh.NodeID
	scheduled                bool
	pieces, committingPieces []*op
	tookPieces               bool     // in this tenure
	collected                []events // with the node in place of the queue

	// The tasks' own.
	recovering     bool
	condemnedFor   queue.Condition // what it was found to meet, or 0
	condemnedRound int64
	desertion      *time.Timer // nil unless an auto-delete queue has lost its last consumer
	deferred       []deferredFrame
	lastStamp      int64
	asking         []asker // the first has the turn
}

type deferredFrame struct {
	from mesh.NodeID
	*requests
}

// Serve is replica.Options.Serve.
func (r *Relay) Serve(t *replica.Tenure) (stop func()) {
	h := r.host(t.Group, t, t)
	if h == nil {
		return func() {}
	}
	return func() { h.end(false) }
}

// ServeAlone opens a queue that lives and dies with this node.
func (r *Relay) ServeAlone(id uint64) { r.host(id, nil, ungated{r.Store}) }

// ungated holds no commit back: what it has need not last, and its callers wait for other queues.
type ungated struct{ record.Journal }

func (ungated) Atomically(change func()) { change() }

func (r *Relay) host(id uint64, t *replica.Tenure, journal record.Journal) *host {
	r.mu.Lock()
	s, before := r.standIns[id], r.hosts[id]
	if s == nil || r.closed {
		r.mu.Unlock()
		return nil
	}
	h := &host{
		relay: r, queue: s.queue, tenure: t, journal: journal, serial: rand.Uint64() | 1,
		ended: make(chan struct{}), finished: make(chan struct{}), origins: map[mesh.NodeID]*origin{},
	}
	h.store = &tenureStore{Store: r.Store, host: h}
	h.tasks, h.working = []func(){func() { h.open(before) }}, true
	r.hosts[id] = h
	r.working.Go(h.work)
	r.mu.Unlock()
	return h
}

// Changed is replica.Options.Changed.
func (r *Relay) Changed(id uint64, members []replica.Member) {
	if _, h := r.find(id); h != nil {
		h.mu.Lock()
		h.members = members
		h.mu.Unlock()
		r.stir(h, false)
	}
}

func (h *host) post(task func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.over {
		return
	}
	if h.tasks = append(h.tasks, task); !h.working {
		h.working = true
		h.relay.spawn(h.work)
	}
}

func (h *host) work() {
	for {
		h.mu.Lock()
		if h.working = len(h.tasks) > 0; !h.working {
			h.mu.Unlock()
			return
		}
		task := h.tasks[0]
		h.tasks[0], h.tasks = nil, h.tasks[1:]
		h.mu.Unlock()
		task()
	}
}

func (h *host) isOver() bool {
	select {
	case <-h.ended:
		return true
	default:
		return false
	}
}

func (h *host) open(before *host) {
	if before != nil {
		<-before.finished
	}
	if h.isOver() || h.repairBeforeOpening() {
		return
	}
	var lanes []record.LaneState
	origins := map[mesh.NodeID]*origin{}
	if h.tenure != nil {
		lanes, origins = h.relay.Store.Lanes(h.queue.ID()), h.loadOrigins()
	}
	if verdict := origins[condemnedNode]; verdict != nil {
		h.condemnedFor = queue.Condition(verdict.Last)
		h.condemnedRound = int64(verdict.Boot)
	}
	env := *h.relay.Queues
	env.Journal, env.Store = h.journal, h.store
	if h.tenure != nil {
		env.Repair = h.repair
	}
	env.Replicated = true
	env.AtFirstLevel = h.relay.atFirstLevel
	local := h.queue.Lead(&env, lanes, func() { h.relay.stir(h, false) })
	h.mu.Lock()
	h.local, h.origins = local, origins
	for node, o := range origins {
		if o.Engaged && h.relay.Mesh.Up(node) && !h.isCondemned() {
			h.awaited = append(h.awaited, node)
		}
	}
	h.mu.Unlock()
	if h.isOver() {
		return
	}
	if h.isCondemned() || h.isSealed() {
		h.dropLater()
	}
	if !h.isCondemned() {
		h.startRecovery()
	}
	h.relay.stir(h, true)
}

// end stops the queue before it returns, and leaves the waiting to a last task.
func (h *host) end(deleted bool) {
	h.mu.Lock()
	local, was := h.local, h.over
	if !was {
		h.over = true
		close(h.ended)
	}
	h.mu.Unlock()
	if was {
		return
	}
	if local != nil {
		if deleted && h.tenure == nil {
			_, _ = local.Delete(0) // only a closed queue refuses
		}
		local.Resign()
	}
	h.relay.stir(h, true)
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.tasks = []func(){h.finish}; !h.working {
		h.working = true
		h.relay.spawn(h.work)
	}
}

func (h *host) finish() {
	if h.local != nil {
		h.local.Resign() // it may have been opened since
		h.local.Close()
	}
	if h.tenure == nil {
		h.dropArrivals()
	}
	h.store.unpinAll()
	h.repayAll()
	r := h.relay
	r.mu.Lock()
	if r.hosts[h.queue.ID()] == h {
		delete(r.hosts, h.queue.ID())
	}
	r.mu.Unlock()
	close(h.finished)
}

func (h *host) report() (_ report, ok bool) {
	h.mu.Lock()
	local := h.local
	news := report{Queue: h.queue.ID(), Term: 1, Tenure: h.serial, Led: !h.over, Awaited: slices.Clone(h.awaited), Members: h.members}
	h.mu.Unlock()
	if local == nil {
		return news, false
	}
	news.Status, news.Activity = local.Peek()
	if h.relay.atFirstLevel() {
		news.Activity.Sent = 0
		news.Activity.Books = nil
	}
	news.Placement, news.Keys = local.Placement(), local.Deduplication()
	if t := h.tenure; t != nil {
		news.Term = t.Term
		t.SetSize(news.Status.ReadyBytes + news.Status.UnackedBytes + news.Status.DelayedBytes)
	}
	return news, true
}

func (r *Relay) atFirstLevel() bool { return r.Mesh.Level() < mesh.SecondLevel }

// unit puts all that change schedules into one commit.
func (h *host) unit(change func()) {
	if h.tenure != nil {
		h.tenure.Unit(change)
	} else {
		change()
	}
}

// tenureStore is the store as a hosted queue sees it. When a tenure ends, its
// queue believes in commits that never were, and keeps the pins that it has.
type tenureStore struct {
	record.Store
	host *host

	mu   sync.Mutex
	pins map[record.Blob]int
	over bool
}

// count needs s.mu, which must be held until the store agrees with it.
func (s *tenureStore) count(blob record.Blob, n int) {
	if s.pins == nil {
		s.pins = map[record.Blob]int{}
	}
	s.pins[blob] += n
	if s.pins[blob] == 0 {
		delete(s.pins, blob)
	}
}

func (s *tenureStore) Pin(blob record.Blob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over {
		s.count(blob, +1)
		s.Store.Pin(blob)
	}
}

func (s *tenureStore) Unpin(blob record.Blob) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.over {
		s.count(blob, -1)
		s.Store.Unpin(blob)
	}
}

func (s *tenureStore) unpinAll() {
	s.mu.Lock()
	pins := s.pins
	s.pins = nil
	s.over = true
	s.mu.Unlock()
	for blob, count := range pins {
		for range count {
			s.Store.Unpin(blob)
		}
	}
}

// Reclaim goes through the journal, to every replica or to none.
func (s *tenureStore) Reclaim(lane record.Lane, from, to record.Seq) {
	s.host.journal.Schedule(writeOnce(func(w record.Writer) { w.Reclaim(lane, from, to) }))
}

type writeOnce func(record.Writer)

func (write writeOnce) Collect(w record.Writer, _ int) { write(w) }
func (writeOnce) Committed()                           {}
