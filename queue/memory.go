package queue

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/persist/record"
)

// How many bytes of ready messages a queue keeps in memory, and reads at once.
const (
	busyWindow     = 32 << 20 // lets consumers fall behind for a moment without a trip to disk
	lazyBusyWindow = 3 << 20
	idleWindow     = 256 << 10
	busyReadSize   = 1 << 20
	idleReadSize   = 128 << 10
	leastShare     = 8 << 10 // however many queues are being read, so that a seek serves several messages
	dueReadSize    = 1 << 20

	// reclaimPause keeps a node that cannot free enough from doing nothing else.
	reclaimPause = 20 * time.Millisecond
)

// Budget bounds the memory that a node's queues hold in messages. Past its
// limit they all leave to the disk whatever they can, until a quarter is free.
type Budget struct {
	limit      int64
	used       atomic.Int64
	idle       atomic.Int64 // the part that queues without consumers hold
	pressed    atomic.Bool
	reclaiming atomic.Bool
	consumed   atomic.Int64 // queues that have consumers and messages on disk
	lent       atomic.Int64
	readers    readers
	gate       gate
	disk       diskWatch
	// keptLetters is how many dead letters a queue keeps in memory when it shelves the rest.
	keptLetters int
	// untakenLetters is how many it keeps for want of a target before later ones must wait.
	untakenLetters int

	mu     sync.Mutex
	queues map[*Queue]struct{}
}

// NewBudget returns a budget of limit bytes.
func NewBudget(limit int64) *Budget {
	b := &Budget{limit: limit, keptLetters: leastKeptLetters, untakenLetters: maxUntakenLetters, queues: map[*Queue]struct{}{}}
	b.gate.step = int(min(max(limit/stepsPerBudget, leastStep), mostStep))
	b.disk.resting = map[*Queue]int{}
	b.disk.credit.Store(math.MaxInt64)
	return b
}

// Limit returns the bytes that the queues may hold.
func (b *Budget) Limit() int64 { return b.limit }

// Used returns the bytes that the queues hold now.
func (b *Budget) Used() int64 { return b.used.Load() }

func (b *Budget) add(q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.queues[q] = struct{}{}
}

func (b *Budget) remove(q *Queue) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.queues, q)
}

// Pressed reports whether all that can leave memory must.
func (b *Budget) Pressed() bool { return b.pressed.Load() }

// Lend charges bytes that are only a convenience and will not be given up on
// demand, unless a quarter of the budget is out that way. Negative bytes repay.
func (b *Budget) Lend(bytes int) bool {
	if b.lent.Add(int64(bytes)) > b.limit/4 && bytes > 0 {
		b.lent.Add(int64(-bytes))
		return false
	}
	b.Charge(bytes)
	return true
}

// Charge counts bytes as used, or negative ones as free again.
func (b *Budget) Charge(bytes int) {
	switch used := b.used.Add(int64(bytes)); {
	case used > b.limit:
		b.pressed.Store(true)
		if b.reclaiming.CompareAndSwap(false, true) {
			go b.reclaim()
		}
	case used <= b.limit/4*3 && b.pressed.Load():
		b.pressed.Store(false)
	}
}

// tight says that windows should stop growing before anything is pressed.
func (b *Budget) tight() bool { return b.used.Load() > b.limit/4*3 }

// idleSpent says that queues without consumers hold enough. Very many of them
// would otherwise fill the budget with heads that no one is about to take.
func (b *Budget) idleSpent() bool { return b.idle.Load() > b.limit/16 }

// headroom returns how much more can be used before windows shrink.
func (b *Budget) headroom() int64 {
	if b.tight() {
		return b.limit - b.used.Load()
	}
	return b.limit/4*3 - b.used.Load()
}

// reclaim has idle queues notice the pressure; busy ones do by themselves.
func (b *Budget) reclaim() {
	b.mu.Lock()
	queues := slices.Collect(maps.Keys(b.queues))
	b.mu.Unlock()
	for i := 0; i < len(queues) && b.pressed.Load(); i++ {
		if q := queues[i]; q.charged.Load() > 0 {
			q.Start()
		}
	}
	time.AfterFunc(reclaimPause, func() {
		b.reclaiming.Store(false)
		b.Charge(0) // pressure that arose meanwhile has told no one
	})
}

type memoryState struct {
	resident    int // the size of the runs that have their entries
	window      int // the size of the runs that have ready messages
	charged     atomic.Int64
	chargedIdle int64
}

func (q *Queue) account() {
	resident := int64(q.resident)
	if q.closed {
		resident = 0
	}
	if change := resident - q.charged.Load(); change != 0 {
		q.charged.Store(resident)
		q.env.Budget.Charge(int(change))
	}
	if consumed := len(q.consumers) > 0 && slices.ContainsFunc(q.lanes, (*lane).hasCold); consumed != q.consumed {
		if q.consumed = consumed; consumed {
			q.env.Budget.consumed.Add(1)
		} else {
			q.env.Budget.consumed.Add(-1)
		}
	}
	if len(q.consumers) > 0 {
		resident = 0
	}
	if resident != q.chargedIdle {
		q.env.Budget.idle.Add(resident - q.chargedIdle)
		q.chargedIdle = resident
	}
}

// squeezed reports whether the queue must leave to the disk whatever it can.
func (q *Queue) squeezed() bool {
	return q.env.Budget.pressed.Load() || len(q.consumers) == 0 && !q.wasPolled && q.env.Budget.idleSpent()
}

func (q *Queue) windowLimit() int {
	frugal := q.settings.Lazy || q.env.Budget.tight()
	switch busy := len(q.consumers) > 0; {
	case q.squeezed():
		return 0
	case busy && frugal:
		return int(min(lazyBusyWindow, q.env.Budget.limit/8))
	case busy:
		return busyWindow
	case frugal:
		return 0
	}
	return idleWindow
}

// readSize is small enough that what is read is not evicted before its use.
func (q *Queue) readSize() int {
	size := idleReadSize
	if len(q.consumers) > 0 {
		size = busyReadSize
	}
	// Small messages take several times more room in memory than on disk.
	b := q.env.Budget
	share := min(int64(min(size, q.windowLimit()/2)), b.headroom()/4, b.limit/4/max(b.consumed.Load(), 1))
	if len(q.consumers) > 0 {
		share = max(share, min(leastShare, b.limit>>10))
	}
	return int(share) / max(len(q.lanes), 1)
}

func (q *Queue) setEntries(r *run, entries []record.Entry) {
	r.entries = entries
	r.lane.resident.add(r)
	q.resident += r.size
}

func (q *Queue) dropEntries(r *run) {
	if r.entries != nil {
		r.entries = nil
		r.lane.resident.remove(r)
		q.resident -= r.size
	}
}

// evict leaves to the disk the runs that will be needed last: those behind a
// stretch that is already there, and those beyond the window. A lane's head
// and what consumers hold go only when the queue is squeezed.
func (q *Queue) evict() {
	if q.reading {
		return
	}
	q.shelveLetters()
	excess := q.window - q.windowLimit()
	pressed := q.squeezed()
	for _, l := range slices.Backward(q.lanes) {
		for i := len(l.withReady) - 1; i >= 0; i-- {
			r := l.withReady[i]
			if r.first < l.known && (excess <= 0 || i == 0) {
				break
			}
			excess -= r.size
			if !q.spill(r) && r.clean() && r.tally.Dead == 0 && r.tally.Live == int64(r.ready) {
				q.forget(r)
			}
		}
		// A message may be picked from the heads of several lanes, so none of
		// them goes while another is being fetched, or a taker waits for its mark.
		for i := len(l.resident) - 1; pressed && i >= 0; i-- {
			r := l.resident[i]
			isHead := len(l.withReady) > 0 && l.withReady[0] == r
			if !q.spill(r) && r.unsettled == 0 && (!isHead || q.wanted == nil && !q.hasTaker()) {
				q.dropEntries(r)
			}
		}
	}
}

// spill has a run written if it is not, and reports whether that is still to come.
func (q *Queue) spill(r *run) bool {
	if !r.written && !r.unwritten {
		q.write(r)
	}
	return !r.written
}

// forget makes a clean run of ready messages a cold one.
func (q *Queue) forget(r *run) {
	r.lane.known = min(r.lane.known, r.first)
	q.makeCold(r)
}

func (q *Queue) makeCold(r *run) {
	l := r.lane
	q.remove(r)
	l.cold = l.cold.Plus(r.tally)
	if due := (record.Due{At: r.indexed, Run: r.last}); due.Before(l.nextDue) {
		l.nextDue = due
	}
}
