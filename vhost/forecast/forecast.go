// Package forecast tells which messages an act would cost a queue, and where its
// dead letters would go. It changes nothing.
package forecast

import (
	"context"

	"github.com/leveret/leveret/internal/ordered"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Loss is the messages that would leave a queue, by what becomes of them.
type Loss struct {
	// These three would leave at once.
	Destroyed    int64 `json:"destroyed"`
	DeadLettered int64 `json:"dead_lettered"`
	// Stranded are at-least-once dead letters that no queue would take, and so wait.
	Stranded int64 `json:"stranded"`
	// Later are the others, if the act shortens their TTL.
	Later int64 `json:"expiring_later"`
	// AtMost says that the counts are only upper bounds.
	AtMost bool `json:"at_most"`
}

// AtOnce is how many messages would leave at once.
func (l Loss) AtOnce() int64 { return l.Destroyed + l.DeadLettered + l.Stranded }

// AddUntaken counts dead letters that no queue would take from a queue with these settings.
func (l *Loss) AddUntaken(letters Letters, from queue.Settings) {
	switch {
	case letters.Waiting && from.AtLeastOnce: // they go on waiting, which is not the act's doing
	case keepsLetters(from):
		l.Stranded += letters.Count
	default:
		l.Destroyed += letters.Count
	}
}

// Forecast is what a Prospect would do to one queue, if every queue that its
// dead letters reach took them. It can be sent between nodes.
type Forecast struct {
	Loss
	// Letters are the DeadLettered, by where they go.
	Letters []Letters
	// Through are the exchanges whose bindings decide that, also one that does not exist.
	Through []string
	// Unrouted says that some dead letters reach no queue, and Unfollowed that the way of some is not known.
	Unrouted, Unfollowed bool
	// Refused is how many of the arriving dead letters the queue turns away.
	Refused int64
	// Overfilled says that arriving dead letters are refused, die here, or push others out.
	Overfilled bool
}

// Of changes nothing. It reads the messages that would leave. If another
// node leads the queue, or ctx ends first, it goes by the counts instead.
func Of(ctx context.Context, q *vhost.Queue, p Prospect) Forecast {
	f := forecaster{q: q, prospect: p, status: q.Status(), arriving: p.Arriving.Amount}
	f.countOwn(ctx)
	f.countArriving()
	f.countLater()
	if p.Redirects {
		f.countWaiting(ctx)
	}
	f.Through = f.through.Members()
	return f.Forecast
}

// forecaster fills in one Forecast.
type forecaster struct {
	Forecast
	q        *vhost.Queue
	prospect Prospect
	status   queue.Status
	arriving Amount

	ownBytes   int64 // of the queue's own messages that were read and would leave
	overflowed bool  // one of its own would leave for a length limit
	waiting    bool  // the messages in hand are dead already
	router     vhost.Router
	through    ordered.Set[string]
	ways       ordered.Set[string] // one for each of Letters
}

// countOwn counts the messages that the queue has now.
func (f *forecaster) countOwn(ctx context.Context) {
	p := f.prospect
	if p.After.Overflow == queue.DropHead && p.After.MessageTTL > 0 {
		p.After = limitsBeside(f.arriving, p.After)
	}
	most, exact := p.mostThatLeave(f.status)
	outlook := backend.Outlook{After: p.After, Returning: p.Returning, MoreArrive: p.Arriving.Count > 0}
	local := f.q.Local()
	switch {
	case most == 0:
	case exact && !p.After.DeadLetters:
		f.Destroyed = most
		f.overflowed = true
	case local == nil || !local.Foresee(ctx, outlook, f.countRead):
		f.AtMost = true
		f.overflowed = f.overflowed || p.mayOverflow()
		f.countUnread(max(most-f.AtOnce(), 0))
	case len(p.Returning) > 0 && f.overflowed:
		f.AtMost = true // a consumer that has room may take them first
	}
}

// limitsBeside returns the limits that are left for a queue's own messages, as the newest stay.
func limitsBeside(arriving Amount, s queue.Settings) queue.Settings {
	if s.MaxLength != queue.Unlimited {
		s.MaxLength = max(s.MaxLength-arriving.Count, 0)
	}
	if s.MaxBytes == queue.Unlimited {
		return s
	}
	if arriving.Bytes > s.MaxBytes {
		s.MaxLength = 0 // not even an empty message outlasts a newer one
	}
	s.MaxBytes = max(s.MaxBytes-arriving.Bytes, 0)
	return s
}

// countArriving counts the dead letters from other queues that this one would not keep.
func (f *forecaster) countArriving() {
	if f.arriving.Count == 0 {
		return
	}
	after := f.prospect.After
	unkept := f.arriving.Count
	exact := true
	if after.MessageTTL > 0 {
		unkept, exact = f.arriving.beyond(f.roomForArriving())
	}
	unkept = min(unkept, f.arriving.Count-f.q.Messages().LeastKept())
	if refusesWhenFull(after) {
		f.Refused = unkept
	} else {
		f.countDyingArrivals(unkept)
	}
	f.Overfilled = unkept > 0 || f.overflowed
	if f.Overfilled && (!exact || f.arriving.AtMost || f.status.Consumers > 0) {
		f.AtMost = true
	}
}

// roomForArriving is all of a drop-head queue, and what is free in another.
func (f *forecaster) roomForArriving() (count, bytes int64) {
	after := f.prospect.After
	status := f.status
	if after.Overflow == queue.DropHead {
		return after.MaxLength, after.MaxBytes
	}
	held := status.Ready + status.Delayed + status.Parked
	if after.AtLeastOnce {
		held += status.Dead + f.Stranded
	}
	heldBytes := status.ReadyBytes + status.DelayedBytes
	if !f.AtMost { // or they may not leave after all
		held -= f.AtOnce()
		heldBytes -= f.ownBytes
	}
	return max(after.MaxLength-held, 0), max(after.MaxBytes-heldBytes, 0)
}

// countLater counts the messages that stay for now, under a shorter TTL.
func (f *forecaster) countLater() {
	if f.prospect.shortensTTL() {
		all := f.status.Ready + f.status.Unacked + f.status.Delayed + f.arriving.Count
		f.Later = max(all-f.Refused-f.AtOnce(), 0)
	}
}

// countWaiting counts the dead letters that wait for a target now.
func (f *forecaster) countWaiting(ctx context.Context) {
	f.waiting = true
	unread := f.status.Dead
	if l := f.q.Local(); l != nil && unread > 0 {
		for m := range queue.Scan(ctx, l) {
			if m.State.Dead() && m.State != record.Retrying {
				f.countRead(m, m.State)
				unread--
			}
			if unread == 0 {
				break
			}
		}
	}
	if unread > 0 {
		f.AtMost = true
		f.countUnread(unread)
	}
}
