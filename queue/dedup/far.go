package dedup

import "github.com/leveret/leveret/persist/record"

// Far is a filter on the node that leads its exchange's storage. Its keys
// cannot share a commit with messages that go to other queues, so they are
// stored once those are safe. One publisher at a time is between Ask and tell.
type Far interface {
	// Ask waits for the turn. Call tell afterwards, also after an error.
	Ask(keys [][]byte) (_ Standing, tell func(Outcome) error, _ error)
}

// Standing is where some keys stand in a filter. It crosses between nodes.
type Standing struct {
	// The keys that count are numbered from Floor up to Next, and there are at most Size.
	Floor, Next, Size uint64
	Numbers           []uint64 // 0 for a key that does not count
}

// Outcome is the keys to keep, and how many repeats were dropped. It crosses between nodes.
type Outcome struct {
	Keys    [][]byte
	TTLs    []int64
	Dropped int64
}

// farCheck is what a Check on a far filter has besides.
type farCheck struct {
	filter  Far
	tell    func(Outcome) error
	outcome Outcome
	lost    bool
}

// NewFarCheck returns an empty Check on a far filter. id orders it among others.
func NewFarCheck(far Far, id uint64) *Check {
	c := (&Filter{id: id}).NewCheck()
	c.far = &farCheck{filter: far}
	return c
}

// ask copies the answer into the check's own filter, for Claim to go by.
func (c *Check) ask() error {
	standing, tell, err := c.far.filter.Ask(c.keys)
	c.far.tell = tell
	c.filter.floor = max(standing.Floor, 1)
	c.filter.next = standing.Next
	c.filter.committed = standing.Next
	c.filter.size = standing.Size
	c.stored = make([]entry, len(c.keys))
	for i := range min(len(standing.Numbers), len(c.keys)) {
		c.stored[i] = entry{number: standing.Numbers[i], expires: record.Never, lasting: true}
	}
	return err
}

func (c *farCheck) keep(key []byte, ttl int64) {
	c.outcome.Keys = append(c.outcome.Keys, key)
	c.outcome.TTLs = append(c.outcome.TTLs, ttl)
}

// end tries twice, as a node that has stood still finds the time for the first try run out.
func (c *farCheck) end(repeats int64) {
	c.outcome.Dropped = repeats
	if err := c.tell(c.outcome); err == nil || len(c.outcome.Keys) == 0 {
		return
	}
	c.outcome.Dropped = 0 // they may have been counted
	c.lost = c.tell(c.outcome) != nil
}

// Lost reports, after End, that the key was claimed and a far filter may lack it.
func (p *Probe) Lost() bool { return p.claimed && p.check.far != nil && p.check.far.lost }

// Stand answers Far.Ask. It changes nothing.
func (f *Filter) Stand(keys [][]byte) Standing {
	c := &Check{filter: f, keys: keys}
	_ = c.Read() // only a far one fails
	now := f.env.Clock.Now().UnixMilli()
	f.mu.Lock()
	defer f.mu.Unlock()
	defer f.release(c.reliesFrom)
	s := Standing{Floor: f.floor, Next: f.next, Size: f.size, Numbers: make([]uint64, len(keys))}
	for i := range keys {
		if e := c.entry(i); e.number >= f.floor && e.expires > now {
			s.Numbers[i] = e.number
		}
	}
	return s
}

// Record carries out what a Far is told.
func (f *Filter) Record(o Outcome) {
	now := f.env.Clock.Now().UnixMilli()
	f.mu.Lock()
	f.load()
	f.mu.Unlock()
	f.countRepeats(o.Dropped)
	for i := range min(len(o.Keys), len(o.TTLs)) {
		f.keep(o.Keys[i], expiry(now, o.TTLs[i]), true)
	}
}
