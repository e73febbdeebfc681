package queue

import (
	"sync"
	"sync/atomic"
	"testing"

	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

type stage int

const (
	reading stage = iota
	syncing
	forwarding
)

// maxReads turns a queue that reads in circles into a failure, not a hang.
const maxReads = 200_000

// spy stands between a queue and its store. It checks the queue's side of the
// interfaces in package record, and lets a test slow the store down.
type spy struct {
	*persist.Store
	rig             *rig
	reads, dueReads atomic.Int64
	postponedBelow  record.Seq // a run below it is only being rewritten

	mu       sync.Mutex
	pins     map[record.Blob]int
	receipts map[int]*receipt
	written  []int  // the ids of all messages stored
	vacated  []span // the store may wipe these at any later time
}

type span struct {
	lane     record.Lane
	from, to record.Seq
}

func newSpy(r *rig, store *persist.Store) *spy {
	s := &spy{Store: store, rig: r, pins: map[record.Blob]int{}, receipts: map[int]*receipt{}}
	for _, l := range store.Lanes(queueID) {
		s.postponedBelow = max(s.postponedBelow, l.End)
	}
	return s
}

func (s *spy) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *spy) slowRead(count *atomic.Int64) (done func()) {
	if count.Add(1) > maxReads {
		panic(s.rig.t.Name() + ": the queue reads without end")
	}
	s.rig.pause(reading)
	return func() { s.rig.pause(reading) }
}

func (s *spy) Runs(lane record.Lane, from record.Seq, budget int) []record.Run {
	defer s.slowRead(&s.reads)()
	return s.Store.Runs(lane, from, budget)
}

func (s *spy) DueRuns(lane record.Lane, from record.Due, now int64, budget int) ([]record.Run, record.Due) {
	defer s.slowRead(&s.dueReads)()
	return s.Store.DueRuns(lane, from, now, budget)
}

func (s *spy) WaitingRuns(queue uint64, from record.Due, until int64, budget int) ([]record.WaitingRun, record.Due) {
	defer s.slowRead(&s.dueReads)()
	return s.Store.WaitingRuns(queue, from, until, budget)
}

func (s *spy) Reclaim(lane record.Lane, from, to record.Seq) {
	if runs := s.Store.Runs(lane, from, 1); len(runs) > 0 && runs[0].Last() < to {
		s.rig.t.Errorf("[%d, %d) is reclaimed while the store holds run %d", from, to, runs[0].Last())
	}
	s.locked(func() { s.vacated = append(s.vacated, span{lane, from, to}) })
	s.Store.Reclaim(lane, from, to)
}

func (s *spy) Pin(b record.Blob) {
	s.locked(func() { s.pins[b]++ })
	s.Store.Pin(b)
}

func (s *spy) Unpin(b record.Blob) {
	s.locked(func() {
		if s.pins[b]--; s.pins[b] == 0 {
			delete(s.pins, b)
		}
	})
	s.Store.Unpin(b)
}

func (s *spy) pinsOf(b record.Blob) (n int) {
	s.locked(func() { n = s.pins[b] })
	return n
}

func (s *spy) pinned() (n int) {
	s.locked(func() { n = len(s.pins) })
	return n
}

func (s *spy) expect(id int, r *receipt) { s.locked(func() { s.receipts[id] = r }) }

func (s *spy) unconfirmed() (n int) {
	s.locked(func() {
		for _, r := range s.receipts {
			if !r.confirmed() {
				n++
			}
		}
	})
	return n
}

func (s *spy) Atomically(change func()) {
	s.rig.pause(forwarding)
	s.Store.Atomically(change)
	s.rig.pause(forwarding)
}

func (s *spy) Schedule(source record.Source) { s.Store.Schedule(&spiedCommit{spy: s, source: source}) }

// spiedCommit is both the source that the store sees and the writer that the queue sees.
type spiedCommit struct {
	record.Writer
	spy       *spy
	source    record.Source
	lasting   []int
	postponed record.Seq
}

func (c *spiedCommit) Collect(w record.Writer, budget int) {
	c.Writer = w
	c.source.Collect(c, min(budget, 100<<10)) // so that small tests need several commits too
	c.spy.postponedBelow = max(c.spy.postponedBelow, c.postponed)
}

func (c *spiedCommit) Committed() {
	c.spy.rig.pause(syncing)
	c.spy.locked(func() {
		for _, id := range c.lasting {
			if c.spy.receipts[id].confirmed() {
				c.spy.rig.t.Errorf("message %d was confirmed before its commit", id)
			}
		}
	})
	c.source.Committed()
}

func (c *spiedCommit) Purge(lane record.Lane, from, to record.Seq) {
	c.spy.locked(func() { c.spy.vacated = append(c.spy.vacated, span{lane, from, to}) })
	c.Writer.Purge(lane, from, to)
}

func (c *spiedCommit) Append(lane record.Lane, r record.Run) {
	c.spy.locked(func() {
		for _, v := range c.spy.vacated {
			if v.lane == lane && v.from <= r.Last() && r.Last() < v.to {
				c.spy.rig.t.Errorf("run %d is stored in %+v, which the store may wipe", r.Last(), v)
			}
		}
		for i, e := range r.Entries {
			if e.Message == nil {
				continue
			}
			c.spy.written = append(c.spy.written, idOf(e.Message))
			if !lane.Transient && r.Slots[i].State != record.Overflowed && lane.Kind == record.Published && r.Slots[i].State != record.Released { // a refusal does not wait
				c.lasting = append(c.lasting, idOf(e.Message))
			}
		}
	})
	c.Writer.Append(lane, r)
}

func (c *spiedCommit) Postpone(lane record.Lane, r record.Run) {
	for i, e := range r.Entries {
		if r.Slots[i].State == record.Released && !lane.Transient && e.Seq >= c.spy.postponedBelow {
			c.lasting, c.postponed = append(c.lasting, idOf(e.Message)), max(c.postponed, e.Seq+1)
		}
	}
	c.Writer.Postpone(lane, r)
}

// receipt starts with the publisher's own hold.
type receipt struct {
	t     *testing.T
	mu    sync.Mutex
	holds int
}

func (r *receipt) Hold()    { r.add(+1) }
func (r *receipt) Release() { r.add(-1) }

func (r *receipt) add(n int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.holds == 0 {
		r.t.Error("a receipt is used after its last release")
	}
	r.holds += n
}

func (r *receipt) confirmed() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.holds == 0
}
