package queue

import (
	"maps"
	"math"
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// reclaimPause keeps a node that cannot free enough from doing nothing else.
const reclaimPause = 20 * time.Millisecond

// Budget bounds the memory that a node's queues hold in messages. Past its
// limit they all leave to the disk whatever they can, until a quarter is free.
// It also has the other bounds that they share: the readers, the gate and the disk's credit.
type Budget struct {
	limit      int64
	used       atomic.Int64
	idle       atomic.Int64 // the part that queues without consumers hold
	pressed    atomic.Bool
	reclaiming atomic.Bool
	consumed   atomic.Int64 // queues that have consumers and messages on disk
	lent       atomic.Int64 // see Lend
	readers    readers
	gate       gate
	disk       diskWatch
	// keptLetters is how many dead letters a queue keeps in memory when it shelves the rest.
	keptLetters int
	// untakenLetters is how many it keeps for want of a target before later ones must wait.
	untakenLetters int

	// Lock order: a queue's lock, then mu.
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
	lent := b.lent.Add(int64(bytes))
	if bytes > 0 && lent > b.limit/4 {
		b.lent.Add(int64(-bytes))
		return false
	}
	b.Charge(bytes)
	return true
}

// Charge counts bytes as used, or negative ones as free again.
func (b *Budget) Charge(bytes int) {
	used := b.used.Add(int64(bytes))
	switch {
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

// readable returns size, or less if a read of that many bytes would crowd the budget.
func (b *Budget) readable(size int) int { return int(min(int64(size), b.headroom()/4)) }

// reclaim has idle queues notice the pressure; busy ones do by themselves.
func (b *Budget) reclaim() {
	b.mu.Lock()
	queues := slices.Collect(maps.Keys(b.queues))
	b.mu.Unlock()
	for _, q := range queues {
		if !b.pressed.Load() {
			break
		}
		if q.charged.Load() > 0 {
			q.update(func() {}) // which evicts
		}
	}
	time.AfterFunc(reclaimPause, func() {
		b.reclaiming.Store(false)
		b.Charge(0) // pressure that arose meanwhile has told no one
	})
}
