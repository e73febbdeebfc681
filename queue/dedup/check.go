package dedup

import (
	"cmp"
	"crypto/sha256"
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// maxPlainKey holds a UUID. Plain keys that ascend lie together on disk.
const maxPlainKey = 40

// Check takes one batch's keys through a filter. Add them, then Read; inside
// Journal.Atomically, Begin, Claim each, deliver, Keep those whose messages
// were taken, and End. So a key is in the commit that holds its message.
type Check struct {
	filter *Filter
	keys   [][]byte
	stored []entry // nil if the store was not needed
	relies uint64

	now     int64
	claims  map[string]claim
	claimed uint64
	repeats int64
	unsafe  bool // a repeat's original is not committed

	far      Far // or nil
	tell     func(Outcome) error
	outcome  Outcome
	keysLost bool
}

type claim struct {
	number  uint64
	by      int
	lasting bool
}

// NewCheck returns an empty Check.
func (f *Filter) NewCheck() *Check { return &Check{filter: f, claims: map[string]claim{}} }

// Key returns the stored form of a value, from its type and its bytes.
func Key(kind byte, value []byte) []byte {
	key := append(append(make([]byte, 0, 1+len(value)), kind), value...)
	if len(value) > maxPlainKey {
		sum := sha256.Sum256(key)
		key = append([]byte{0}, sum[:]...)
	}
	return key
}

// Add takes what Key returned, and gives the key's index.
func (c *Check) Add(key []byte) int {
	c.keys = append(c.keys, key)
	return len(c.keys) - 1
}

// Read asks the store, with no lock held, unless all that counts is in memory.
func (c *Check) Read() error {
	if c.far != nil {
		return c.ask()
	}
	f := c.filter
	f.mu.Lock()
	f.load()
	inMemory := f.firstRecent() <= f.floor || f.closed
	if c.relies = f.committed; inMemory {
		c.relies = f.floor
	}
	f.rely(c.relies)
	f.mu.Unlock()
	if !inMemory {
		c.stored = f.find(c.keys)
	}
	return nil
}

// InOrder returns checks in the order in which all take their turns.
func InOrder(checks []*Check) []*Check {
	return slices.SortedFunc(slices.Values(checks), func(a, b *Check) int { return cmp.Compare(a.filter.id, b.filter.id) })
}

// entry needs the filter's lock.
func (c *Check) entry(index int) entry {
	e, found := c.filter.recent[string(c.keys[index])]
	if !found && c.stored != nil {
		return c.stored[index]
	}
	return e
}

// Begin gives each check its filter's turn.
func Begin(checks []*Check) {
	for _, c := range InOrder(checks) {
		if c.far == nil {
			c.filter.turn.Lock()
			c.now = c.filter.env.Clock.Now().UnixMilli()
		}
	}
}

// Claim reports whether a key is a repeat. If so, original is what by was for
// its first in this batch, or -1 if that came earlier. A message that would
// be lasting is no repeat of one that is not, as a restart would take both.
func (c *Check) Claim(index, by int, lasting bool) (original int, repeat bool) {
	f, key := c.filter, c.keys[index]
	f.mu.Lock()
	defer f.mu.Unlock()
	next := f.next + c.claimed
	floor := max(f.floor, next-min(f.size, next))
	if first, found := c.claims[string(key)]; found && first.number >= floor && (first.lasting || !lasting) {
		c.repeats++
		return first.by, true
	}
	if e := c.entry(index); e.number >= floor && e.expires > c.now && (e.lasting || !lasting && e.number >= f.opened) {
		c.repeats++
		c.unsafe = c.unsafe || e.lasting && e.number >= f.committed
		return -1, true
	}
	c.claims[string(key)] = claim{next, by, lasting}
	c.claimed++
	return 0, false
}

// Keep remembers a claimed key for ttl milliseconds, or record.Never. One that
// is not lasting is forgotten at a restart, as its message is.
func (c *Check) Keep(index int, ttl int64, lasting bool) {
	if c.far != nil {
		c.outcome.Keys, c.outcome.TTLs = append(c.outcome.Keys, c.keys[index]), append(c.outcome.TTLs, ttl)
		return
	}
	f, key := c.filter, string(c.keys[index])
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.size == 0 || !f.loaded {
		return
	}
	f.recent[key] = entry{number: f.next, expires: c.now + min(ttl, record.Never-c.now), lasting: lasting}
	f.order, f.next = append(f.order, key), f.next+1
	f.raiseFloor()
	f.schedule()
}

// End holds receipt, which may be nil, until the originals of the repeats are
// safe. The publisher should wait for congested, unless that is nil.
func (c *Check) End(receipt queue.Receipt) (congested <-chan struct{}) {
	f := c.filter
	if c.far != nil {
		c.outcome.Dropped = c.repeats
		c.tellFar()
		return nil
	}
	defer f.turn.Unlock()
	f.countRepeats(c.repeats)
	f.mu.Lock()
	defer f.mu.Unlock()
	if c.unsafe && receipt != nil {
		receipt.Hold()
		f.waiting = append(f.waiting, receipt)
		f.schedule()
		f.env.Journal.Hurry()
	}
	f.release(c.relies)
	if f.advance(); !f.congested() {
		return nil
	}
	if f.relief == nil {
		f.relief = make(chan struct{})
	}
	return f.relief
}
