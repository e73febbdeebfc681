package queue

import "github.com/leveret/leveret/persist/record"

const (
	maxAppetite  = 1 << 10
	maxMarkAhead = 1 << 16
)

// deliveryMarks makes sure that a message which reached a consumer before a
// crash says so afterwards: a stored message is delivered only below a mark
// that is safe on disk. The mark is written ahead of the deliveries: by what
// the consumer will take at once, and further each time that one had to wait
// for it. So a few messages that were never delivered may say so too.
type deliveryMarks struct {
	repeats   record.Seq // the messages below it say that they are redelivered
	delivered record.Seq // above every delivery
	wanted    record.Seq // above the delivery that waits
	ahead     record.Seq // how far beyond those two the mark is written
	written   record.Seq // the mark as last handed to the journal
	safe      record.Seq // the mark as a restart would find it
}

// markCovers reports whether seq may be delivered now, and has the mark moved
// on before or when it is in the way. c is nil for a get.
func (q *Queue) markCovers(l *lane, seq record.Seq, c *consumer) bool {
	if l.id.Transient || seq >= l.end {
		return true // if it is ever stored, a mark above it goes with it
	}
	m := &l.marks
	covered := seq < m.safe
	if !covered && seq >= m.wanted {
		m.wanted = seq + 1
		m.ahead = min(max(2*m.ahead+1, c.appetite()), maxMarkAhead)
	}
	nearsMark := m.written < l.end && seq+m.ahead/2 >= m.written
	if nearsMark && !l.dirty {
		q.laneChanged(l)
		q.hurry()
	} else if !covered && seq >= m.written {
		q.hurry() // the commit that moves the mark is scheduled already
	}
	return covered
}

// appetite is how many messages c is likely to take at once. The nil consumer is a get.
func (c *consumer) appetite() record.Seq {
	if c == nil {
		return 1
	}
	return record.Seq(min(c.credit.Prefetch, maxAppetite))
}

// pullMarksBack makes the marks exact, for when no delivery is expected.
func (q *Queue) pullMarksBack() {
	for _, l := range q.lanes {
		l.marks.ahead = 0
		l.marks.wanted = 0
		if l.marks.written > l.marks.delivered {
			q.laneChanged(l)
		}
	}
}
