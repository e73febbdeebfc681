package vhost

import (
	"slices"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// TransferRehearsal keeps, from one Transfer to the next, the room that their targets
// would have left. The zero value is ready.
type TransferRehearsal struct{ rooms map[*Queue]*queue.Room }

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
			r.roomIn(from).Free(size)
		}
		if slices.ContainsFunc(o.Targets, func(q *Queue) bool { return !r.roomIn(q).Fits(o.ttlIn(q), size) }) {
			o.Fate = Refused
			if returns {
				r.roomIn(from).Take(size)
			}
			continue
		}
		for _, q := range o.Targets {
			r.roomIn(q).Take(size)
		}
	}
}

// takesAll is true of a stream, and of the queue in which an exchange's messages wait.
func (q *Queue) takesAll() bool { return q.kind == setting.Stream || q.storage != nil }

func (o *Outcome) ttlIn(q *Queue) int64 {
	if q.takesAll() {
		return queue.Unlimited
	}
	return o.ttl
}

func (r *TransferRehearsal) roomIn(q *Queue) *queue.Room {
	if room := r.rooms[q]; room != nil {
		return room
	}
	settings := queue.Defaults()
	if !q.takesAll() {
		settings = q.Settings().ForQueue(q.kind)
	}
	if r.rooms == nil {
		r.rooms = map[*Queue]*queue.Room{}
	}
	r.rooms[q] = new(settings.RoomBeside(q.Status()))
	return r.rooms[q]
}
