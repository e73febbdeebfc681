package dedup

import "github.com/leveret/leveret/persist/record"

// Far is a filter on the node that leads its exchange's storage. Its keys
// cannot share a commit with messages that go to other queues, so they are
// stored once those are safe. One publisher at a time is between Ask and Tell.
type Far interface {
	// Ask waits for the turn. Call tell afterwards, also after an error.
	Ask(keys [][]byte) (_ Standing, tell func(Outcome) error, _ error)
}

// Standing is where some keys stand in a filter.
type Standing struct {
	Floor, Next, Size uint64
	Numbers           []uint64 // 0 for a key that does not count
}

// Outcome is what became of them.
type Outcome struct {
	Keys    [][]byte
	TTLs    []int64
	Dropped int64
}

// NewFarCheck returns an empty Check on a far filter. id orders it among others.
func NewFarCheck(far Far, id uint64) *Check {
	return &Check{filter: &Filter{id: id}, far: far, claims: map[string]claim{}}
}

// ask makes a filter of the answer, for Claim to go by.
func (c *Check) ask() error {
	standing, tell, err := c.far.Ask(c.keys)
	c.tell, c.stored = tell, make([]entry, len(c.keys))
	c.filter.floor, c.filter.next, c.filter.committed, c.filter.size = max(standing.Floor, 1), standing.Next, standing.Next, standing.Size
	for i := range min(len(standing.Numbers), len(c.keys)) {
		c.stored[i] = entry{number: standing.Numbers[i], expires: record.Never, lasting: true}
	}
	return err
}

// tellFar tries twice, as a node that has stood still finds the time for the first run out.
func (c *Check) tellFar() {
	if c.tell(c.outcome) == nil || len(c.outcome.Keys) == 0 {
		return
	}
	c.outcome.Dropped = 0 // they may have been counted
	c.keysLost = c.tell(c.outcome) != nil
}

// KeysLost reports, after End, that a far filter may lack the keys that were kept.
func (c *Check) KeysLost() bool { return c.keysLost }

// Stand answers Far.Ask.
func (f *Filter) Stand(keys [][]byte) Standing {
	c := &Check{filter: f, keys: keys}
	_ = c.Read() // only a far one fails
	now := f.env.Clock.Now().UnixMilli()
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.release(c.relies)
	s := Standing{f.floor, f.next, f.size, make([]uint64, len(keys))}
	for i := range keys {
		if e := c.entry(i); e.number >= f.floor && e.expires > now {
			s.Numbers[i] = e.number
		}
	}
	return s
}

// Record carries out what a Far is told.
func (f *Filter) Record(o Outcome) {
	c := &Check{filter: f, keys: o.Keys, now: f.env.Clock.Now().UnixMilli()}
	f.mu.Lock()
	f.load()
	f.mu.Unlock()
	f.countRepeats(o.Dropped)
	for i := range min(len(o.Keys), len(o.TTLs)) {
		c.Keep(i, o.TTLs[i], true)
	}
}
