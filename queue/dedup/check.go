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

// Key returns the stored form of a value, from its type and its bytes.
func Key(kind byte, value []byte) []byte {
	key := make([]byte, 0, 1+len(value))
	key = append(key, kind)
	key = append(key, value...)
	if len(value) <= maxPlainKey {
		return key
	}
	sum := sha256.Sum256(key)
	return append([]byte{0}, sum[:]...)
}

// Check takes one batch's keys through a filter, so that a key is in the commit
// that holds its message:
//
//  1. Add each key, and Read.
//  2. Inside Journal.Atomically, Begin, and Claim each Probe.
//  3. Deliver the messages that are no repeats, and Keep the keys of those that were taken.
//  4. End.
type Check struct {
	filter *Filter
	keys   [][]byte
	stored []entry // what the store has for each key; nil if it was not needed
	// reliesFrom is the number from which the filter must keep its keys in memory, as stored may lack them.
	reliesFrom uint64

	now     int64
	claims  map[string]claim
	claimed uint64
	repeats int64
	unsafe  bool // a repeat's original is not committed

	far *farCheck // nil for a filter on this node
}

// claim is the first message with a key in this batch.
type claim struct {
	number  uint64
	message int
	lasting bool
}

// NewCheck returns an empty Check.
func (f *Filter) NewCheck() *Check { return &Check{filter: f, claims: map[string]claim{}} }

// Probe is one message's key in a Check.
type Probe struct {
	check    *Check
	index    int // in its keys
	ttl      int64
	claimed  bool
	original int
}

// Add takes what Key returned, and for how many milliseconds to keep it, or record.Never.
func (c *Check) Add(key []byte, ttl int64) *Probe {
	c.keys = append(c.keys, key)
	return &Probe{check: c, index: len(c.keys) - 1, ttl: ttl, original: -1}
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
	c.reliesFrom = f.committed
	if inMemory {
		c.reliesFrom = f.floor
	}
	f.rely(c.reliesFrom)
	f.mu.Unlock()
	if !inMemory {
		c.stored = f.find(c.keys)
	}
	return nil
}

// InOrder returns checks in the order in which all take their turns, so that none waits for another in a circle.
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

// Begin gives each check its filter's turn, until its End. A far one has had it since Read.
func Begin(checks ...*Check) {
	for _, c := range InOrder(checks) {
		if c.far == nil {
			c.filter.turn.Lock()
			c.now = c.filter.env.Clock.Now().UnixMilli()
		}
	}
}

// Claim reports whether the message, which the caller knows by that number, is the first with its
// key. One that would be lasting is no repeat of one that is not, as a restart would take both.
func (p *Probe) Claim(message int, lasting bool) bool {
	c := p.check
	f := c.filter
	key := c.keys[p.index]
	f.mu.Lock()
	defer f.mu.Unlock()

	// The batch's own claims push old keys out, as they would one by one.
	next := f.next + c.claimed
	floor := f.floorAt(next)
	first, isInBatch := c.claims[string(key)]
	if isInBatch && first.number >= floor && (first.lasting || !lasting) {
		c.repeats++
		p.original = first.message
		return false
	}
	e := c.entry(p.index)
	counts := e.number >= floor && e.expires > c.now
	isOfThisRun := e.number >= f.opened
	if counts && (e.lasting || !lasting && isOfThisRun) {
		c.repeats++
		c.unsafe = c.unsafe || e.lasting && e.number >= f.committed
		return false
	}
	c.claims[string(key)] = claim{number: next, message: message, lasting: lasting}
	c.claimed++
	p.claimed = true
	return true
}

// Claimed returns what Claim did, or false if that was not called.
func (p *Probe) Claimed() bool { return p.claimed }

// Original returns the message of this batch that the probe's repeats, or -1.
func (p *Probe) Original() int { return p.original }

// Keep remembers a claimed key. One that is not lasting is forgotten at a restart, as its message is.
func (p *Probe) Keep(lasting bool) {
	c := p.check
	key := c.keys[p.index]
	if c.far != nil {
		c.far.keep(key, p.ttl)
		return
	}
	c.filter.keep(key, expiry(c.now, p.ttl), lasting)
}

// End holds receipt, which may be nil, until the originals of the repeats are
// safe. The publisher should wait for congested, unless that is nil.
func (c *Check) End(receipt queue.Receipt) (congested <-chan struct{}) {
	if c.far != nil {
		c.far.end(c.repeats)
		return nil
	}
	f := c.filter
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
	f.release(c.reliesFrom)
	f.advance()
	if f.relief == nil && f.congested() {
		f.relief = make(chan struct{})
	}
	return f.relief
}

// expiry returns the first millisecond in which a key no longer counts.
func expiry(now, ttl int64) int64 { return now + min(ttl, record.Never-now) }
