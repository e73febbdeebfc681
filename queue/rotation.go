package queue

import "slices"

// tier is the consumers of one priority. Those that can take a message form a
// ring, the rotation, and are offered messages in turn.
type tier struct {
	priority int64
	members  int       // in the rotation or out of it
	turn     *consumer // nil if none is in the rotation
}

// tierFor makes the tier if there is none.
func (q *Queue) tierFor(priority int64) *tier {
	i := 0
	for i < len(q.tiers) && q.tiers[i].priority > priority {
		i++
	}
	if i == len(q.tiers) || q.tiers[i].priority != priority {
		q.tiers = slices.Insert(q.tiers, i, &tier{priority: priority})
	}
	return q.tiers[i]
}

// whoseTurn returns the consumer to offer the next message to, if there is one.
func (q *Queue) whoseTurn() *consumer {
	for _, t := range q.tiers {
		if t.turn != nil {
			return t.turn
		}
	}
	return nil
}

// updateRotation puts c in the rotation, or takes it out, as its state asks.
func (q *Queue) updateRotation(c *consumer) {
	isServed := !q.single || c == q.active && !q.yielding
	belongs := isServed && !c.gone && !c.stalled
	isIn := c.next != nil
	switch {
	case belongs && !isIn:
		c.tier.join(c)
	case !belongs && isIn:
		c.tier.leave(c)
	}
}

// join puts c at the back of the ring, which is just before the one whose turn it is.
func (t *tier) join(c *consumer) {
	if t.turn == nil {
		c.prev = c
		c.next = c
		t.turn = c
		return
	}
	c.prev = t.turn.prev
	c.next = t.turn
	c.prev.next = c
	c.next.prev = c
}

func (t *tier) leave(c *consumer) {
	if c.next == c {
		t.turn = nil
	} else if t.turn == c {
		t.turn = c.next
	}
	c.prev.next = c.next
	c.next.prev = c.prev
	c.prev = nil
	c.next = nil
}

// chooseActive chooses the single active consumer: the earliest, which on a quorum
// queue gives way to one of higher priority once it holds nothing.
func (q *Queue) chooseActive() {
	if q.single != q.settings.SingleActive {
		q.single = q.settings.SingleActive
		q.active = nil
		q.yielding = false
		for _, c := range q.consumers {
			q.updateRotation(c)
		}
	}
	if !q.single || len(q.consumers) == 0 {
		q.active = nil
		return
	}
	best := q.consumers[0]
	if q.settings.Quorum {
		i := slices.IndexFunc(q.consumers, func(c *consumer) bool { return c.tier == q.tiers[0] })
		best = q.consumers[i]
	}
	was := q.active
	q.yielding = was != nil && !was.gone && was != best && was.credit.Held > 0
	if !q.yielding {
		q.active = best
	}
	if was != nil {
		q.updateRotation(was)
	}
	q.updateRotation(q.active)
}
