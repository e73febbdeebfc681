// Package transfer takes messages that an operator has chosen out of a queue, and
// moves, replays or discards them. A message leaves only if all its targets take
// it, and it pushes nothing out of them.
package transfer

import (
	"slices"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Way is how an Order finds a message's targets.
type Way uint8

const (
	// ToNowhere discards.
	ToNowhere Way = iota
	// ToQueue and ToExchange go by the order's Name.
	ToQueue
	ToExchange
	// ToOrigin returns a dead letter to the queue where it last died, and a parked message to its own.
	ToOrigin
)

// Order says where messages are to go.
type Order struct {
	Way  Way
	Name string  // of the queue or the exchange
	Key  *string // replaces the routing keys on the way to an exchange
	// With a Rehearsal it finds the targets and what they would refuse, and changes nothing.
	Rehearsal *Rehearsal
}

// Fate is what became of a message. All but Transferred leave it alone.
type Fate uint8

// Gone is for a message that was delivered or removed after it was browsed.
const (
	Transferred Fate = iota
	InUse
	Gone
	NotDeadLetter
	NoTarget
	Refused
)

// Outcome is one message's part in a transfer.
type Outcome struct {
	Fate    Fate
	Targets []*vhost.Queue
	Missing string // the queue where it died, if that is no more

	browsed *queue.Browsed
	from    *vhost.Queue
	message record.Message // as its targets get it; nil in a rehearsal
	ttl     int64          // the message's own
}

// admission tells a parked message that returns to its own queue from any other.
func (o *Outcome) admission(to *vhost.Queue) backend.Admission {
	if to == o.from && o.browsed.Parked() {
		return backend.Replayed
	}
	return backend.Moved
}

// Do takes messages that one Browse or BrowseDelayed returned, in their order.
// Each leaves in the unit that appends it to its targets, past any deduplication
// or delay, and Do returns when that is safe. With no messages it only checks
// the order. The right to read from is the caller's to check.
func (order Order) Do(who vhost.Actor, from *vhost.Queue, chosen []queue.Browsed) (outcomes []Outcome, congested []<-chan struct{}, err error) {
	source := from.Local()
	if source == nil {
		return nil, nil, backend.LedElsewhere(from)
	}
	if err := source.CheckExtract(); err != nil {
		return nil, nil, err
	}
	p := planner{Order: order, who: who, from: from}
	outcomes, err = p.plan(chosen)
	if err != nil {
		return nil, nil, err
	}
	if order.Rehearsal != nil {
		order.Rehearsal.refuse(outcomes)
		return outcomes, nil, nil
	}
	// Where a message has several targets, the room in all must be known before the first gets it.
	if slices.ContainsFunc(outcomes, func(o Outcome) bool { return len(o.Targets) > 1 }) {
		(&Rehearsal{asksLeaders: true}).refuse(outcomes)
	}

	m := newMover(from, source, order.Way)
	err = m.moveAll(outcomes)
	if source.Resigned() {
		return nil, nil, backend.LedElsewhere(from)
	}
	return outcomes, m.congested, from.WithReplyCode(err)
}
