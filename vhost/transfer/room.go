package transfer

import (
	"slices"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Rehearsal keeps, from one call of Do to the next, the room that their targets
// would have left. The zero value is ready.
type Rehearsal struct {
	rooms       map[target]*queue.Room
	asksLeaders bool // for their counts, as their last reports may be behind
}

// refuse marks the messages that a target would not take.
func (r *Rehearsal) refuse(outcomes []Outcome) {
	for i := range outcomes {
		if o := &outcomes[i]; o.Fate == Transferred && !r.takeRoom(o) {
			o.Fate = Refused
		}
	}
}

// takeRoom takes it in all of a message's targets, or in none.
func (r *Rehearsal) takeRoom(o *Outcome) (fits bool) {
	size := int64(o.browsed.Message.BodySize())
	// A ready message that returns to its own queue has made way for itself.
	returns := o.browsed.Due == 0 && slices.Contains(o.Targets, o.from)
	if returns {
		r.roomIn(o.from, o).Free(size)
	}
	for _, q := range o.Targets {
		if r.roomIn(q, o).Fits(o.ttlIn(q), size) {
			continue
		}
		if returns {
			r.roomIn(o.from, o).Take(size)
		}
		return false
	}
	for _, q := range o.Targets {
		r.roomIn(q, o).Take(size)
	}
	return true
}

// ttlIn returns the message's own TTL, as that queue would take it.
func (o *Outcome) ttlIn(q *vhost.Queue) int64 {
	if !q.Messages().HeedsOwnTTL() {
		return queue.Unlimited
	}
	return o.ttl
}

func (r *Rehearsal) roomIn(q *vhost.Queue, o *Outcome) *queue.Room {
	to := target{q, o.admission(q)}
	if room := r.rooms[to]; room != nil {
		return room
	}
	status := q.Status()
	if r.asksLeaders && q.Local() == nil && isLimited(q) {
		status = q.Declared()
	}
	if r.rooms == nil {
		r.rooms = map[target]*queue.Room{}
	}
	r.rooms[to] = new(settingsOf(q).RoomBeside(status, to.as == backend.Replayed))
	return r.rooms[to]
}

func settingsOf(q *vhost.Queue) queue.Settings { return q.Settings().ForQueue(q.Type()) }

// isLimited reports whether a queue's settings can have it refuse a moved message.
func isLimited(q *vhost.Queue) bool {
	s := settingsOf(q)
	return min(s.MaxLength, s.MaxBytes) != queue.Unlimited || s.MessageTTL == 0
}
