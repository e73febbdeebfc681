package vhost

import (
	"slices"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// TransferRehearsal keeps, from one Transfer to the next, the room that their targets
// would have left. The zero value is ready.
type TransferRehearsal struct {
	rooms       map[roomFor]*queue.Room
	asksLeaders bool // for their counts, as their last reports may be behind
}

// roomFor tells a replay apart, in whose way parked messages are not.
type roomFor struct {
	queue   *Queue
	replays bool
}

// refuse marks the messages that a target would not take.
func (r *TransferRehearsal) refuse(from *Queue, chosen []queue.Browsed, outcomes []Outcome) {
	for i := range outcomes {
		o := &outcomes[i]
		if o.Fate != Transferred {
			continue
		}
		size := int64(chosen[i].Message.BodySize())
		// A ready message that returns to its own queue has made way for itself.
		returns := chosen[i].Due == 0 && slices.Contains(o.Targets, from)
		if returns {
			r.roomIn(from, o).Free(size)
		}
		if slices.ContainsFunc(o.Targets, func(q *Queue) bool { return !r.roomIn(q, o).Fits(o.ttlIn(q), size) }) {
			o.Fate = Refused
			if returns {
				r.roomIn(from, o).Take(size)
			}
			continue
		}
		for _, q := range o.Targets {
			r.roomIn(q, o).Take(size)
		}
	}
}

// ttlIn is unlimited in a stream, which heeds no message's own.
func (o *Outcome) ttlIn(q *Queue) int64 {
	if q.kind == setting.Stream {
		return queue.Unlimited
	}
	return o.ttl
}

// offerSettings returns the settings by which the queue judges an offer.
func (q *Queue) offerSettings() queue.Settings {
	return q.Settings().ForQueue(q.kind)
}

// isLimited reports whether the queue's settings can have it refuse an offer.
func (q *Queue) isLimited() bool {
	s := q.offerSettings()
	return min(s.MaxLength, s.MaxBytes) != queue.Unlimited || s.MessageTTL == 0
}

func (r *TransferRehearsal) roomIn(q *Queue, o *Outcome) *queue.Room {
	key := roomFor{q, o.replaysIn == q}
	if room := r.rooms[key]; room != nil {
		return room
	}
	status := q.Status()
	if r.asksLeaders && q.Local() == nil && q.isLimited() {
		status = q.Declared()
	}
	if r.rooms == nil {
		r.rooms = map[roomFor]*queue.Room{}
	}
	r.rooms[key] = new(q.offerSettings().RoomBeside(status, key.replays))
	return r.rooms[key]
}
