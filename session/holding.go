package session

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

// noteSettled needs Session.mu held.
func (c *Consumer) noteSettled(outcome queue.Outcome, now int64) {
	if outcome == queue.Ack {
		c.lastAckAt = now
	}
	if outcome != queue.Restore { // which is not the client's doing
		c.lastSettledAt = now
	}
}

// holding needs Session.mu held.
func (c *Consumer) holding(oldestAt int64) Holding {
	ch := c.channel
	atOwnLimit := !c.credit.Covers(0)
	atNodesLimit := c.pooled && c.lacksCredit && !c.loan.covers(c.credit.Held)
	return Holding{
		OldestAt: oldestAt, LastAckAt: c.lastAckAt, LastSettledAt: c.lastSettledAt, Paused: c.paused(),
		AtPrefetch: atOwnLimit || atNodesLimit || !ch.hasSharedCredit(), NotReading: !ch.session.wire.HasRoom(),
	}
}

// oldestDeliveries looks no further than it must. It needs Session.mu held.
func (ch *Channel) oldestDeliveries() (oldest map[*Consumer]int64) {
	holders := 0
	for _, c := range ch.consumers {
		holders += min(c.credit.Held, 1)
	}
	if holders == 0 {
		return nil
	}
	oldest = make(map[*Consumer]int64, holders)
	for _, u := range ch.unacked.all[ch.unacked.start:] {
		c := u.consumer
		if c == nil || c.fromGet || c.cancelled || oldest[c] != 0 {
			continue
		}
		oldest[c] = u.since
		if len(oldest) == holders {
			break
		}
	}
	return oldest
}

// Deliveries returns the oldest that the consumer holds, up to limit.
func (i ConsumerInfo) Deliveries(limit int) (held []Held) {
	ch := i.consumer.channel
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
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
