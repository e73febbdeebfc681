package clock

import (
	"slices"
	"sync"
	"sync/atomic"
	"time"
)

// Movable is the real time plus an offset. Its zero value is ready for use.
type Movable struct {
	offset atomic.Int64

	mu     sync.Mutex
	timers map[*timer]struct{}
}

type timer struct {
	at   time.Time
	f    func()
	real *time.Timer
}

// Now implements queue.Clock.
func (c *Movable) Now() time.Time { return time.Now().Add(time.Duration(c.offset.Load())) }

// AfterFunc implements queue.Clock.
func (c *Movable) AfterFunc(from time.Time, d time.Duration, f func()) (stop func() bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	t := &timer{at: from.Add(d), f: f}
	t.real = time.AfterFunc(t.at.Sub(c.Now()), func() { c.fire(t) })
	if c.timers == nil {
		c.timers = map[*timer]struct{}{}
	}
	c.timers[t] = struct{}{}
	return func() bool { return c.remove(t) }
}

func (c *Movable) remove(t *timer) (pending bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	_, pending = c.timers[t]
	delete(c.timers, t)
	t.real.Stop()
	return pending
}

func (c *Movable) fire(t *timer) {
	if c.remove(t) {
		t.f()
	}
}

// Advance moves the clock in one step, and calls the functions that are then due, the earliest first.
func (c *Movable) Advance(d time.Duration) {
	c.mu.Lock()
	c.offset.Add(int64(d))
	now := c.Now()
	var due []*timer
	for t := range c.timers {
		if t.at.After(now) {
			t.real.Reset(t.at.Sub(now))
		} else {
			due = append(due, t)
		}
	}
	c.mu.Unlock()
	slices.SortFunc(due, func(a, b *timer) int { return a.at.Compare(b.at) })
	for _, t := range due {
		c.fire(t)
	}
}
