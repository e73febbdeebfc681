package queue

import (
	"slices"
	"sync/atomic"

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
)

// memoryState is what a queue holds in memory, and has charged to the Budget.
type memoryState struct {
	resident    int          // the size of the runs that have their entries
	window      int          // the size of the runs that have ready messages
	charged     atomic.Int64 // in Budget.used; read without the lock
	chargedIdle int64        // in Budget.idle
}

// account brings the Budget up to date with the queue.
func (q *Queue) account() {
	b := q.env.Budget
	resident := int64(q.resident)
	if q.closed {
		resident = 0
	}
	if change := resident - q.charged.Load(); change != 0 {
		q.charged.Store(resident)
		b.Charge(int(change))
	}

	hasConsumers := len(q.consumers) > 0
	consumed := hasConsumers && slices.ContainsFunc(q.lanes, (*lane).hasCold)
	if consumed && !q.consumed {
		b.consumed.Add(1)
	} else if !consumed && q.consumed {
		b.consumed.Add(-1)
	}
	q.consumed = consumed

	idle := resident
	if hasConsumers {
		idle = 0
	}
	if idle != q.chargedIdle {
		b.idle.Add(idle - q.chargedIdle)
		q.chargedIdle = idle
	}
}

// squeezed reports whether the queue must leave to the disk whatever it can.
func (q *Queue) squeezed() bool {
	return q.env.Budget.pressed.Load() || len(q.consumers) == 0 && !q.wasPolled && q.env.Budget.idleSpent()
}

// windowLimit returns how many bytes of ready messages the queue may keep in memory.
func (q *Queue) windowLimit() int {
	frugal := q.settings.Lazy || q.env.Budget.tight()
	busy := len(q.consumers) > 0
	switch {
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
	size = b.readable(min(size, q.windowLimit()/2))
	share := min(int64(size), b.limit/4/max(b.consumed.Load(), 1))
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
	squeezed := q.squeezed()
	for _, l := range slices.Backward(q.lanes) {
		excess = q.evictReady(l, excess)
		if squeezed {
			q.evictEntries(l)
		}
	}
}

// evictReady makes runs cold from the lane's tail, and returns what is left of the excess.
// A run that is not written yet counts too, and goes after its commit.
func (q *Queue) evictReady(l *lane, excess int) int {
	for i := len(l.withReady) - 1; i >= 0; i-- {
		r := l.withReady[i]
		behindCold := r.first >= l.known
		if !behindCold && (excess <= 0 || i == 0) {
			break
		}
		excess -= r.size
		q.spill(r)
		allReady := r.tally.Dead == 0 && r.tally.Live == int64(r.ready)
		if r.clean() && allReady {
			q.forget(r)
		}
	}
	return excess
}

// evictEntries leaves to the disk the messages of the runs that must stay in memory.
func (q *Queue) evictEntries(l *lane) {
	// A message may be picked from the heads of several lanes, so none of
	// them goes while another is being fetched, or a taker waits for its mark.
	keepsHead := q.wanted != nil || q.hasTaker()
	for i := len(l.resident) - 1; i >= 0; i-- {
		r := l.resident[i]
		q.spill(r)
		isReadable := r.written && r.openCommits == 0
		isHead := len(l.withReady) > 0 && l.withReady[0] == r
		if isReadable && (!isHead || !keepsHead) {
			q.dropEntries(r)
		}
	}
}

// spill has a transient run written, unless it is or is about to be.
func (q *Queue) spill(r *run) {
	if !r.written && !r.unwritten {
		q.write(r)
	}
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
	l.nextDue = l.nextDue.Min(record.Due{At: r.indexed, Run: r.last})
}
