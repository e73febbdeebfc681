package tuning

import (
	"sync"
	"sync/atomic"

	"github.com/cockroachdb/pebble/v2"
)

// compactions lets one run at a time, as Pebble's own scheduler would, but none
// before release. Open would wait, for seconds, for the one that its flush sets off.
type compactions struct {
	db         pebble.DBForCompaction
	busy       atomic.Bool
	wake, stop chan struct{}
	granting   sync.WaitGroup
}

// HoldCompactions puts that scheduler in options.
func HoldCompactions(options *pebble.Options) (release func()) {
	c := &compactions{wake: make(chan struct{}, 1), stop: make(chan struct{})}
	c.busy.Store(true)
	options.Experimental.CompactionScheduler = c
	return func() {
		c.granting.Go(c.grant)
		c.Done()
	}
}

// grant starts the compactions that TrySchedule has refused.
func (c *compactions) grant() {
	for {
		select {
		case <-c.stop:
			return
		case <-c.wake:
		}
		if !c.busy.CompareAndSwap(false, true) {
			continue
		}
		waiting, _ := c.db.GetWaitingCompaction()
		started := waiting && c.db.Schedule(c)
		if !started {
			c.busy.Store(false)
		}
	}
}

func (c *compactions) rouse() {
	select {
	case c.wake <- struct{}{}:
	default:
	}
}

// The rest implements pebble.CompactionScheduler and pebble.CompactionGrantHandle.

func (c *compactions) Register(_ int, db pebble.DBForCompaction) { c.db = db }

func (c *compactions) Unregister() {
	close(c.stop)
	c.granting.Wait()
}

func (c *compactions) TrySchedule() (bool, pebble.CompactionGrantHandle) {
	if c.busy.CompareAndSwap(false, true) {
		return true, c
	}
	c.rouse() // grant may be the one that is busy, and about to find nothing
	return false, nil
}

func (c *compactions) Done() {
	c.busy.Store(false)
	c.rouse()
}

func (*compactions) UpdateGetAllowedWithoutPermission()                {}
func (*compactions) Started()                                          {}
func (*compactions) MeasureCPU(pebble.CompactionGoroutineKind)         {}
func (*compactions) CumulativeStats(pebble.CompactionGrantHandleStats) {}
