package diagnose

import (
	"fmt"
	"time"

	"github.com/leveret/leveret/mgmt/internal/words"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// discardNotice is how long a discard needs attention. It outlasts a night, as the messages do not come back.
const discardNotice = 24 * time.Hour

// unexpectedDiscards sums the ways out that were meant to lead somewhere, if one was used lately.
// Damage is left out, as it has notices of its own.
func (d Doctor) unexpectedDiscards(q *vhost.Queue) (count, lastAt int64) {
	for _, e := range q.Exits() {
		if e.Unexpected() && e.Reason != queue.Damaged {
			count += e.Count
			lastAt = max(lastAt, e.LastAt)
		}
	}
	if d.since(lastAt) >= discardNotice.Milliseconds() {
		return 0, 0
	}
	return count, lastAt
}

func (d Doctor) droppedLetters(s *symptoms) *Finding {
	if s.dropped == 0 {
		return nil
	}
	return &Finding{
		"dead_letters_dropped", Warning,
		fmt.Sprintf("It has dropped %s that no queue took, the last %s ago.", words.Count(s.dropped, "dead letter"), words.Span(d.since(s.droppedAt))),
		"Bind a queue with room to its dead-letter exchange. With the strategy at-least-once, dead letters wait for one.",
	}
}

func (s *symptoms) parkedMessages() *Finding {
	if s.Parked == 0 {
		return nil
	}
	return &Finding{
		"parked", Warning,
		fmt.Sprintf("It has parked %s that consumers kept giving back.", words.Count(s.Parked, "message")),
		"Look at them, and mend what fails. Then replay them, or delete them.",
	}
}

func (s *symptoms) unbalancedBooks() *Finding {
	if s.Unexplained == 0 {
		return nil
	}
	return &Finding{
		"unexplained", Critical,
		fmt.Sprintf("What came in and what went out differ from what it holds, by %s.", words.Count(max(s.Unexplained, -s.Unexplained), "message")),
		"This is a fault of the broker. Please report it, with the node's log.",
	}
}

// droppedDelayItems are for the exchanges whose messages have reached no queue after their delay.
func (d Doctor) droppedDelayItems(hosts []*vhost.VHost) (items []Item) {
	for _, v := range hosts {
		for _, q := range v.AllDelayed() {
			count, lastAt := d.unexpectedDiscards(q)
			if count == 0 {
				continue
			}
			_, name := q.Subject()
			items = append(items, Item{Finding{
				"delayed_dropped", Warning,
				fmt.Sprintf("It has dropped %s that reached no queue when due, the last %s ago.", words.Count(count, "delayed message"), words.Span(d.since(lastAt))),
				"Keep the bindings for as long as messages wait, or give it an alternate exchange.",
			}, "exchange", v.Name(), name})
		}
	}
	return items
}
