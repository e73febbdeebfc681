package amqp091

import "github.com/leveret/leveret/queue"

// Holding is how a consumer deals with its deliveries. Times are Unix milliseconds, and 0 for never.
type Holding struct {
	// OldestAt is when the oldest that it holds was delivered.
	OldestAt, LastAckAt, LastSettledAt int64
	// What keeps it from more.
	AtPrefetch, NotReading, Paused bool
}

// Held is a delivery that is not settled.
type Held struct {
	Tag uint64
	At  int64 // Unix milliseconds
}

// noteSettled needs conn.mu held.
func (sub *consumer) noteSettled(outcome queue.Outcome, now int64) {
	if outcome == queue.Ack {
		sub.lastAckAt = now
	}
	if outcome != queue.Restore { // which is not the client's doing
		sub.lastSettledAt = now
	}
}

// holding needs conn.mu held.
func (sub *consumer) holding(oldest map[*consumer]int64) Holding {
	ch := sub.channel
	atLimit := !sub.noAck && sub.held >= sub.prefetch || sub.pooled && sub.atPrefetch && !sub.loan.covers(sub.held)
	return Holding{
		OldestAt: oldest[sub], LastAckAt: sub.lastAckAt, LastSettledAt: sub.lastSettledAt, Paused: sub.paused(),
		AtPrefetch: atLimit || !ch.hasCredit(), NotReading: !ch.conn.hasRoom(),
	}
}

// oldestDeliveries looks no further than it must. It needs conn.mu held.
func (ch *channel) oldestDeliveries() (oldest map[*consumer]int64) {
	holders := 0
	for _, sub := range ch.consumers {
		holders += min(sub.held, 1)
	}
	if holders == 0 {
		return nil
	}
	oldest = make(map[*consumer]int64, holders)
	for _, u := range ch.unacked.all[ch.unacked.start:] {
		if sub := u.consumer; sub != nil && !sub.fromGet && !sub.cancelled && oldest[sub] == 0 {
			if oldest[sub] = u.since; len(oldest) == holders {
				break
			}
		}
	}
	return oldest
}

// Deliveries returns the oldest that the consumer holds, up to limit.
func (i ConsumerInfo) Deliveries(limit int) (held []Held) {
	ch := i.consumer.channel
	ch.conn.mu.Lock()
	defer ch.conn.mu.Unlock()
	for _, u := range ch.unacked.all[ch.unacked.start:] {
		if len(held) == limit {
			break
		}
		if u.consumer == i.consumer {
			held = append(held, Held{u.tag, u.since})
		}
	}
	return held
}
