package persist

import (
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/persist/record"
)

const (
	// commitBudget keeps a flooded queue from delaying a quiet one's confirm.
	commitBudget = 1 << 20
	minimumShare = 64 << 10
	// lazyDelay is how long changes that nobody waits for, such as
	// acknowledgements, may wait for company.
	lazyDelay = 5 * time.Millisecond
	// sealDelay is the pause in commits after which the log is sealed. Until then, damage
	// to the last ones would pass for the unfinished write of a crash.
	sealDelay = 500 * time.Millisecond
)

// committer is the local journal: one goroutine that commits whatever was
// scheduled during its last sync.
type committer struct {
	// unitMu is held shared by Atomically and exclusively while sources are
	// collected. Lock order: unitMu, then a source's own lock, then mu.
	unitMu sync.RWMutex
	// whole says that a unit spans the scheduled sources, so the next commit
	// must take all of them entirely, whatever the budget.
	whole atomic.Bool

	mu        sync.Mutex
	scheduled []record.Source

	// The goroutine's own.
	taken  []record.Source // the last commit's, whose array scheduled uses next
	writer writer

	work     chan struct{}
	hurry    chan struct{}
	stopping chan struct{}
	stopped  chan struct{}
}

func startCommitter(s *Store) *committer {
	c := &committer{
		writer:   newWriter(s),
		work:     make(chan struct{}, 1),
		hurry:    make(chan struct{}, 1),
		stopping: make(chan struct{}),
		stopped:  make(chan struct{}),
	}
	go c.commitLoop()
	return c
}

// Schedule implements record.Journal.
func (c *committer) Schedule(s record.Source) {
	c.mu.Lock()
	c.scheduled = append(c.scheduled, s)
	first := len(c.scheduled) == 1
	c.mu.Unlock()
	if first {
		signal(c.work)
	}
}

// Hurry implements record.Journal.
func (c *committer) Hurry() { signal(c.hurry) }

// Atomically implements record.Journal.
func (c *committer) Atomically(change func()) {
	c.unitMu.RLock()
	defer c.unitMu.RUnlock()
	c.whole.Store(true)
	change()
}

// signal never blocks. c has room for one.
func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

func (c *committer) stopCommitting() {
	close(c.stopping)
	<-c.stopped
}

func (c *committer) commitLoop() {
	defer close(c.stopped)
	patience := time.NewTimer(lazyDelay)
	defer patience.Stop()
	pause := time.NewTimer(sealDelay)
	pause.Stop()
	defer pause.Stop()
	for {
		select {
		case <-pause.C:
			_, err := c.writer.store.sealLog()
			c.writer.store.must(err)
			continue
		case <-c.hurry:
		case <-c.work:
			patience.Reset(lazyDelay)
			select {
			case <-c.hurry:
			case <-patience.C:
			}
		case <-c.stopping:
			for c.commit() { // a source may schedule itself again
			}
			return
		}
		c.commit()
		if c.writer.synced {
			c.writer.synced = false
			pause.Reset(sealDelay)
		}
	}
}

// commit reports whether anything was scheduled.
func (c *committer) commit() bool {
	collected := c.collect()
	c.writer.commit()
	for _, s := range collected {
		s.Committed()
	}
	clear(collected)
	return len(collected) > 0
}

// collect gives the sources equal shares of the budget, oldest first. Those
// that it does not reach go first the next time.
func (c *committer) collect() []record.Source {
	c.unitMu.Lock()
	defer c.unitMu.Unlock()
	c.mu.Lock()
	sources := c.scheduled
	c.scheduled = c.taken[:0]
	c.taken = sources
	c.mu.Unlock()

	budget := commitBudget
	share := max(commitBudget/max(len(sources), 1), minimumShare)
	if c.whole.Swap(false) {
		budget = math.MaxInt
		share = math.MaxInt
	}
	for i, s := range sources {
		if c.writer.batch.Len() >= budget {
			c.putBack(sources[i:])
			return sources[:i]
		}
		s.Collect(&c.writer, share)
	}
	return sources
}

func (c *committer) putBack(sources []record.Source) {
	c.mu.Lock()
	c.scheduled = slices.Insert(c.scheduled, 0, sources...)
	c.mu.Unlock()
	clear(sources)
	c.Hurry()
}
