package link

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/pump"
	"github.com/leveret/leveret/topology"
)

const (
	defaultFinishTime = 5 * time.Second
	tick              = 250 * time.Millisecond
	// After each look at the topology the supervisor rests restFactor times as long, so that a busy one costs little here.
	restFactor = 20
	leastRest  = 10 * time.Millisecond
)

// Options is what a Supervisor works with.
type Options struct {
	Topology *topology.Topology
	Cluster  *cluster.Node // nil on a single node
	NodeName string
	Kinds    []Kind
	// LastPump returns the pump with which a federation link that is gone moves its backlog, as its definition said.
	LastPump func(ctx context.Context, r *Run, id ID, definition string, source *dial.Conn) (pump.Pump, error)
	Dialer   dial.Dialer
	Log      zerolog.Logger
	// FinishTime is what a link that is stopped has for the messages in flight, or 0 for the default.
	FinishTime time.Duration
	// Alarm returns why this broker takes no messages, or "".
	Alarm func() string
	// RaiseFormat is the store's. InFirstFormat says that the first release may have been the last to use that.
	RaiseFormat   func()
	InFirstFormat bool
}

// Supervisor runs a node's links. It is safe for concurrent use.
type Supervisor struct {
	options Options
	ctx     context.Context
	cancel  func()
	running sync.WaitGroup
	started time.Time
	notes   *notebook
	// wake has the loop look again.
	wake chan struct{}

	// mu guards the fields below. Lock order: mu, then the topology's, the notebook's or a worker's.
	mu sync.Mutex
	// stale is closed, or nil, once wanted and placed are out of date.
	stale <-chan struct{}
	// refreshed is closed, and replaced, when they have been read again.
	refreshed chan struct{}
	// These three are by a link's key. workers includes those that are still finishing.
	wanted     map[string]Spec
	placed     map[string]topology.Placement
	workers    map[string]*worker
	lastLeased time.Time
	// unseen are the links that have a note, and have lacked their exchange since the start. It is nil before the first look.
	unseen map[string]bool
}

// Start runs the links that the topology has, and follows its changes until Close.
func Start(o Options) *Supervisor {
	o.Dialer.ForLinks = true
	o.FinishTime = cmp.Or(o.FinishTime, defaultFinishTime)
	s := &Supervisor{
		options:   o,
		started:   time.Now(),
		wake:      make(chan struct{}, 1),
		refreshed: make(chan struct{}),
		workers:   map[string]*worker{},
	}
	s.notes = &notebook{options: &s.options, changed: s.noteChanged, unstored: map[string]topology.LinkNote{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	isOld := !s.notes.stores() || o.Cluster == nil && o.InFirstFormat
	if isOld && !s.upgradeNotes() {
		s.running.Go(s.finishUpgrade)
	}
	s.running.Go(s.loop)
	if o.Cluster != nil {
		s.running.Go(s.placeLoop)
	}
	return s
}

// Close returns when the links have finished what is in flight, or have run out of time.
func (s *Supervisor) Close() {
	s.mu.Lock()
	s.cancel()
	for _, w := range s.workers {
		w.stop(errStopped, s.options.FinishTime)
	}
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Supervisor) loop() {
	for s.ctx.Err() == nil {
		began := time.Now()
		stale, hasLinks := s.look(began)
		rested := time.Now().Add(min(max(restFactor*time.Since(began), leastRest), tick))
		var ticks <-chan time.Time
		if hasLinks {
			ticks = time.After(tick)
		}
		select {
		case <-stale:
		case <-s.wake:
		case <-ticks:
		case <-s.ctx.Done():
		}
		clock.Sleep(s.ctx, time.Until(rested))
	}
}

func (s *Supervisor) look(now time.Time) (stale <-chan struct{}, hasLinks bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reconcile()
	for _, w := range s.workers {
		w.sample(now)
	}
	return s.stale, len(s.wanted) > 0
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// isStale needs s.mu.
func (s *Supervisor) isStale() bool { return s.stale == nil || isClosed(s.stale) }

// refresh reads from the topology which links should exist, if that has changed. It needs s.mu.
func (s *Supervisor) refresh() {
	if !s.isStale() {
		return
	}
	s.stale = s.options.Topology.Changed()
	s.placed = s.options.Topology.Placements()
	s.wanted = map[string]Spec{}
	for _, kind := range s.options.Kinds {
		for _, spec := range kind() {
			s.wanted[spec.key()] = spec
		}
	}
	s.addCleanups()
	close(s.refreshed)
	s.refreshed = make(chan struct{})
}

// isLeased reports whether the topology that is read next is current.
func (s *Supervisor) isLeased() bool {
	return s.options.Cluster == nil || s.options.Cluster.InMajority()
}

// reconcile stops and starts workers until they are what the topology says. It needs s.mu.
func (s *Supervisor) reconcile() {
	if s.ctx.Err() != nil {
		return
	}
	// These come before the topology is read, so that it holds what a worker stored as it ended, and the lease vouches for it.
	maps.DeleteFunc(s.workers, func(_ string, w *worker) bool { return isClosed(w.done) })
	leased := s.isLeased()
	s.refresh()
	if leased {
		s.lastLeased = time.Now()
	}

	for _, w := range s.workers {
		if time.Since(s.lastLeased) > leaseTolerance && !leased {
			w.stop(errStopped, 0)
		} else if cause := s.whyStop(w); cause != nil {
			w.stop(cause, s.options.FinishTime)
		}
	}
	for key, spec := range s.wanted {
		if leased && s.workers[key] == nil && !spec.Paused && s.isPlacedHere(key) {
			s.start(key, newWorker(spec, s))
		}
	}
}

// whyStop returns nil for a worker that should go on. It needs s.mu.
func (s *Supervisor) whyStop(w *worker) error {
	key := w.key()
	spec, wanted := s.wanted[key]
	switch {
	case !wanted || spec.cleansUp && !w.cleansUp:
		return ErrRemoved
	case spec.Settings != w.Settings:
		return ErrChanged
	case spec.Paused || !s.isPlacedHere(key) || w.stores != s.notes.stores():
		return errStopped
	}
	return nil
}

// isInCharge reports whether a worker should run, by a topology that is known to be current.
func (s *Supervisor) isInCharge(w *worker) bool {
	s.mu.Lock()
	leased := s.isLeased()
	isStale := s.isStale()
	refreshed := s.refreshed
	s.mu.Unlock()
	// It waits for the loop, as thousands of links may ask at once, and a refresh reads them all.
	if isStale {
		select {
		case <-refreshed:
		case <-w.ctx.Done():
			return false
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return leased && s.whyStop(w) == nil
}

// isPlacedHere needs s.mu.
func (s *Supervisor) isPlacedHere(key string) bool {
	return s.options.Cluster == nil || s.wanted[key].onlyHere || s.placed[key] == topology.Placement{Node: s.options.NodeName}
}

// start needs s.mu.
func (s *Supervisor) start(key string, w *worker) {
	s.workers[key] = w
	s.running.Go(func() {
		w.work()
		close(w.done)
		s.lookAgain()
	})
}

func (s *Supervisor) lookAgain() {
	select {
	case s.wake <- struct{}{}:
	default:
	}
}

func (s *Supervisor) noteChanged() {
	s.mu.Lock()
	s.stale = nil
	s.mu.Unlock()
	s.lookAgain()
}

// specs returns the chosen ones among the links that should exist, and the clean-ups.
func (s *Supervisor) specs(chosen func(Spec) bool) (all []Spec) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.refresh()
	for _, link := range s.wanted {
		if chosen(link) {
			all = append(all, link)
		}
	}
	return all
}

func (s *Supervisor) hasShelf(id ID) bool {
	v := s.options.Topology.VHost(id.VHost)
	return v != nil && v.FindQueue(id.shelfName()) != nil
}

// Restart has the chosen links that run on this node finish, and start again at once.
func (s *Supervisor) Restart(chosen func(ID) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.workers {
		if chosen(w.ID) {
			w.stop(errStopped, s.options.FinishTime)
		}
	}
}

// Statuses reports the links that run on this node, and the rest of those that
// should exist, of which it knows only where they belong. Both are in order.
func (s *Supervisor) Statuses() (here, others []Status) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.reconcile()
	for key, spec := range s.wanted {
		w := s.workers[key]
		if spec.cleansUp && s.isPlacedHere(key) && !hasFailedToCleanUp(w) {
			continue
		}
		// A link is not paused until it has finished.
		if w != nil && (w.ctx.Err() == nil || spec.Paused) {
			here = append(here, w.report())
		} else {
			others = append(others, s.statusElsewhere(spec))
		}
	}
	byID := func(a, b Status) int { return a.Compare(b.ID) }
	slices.SortFunc(here, byID)
	slices.SortFunc(others, byID)
	return here, others
}

func hasFailedToCleanUp(w *worker) bool { return w != nil && w.cleansUp && w.report().Error != "" }

// statusElsewhere is that of a link which has no worker here. It needs s.mu.
func (s *Supervisor) statusElsewhere(spec Spec) Status {
	if s.options.Cluster == nil {
		return spec.status(s.options.NodeName)
	}
	status := spec.status(s.placed[spec.key()].Node)
	if !spec.Paused && !s.isLeased() {
		status.Error = "this node is not in touch with a majority, so it runs no link"
	}
	return status
}
