package link

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/topology"
)

const (
	// finishTime is what a link that is stopped has for the messages in flight.
	finishTime = 5 * time.Second
	tick       = 250 * time.Millisecond
	// leastRest and restFactor keep a busy topology from costing much here.
	leastRest  = 10 * time.Millisecond
	restFactor = 20
)

// Options is what a Supervisor works with.
type Options struct {
	Topology *topology.Topology
	Cluster  *cluster.Node // nil on a single node
	NodeName string
	Kinds    []Kind
	Dialer   dial.Dialer
	Log      zerolog.Logger
	// RaiseFormat is the store's.
	RaiseFormat func()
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

	// Lock order: mu, then the topology's, the notebook's or a worker's.
	mu         sync.Mutex
	stale      <-chan struct{} // closed once wanted and placed are
	wanted     map[string]Spec // by key
	placed     map[string]topology.Placement
	workers    map[string]*worker // with those that are still finishing
	lastLeased time.Time
	// unseen are the links that have a note, and have not been wanted since the start.
	unseen map[string]bool
}

// Start runs the links that the topology has, and follows its changes until Close.
func Start(o Options) *Supervisor {
	o.Dialer.ForLinks = true
	s := &Supervisor{options: o, workers: map[string]*worker{}, wake: make(chan struct{}, 1), started: time.Now()}
	s.notes = &notebook{options: &s.options, changed: s.noteChanged, unstored: map[string]topology.LinkNote{}}
	s.ctx, s.cancel = context.WithCancel(context.Background())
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
		w.stop(ErrStopped, finishTime)
	}
	s.mu.Unlock()
	s.running.Wait()
}

func (s *Supervisor) loop() {
	for s.ctx.Err() == nil {
		began := time.Now()
		s.mu.Lock()
		s.reconcile()
		var ticks <-chan time.Time
		if len(s.wanted) > 0 {
			ticks = time.After(tick)
		}
		for _, w := range s.workers {
			w.sample(began)
		}
		stale := s.stale
		s.mu.Unlock()
		rested := time.After(min(max(restFactor*time.Since(began), leastRest), tick))
		select {
		case <-stale:
		case <-s.wake:
		case <-ticks:
		case <-s.ctx.Done():
		}
		select {
		case <-rested:
		case <-s.ctx.Done():
		}
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// refresh and reconcile need the lock.
func (s *Supervisor) refresh() {
	if s.stale != nil && !isClosed(s.stale) {
		return
	}
	s.stale = s.options.Topology.Changed()
	s.wanted, s.placed = map[string]Spec{}, s.options.Topology.Placements()
	for _, kind := range s.options.Kinds {
		for _, spec := range kind() {
			s.wanted[spec.key()] = spec
		}
	}
	s.addCleanups()
}

func (s *Supervisor) reconcile() {
	if s.ctx.Err() != nil {
		return
	}
	// These come before the topology is read, so that it holds what a worker stored as it ended, and the lease vouches for it.
	maps.DeleteFunc(s.workers, func(_ string, w *worker) bool { return isClosed(w.done) })
	leased := s.options.Cluster == nil || s.options.Cluster.InMajority()
	if s.refresh(); leased {
		s.lastLeased = time.Now()
	}
	for key, w := range s.workers {
		switch spec, wanted := s.wanted[key]; {
		case !leased && time.Since(s.lastLeased) > leaseTolerance:
			w.stop(ErrStopped, 0)
		case !wanted || spec.cleansUp && !w.cleansUp:
			w.stop(ErrRemoved, finishTime)
		case spec.Settings != w.Settings:
			w.stop(ErrChanged, finishTime)
		case spec.Paused || !s.isPlacedHere(key) || w.stores != s.notes.stores():
			w.stop(ErrStopped, finishTime)
		}
	}
	for key, spec := range s.wanted {
		if leased && s.workers[key] == nil && !spec.Paused && s.isPlacedHere(key) {
			s.start(key, newWorker(spec, s))
		}
	}
}

func (s *Supervisor) isPlacedHere(key string) bool {
	return s.options.Cluster == nil || s.wanted[key].onlyHere || s.placed[key] == topology.Placement{Node: s.options.NodeName}
}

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

// Restart has the chosen links that run on this node finish, and start again at once.
func (s *Supervisor) Restart(chosen func(ID) bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, w := range s.workers {
		if chosen(w.ID) {
			w.stop(ErrStopped, finishTime)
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
		switch w := s.workers[key]; {
		case spec.cleansUp && s.isPlacedHere(key) && (w == nil || !w.cleansUp || w.report().Error == ""): // it is shown once it fails
		case w != nil && (w.ctx.Err() == nil || spec.Paused): // it is not paused until it has finished
			here = append(here, w.report())
		case s.options.Cluster == nil:
			others = append(others, spec.status(s.options.NodeName))
		default:
			status := spec.status(s.placed[key].Node)
			if !spec.Paused && !s.options.Cluster.InMajority() {
				status.Error = "this node is not in touch with a majority, so it runs no link"
			}
			others = append(others, status)
		}
	}
	for _, all := range [][]Status{here, others} {
		slices.SortFunc(all, func(a, b Status) int { return a.Compare(b.ID) })
	}
	return here, others
}
