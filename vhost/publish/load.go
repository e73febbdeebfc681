package publish

import (
	"errors"
	"fmt"
	"slices"

	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

// Load adds a Part's data, less the copies for queues that have gone.
// After a restart, it adds only what would have survived that in its queue,
// and marks it as possibly delivered. After an error it has added nothing.
func (b *Batch) Load(v *vhost.VHost, data []byte, restarted bool) error {
	var s spilled
	if err := wire.Decode(data, &s); err != nil {
		return fmt.Errorf("a spilled batch is damaged: %w", err)
	}
	if !s.isConsistent() {
		return errors.New("a spilled batch names messages that it lacks")
	}
	for i, m := range s.Messages {
		if restarted && len(m) > 0 {
			s.Messages[i] = m.AsRepeat()
		}
	}
	b.vhost = v
	b.stale = b.stale || s.Stale
	if s.Granted {
		b.as = backend.Granted
	}
	l := loading{Batch: b, spilled: &s, restarted: restarted, reached: make([]bool, len(s.Messages))}
	for _, p := range s.Parcels {
		l.addParcel(p)
	}
	for _, way := range s.Ways {
		l.addWay(way)
	}
	for _, r := range s.Replies {
		if to := v.FindReplier(r.Address); to != nil && !restarted {
			b.replies = append(b.replies, reply{vhost.Reply{To: to, Address: r.Address}, r.Message})
		}
	}
	b.count += len(s.Messages)
	return nil
}

// isConsistent reports whether every index names a message that is there.
func (s *spilled) isConsistent() bool {
	for _, p := range s.Parcels {
		if slices.ContainsFunc(p.Indexes, s.lacks) {
			return false
		}
	}
	for _, way := range s.Ways {
		if slices.ContainsFunc(way.Indexes, s.lacks) {
			return false
		}
	}
	return true
}

func (s *spilled) lacks(index int32) bool {
	return index < 0 || int(index) >= len(s.Messages) || len(s.Messages[index]) == 0
}

// loading is one call of Load.
type loading struct {
	*Batch
	spilled   *spilled
	restarted bool
	reached   []bool // which messages still have a queue
}

func (l *loading) addParcel(from spilledParcel) {
	q := l.queueAt(from.To)
	if q == nil {
		return
	}
	p := l.parcelFor(q)
	for _, index := range from.Indexes {
		m := l.spilled.Messages[index]
		if l.restarted && !q.Messages().Keeps(m.Persistent()) {
			continue
		}
		p.add(m, int32(l.count)+index)
		cost := l.fanOut().CopyCost(m)
		l.cost += cost
		if !l.reached[index] {
			l.reached[index] = true
			l.firstCopies += cost
		}
	}
}

// addWay lets a way pass an exchange that has been deleted, as its messages were routed before that.
func (l *loading) addWay(from spilledWay) {
	var way []vhost.Hop
	for _, hop := range from.Hops {
		if hop.To.Kind == atExchange {
			way = append(way, vhost.Hop{From: hop.From.Name, Exchange: hop.To.Name, Keys: l.vhost.Delayed(hop.To.Name)})
		} else if q := l.queueAt(hop.To); q != nil {
			way = append(way, vhost.Hop{From: hop.From.Name, Queue: q})
		}
	}
	for _, index := range from.Indexes {
		if l.reached[index] {
			var c record.Content
			l.spilled.Messages[index].Open(&c)
			l.noteKeysOnWay(&c, l.count+int(index), way, nil)
		}
	}
}

// queueAt returns nil for a queue that has gone.
func (l *loading) queueAt(p place) *vhost.Queue {
	if l.restarted && !p.Durable {
		return nil // its id may have been given out again
	}
	var q *vhost.Queue
	if p.Kind == atStorage {
		q = l.vhost.Delayed(p.Name)
	} else {
		q = l.vhost.FindQueue(p.Name)
	}
	if q == nil || q.ID() != p.ID {
		return nil
	}
	return q
}
