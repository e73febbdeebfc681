package queue

import "slices"

// Reason is why a message has left a queue, a stream or a delaying exchange.
// The values cross between nodes.
type Reason uint8

// The reasons from Expired on are deaths, which a dead-letter target may take.
const (
	Acknowledged Reason = iota
	SentWithoutAck
	Purged
	DeletedWithQueue
	Moved
	Deleted // by a repair
	Duplicate
	Routed     // its delay has ended
	Unroutable // its delay has ended, and it has reached no queue
	Damaged
	Expired
	OverLength
	OverDeliveryLimit
	Rejected
	// Reasons is how many there are.
	Reasons
)

var reasonNames = [Reasons]string{
	Acknowledged:      "acknowledged",
	SentWithoutAck:    "sent_without_ack",
	Purged:            "purged",
	DeletedWithQueue:  "deleted_with_queue",
	Moved:             "moved",
	Deleted:           "deleted",
	Duplicate:         "duplicate",
	Routed:            "routed",
	Unroutable:        "unroutable",
	Damaged:           "damaged",
	Expired:           "expired",
	OverLength:        "maxlen",
	OverDeliveryLimit: "delivery_limit",
	Rejected:          "rejected",
}

// String returns the name that the API and the metrics use. A later release may know more.
func (r Reason) String() string {
	if r >= Reasons {
		return "unknown"
	}
	return reasonNames[r]
}

// Fate says whether a message that died went on as a dead letter. The values cross between nodes.
type Fate uint8

// NotOffered is also for all that is no death.
const (
	NotOffered Fate = iota // its queue has no dead-letter exchange
	DeadLettered
	NoTaker
	// Fates is how many there are.
	Fates
)

// String returns the name that the API and the metrics use.
func (f Fate) String() string {
	switch f {
	case DeadLettered:
		return "taken"
	case NoTaker:
		return "dropped"
	}
	return "none"
}

// Exit is one way out.
type Exit struct {
	Reason Reason
	Fate   Fate
}

// Unexpected reports whether the message was meant to go on, and is gone.
func (e Exit) Unexpected() bool {
	return e.Fate == NoTaker || e.Reason == Unroutable || e.Reason == Damaged
}

// ExitCount is how many messages have left one way, and when the last did, in Unix milliseconds.
type ExitCount struct {
	Exit
	Count  int64
	LastAt int64
}

// Books are what most queues never need: the ways in besides a publish, and the ways out besides a consumer.
type Books struct {
	// Brought counts what was there at the opening, and what came only to leave at once.
	Brought int64
	Exits   []ExitCount
}

// Activity counts what a queue has done since it was opened.
type Activity struct {
	Published                 int64
	Written                   int64 // one that is settled before its commit is not
	Delivered, DeliveredNoAck int64
	Got, GotNoAck, GotEmpty   int64
	Redelivered               int64
	Acked                     int64
	Sent                      int64  `cbor:",omitempty"` // gone to a consumer that does not acknowledge
	Books                     *Books `cbor:",omitempty"` // nil while they are empty
}

// Book counts messages that leave. Every way out of every kind of queue ends
// here, under that queue's lock. The parent is told of all but a consumer's.
func (a *Activity) Book(parent Parent, exit Exit, count, now int64) {
	switch {
	case exit.Reason == Acknowledged:
		a.Acked += count
	case exit.Reason == SentWithoutAck:
		a.Sent += count
	case count > 0:
		a.openBooks().add(ExitCount{Exit: exit, Count: count, LastAt: now})
		parent.Left(exit, count)
	}
}

// Bring counts messages that have come in, and not as Published.
func (a *Activity) Bring(count int64) {
	if count != 0 {
		a.openBooks().Brought += count
	}
}

func (a *Activity) openBooks() *Books {
	if a.Books == nil {
		a.Books = new(Books)
	}
	return a.Books
}

func (b *Books) add(more ExitCount) {
	for i := range b.Exits {
		counted := &b.Exits[i]
		if counted.Exit == more.Exit {
			counted.Count += more.Count
			counted.LastAt = max(counted.LastAt, more.LastAt)
			return
		}
	}
	b.Exits = append(b.Exits, more)
}

// Exits lists each way that a message has left by. A consumer's have no LastAt.
func (a Activity) Exits() (all []ExitCount) {
	if a.Acked > 0 {
		all = append(all, ExitCount{Exit: Exit{Reason: Acknowledged}, Count: a.Acked})
	}
	if a.Sent > 0 {
		all = append(all, ExitCount{Exit: Exit{Reason: SentWithoutAck}, Count: a.Sent})
	}
	if a.Books != nil {
		all = append(all, a.Books.Exits...)
	}
	return all
}

// balance returns how many messages have come in and not left.
func (a *Activity) balance() int64 {
	balance := a.Published - a.Acked - a.Sent
	if a.Books == nil {
		return balance
	}
	for _, exit := range a.Books.Exits {
		balance -= exit.Count
	}
	return balance + a.Books.Brought
}

// Clone returns a copy that shares nothing with a.
func (a Activity) Clone() Activity {
	if a.Books != nil {
		a.Books = &Books{Brought: a.Books.Brought, Exits: slices.Clone(a.Books.Exits)}
	}
	return a
}

// Plus returns a with b added, or with a sign of -1 taken away.
func (a Activity) Plus(b Activity, sign int64) Activity {
	a = a.Clone()
	a.Published += sign * b.Published
	a.Written += sign * b.Written
	a.Delivered += sign * b.Delivered
	a.DeliveredNoAck += sign * b.DeliveredNoAck
	a.Got += sign * b.Got
	a.GotNoAck += sign * b.GotNoAck
	a.GotEmpty += sign * b.GotEmpty
	a.Redelivered += sign * b.Redelivered
	a.Acked += sign * b.Acked
	a.Sent += sign * b.Sent
	if b.Books == nil {
		return a
	}
	a.Bring(sign * b.Books.Brought)
	for _, exit := range b.Books.Exits {
		exit.Count *= sign
		a.openBooks().add(exit)
	}
	return a
}
