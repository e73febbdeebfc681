package backend

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
)

// Local is a Queue on the node that leads it, with what can be done only there.
// A method with no comment is that of queue.Queue.
type Local interface {
	Queue
	IsStream() bool
	// Opening differs for each time that a queue is opened. Numbers mean the same messages only within one.
	Opening() uint64

	Span() (first, end record.Seq, count int64)
	Browse(from, to record.Seq, budget int) ([]queue.Browsed, record.Seq)
	BrowseDelayed(from record.Due, budget int) ([]queue.Browsed, record.Due)
	CheckExtract() error
	Extract(chosen []queue.Browsed, reason queue.Reason, move func(found []int) (gone []bool)) error
	// Foresee calls dies for each message that would leave, and reports whether it got to the end before ctx did.
	Foresee(ctx context.Context, o Outlook, dies func(*queue.Browsed, record.State)) (whole bool)
	Grant([]record.Message) (queue.Appended, error)

	// The rest is for a cluster's leader.

	Claim([]queue.Place) []queue.Handle
	// Filter returns the keys of the queue's window.
	Filter() *dedup.Filter
	// Insist asks again and again, until there is an answer or the queue has resigned.
	Insist(ask func() (answered bool))
	// Resign stops a queue that Leadership.Lead returned, and does not wait. Close it afterwards.
	Resign()
	Resigned() bool
}

// Outlook is what would happen to a queue.
type Outlook struct {
	After queue.Settings
	// Returning are the sorted numbers of the deliveries that would come back.
	Returning []record.Seq
	// MoreArrive says that messages would be added.
	MoreArrive bool
}

// Open returns a queue of a single node, with what the store has in the given lanes.
func Open(env *queue.Env, spec Spec, settings queue.Settings, lanes []record.LaneState) Local {
	return open(&common{Spec: spec, env: env}, settings, lanes)
}

var openings atomic.Uint64

func open(c *common, settings queue.Settings, lanes []record.LaneState) Local {
	c.opening = openings.Add(1)
	switch {
	case c.IsStream():
		return openStream(c, settings, lanes)
	case c.Delays:
		return &delays{openFIFO(c, settings, lanes)}
	}
	return openFIFO(c, settings, lanes)
}

// common is what all kinds of Local share. It implements queue.Parent.
type common struct {
	Spec
	env     *queue.Env
	opening uint64
	term    *term // nil on a single node

	rule           atomic.Pointer[KeyRule]      // nil while it takes every message
	filter         atomic.Pointer[dedup.Filter] // nil until it is needed
	bookDuplicates func(count int64)
}

func (c *common) Opening() uint64 { return c.opening }

func (*common) Sync() error { return nil }

func (*common) Dismiss(s queue.Subscription) { s.Cancel() }

func (c *common) Resigned() bool { return c.term != nil && c.term.ended.Load() }

func (c *common) Insist(ask func() (answered bool)) {
	const pause = 100 * time.Millisecond
	// On a single node, nothing that fails now would succeed later.
	for !ask() && c.term != nil && !c.Resigned() {
		time.Sleep(pause)
	}
}

func (c *common) String() string { return c.Parent.String() }

func (c *common) Expired() { c.Insist(c.Parent.Expired) }

func (c *common) Changed() {
	if c.term != nil {
		c.term.changed()
	} else {
		c.Parent.Changed()
	}
}

func (c *common) Left(exit queue.Exit, count int64) {
	// Nothing that a queue does after its term is committed.
	if !c.Resigned() {
		c.Parent.Left(exit, count)
	}
}

// DeadLetter in a cluster sends only what is committed, and returns when the targets have it safe.
func (c *common) DeadLetter(letters []queue.Letter) []<-chan struct{} {
	if c.term != nil {
		record.Sync(c.env.Journal)
	}
	if c.Resigned() {
		for i := range letters {
			letters[i].Kept = true // for the next leader
		}
		return nil
	}
	return c.Parent.DeadLetter(letters)
}
