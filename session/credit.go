package session

import (
	"cmp"

	"github.com/leveret/leveret/queue"
)

// SetPrefetch limits what each consumer that starts from now on may hold, or with 0 lifts
// the limit. As in RabbitMQ, it also lifts the shared one.
func (ch *Channel) SetPrefetch(count int) {
	ch.session.mu.Lock()
	ch.prefetch = count
	ch.session.mu.Unlock()
	ch.SetSharedPrefetch(0)
}

// SetSharedPrefetch limits what all the channel's consumers hold together, or with 0 lifts the limit.
func (ch *Channel) SetSharedPrefetch(count int) {
	ch.session.mu.Lock()
	ch.sharedPrefetch = count
	ch.session.mu.Unlock()
	ch.resumeShared()
}

// Grant lets a consumer that asked for ByGrants take so many deliveries from now on, whatever it had left.
func (c *Consumer) Grant(count int) {
	s := c.channel.session
	s.mu.Lock()
	c.credit.Granted = count
	s.mu.Unlock()
	if c.queue != nil && c.isCurrent() {
		c.subscription.Grant(count)
	}
}

// hasSharedCredit needs Session.mu held.
func (ch *Channel) hasSharedCredit() bool {
	return ch.sharedPrefetch == 0 || ch.held < ch.sharedPrefetch
}

// fullPrefetch is the most that the consumer holds while it is not paused.
func (c *Consumer) fullPrefetch() int {
	return cmp.Or(c.askedPrefetch, c.channel.session.hub.Limits.Unacked)
}

// MayTake reports whether the consumer takes another delivery. If not, its queue is
// told when that has changed. outputHasRoom is Wire.HasRoom. It needs the session's lock held.
func (c *Consumer) MayTake(outputHasRoom bool) bool {
	ch := c.channel
	s := ch.session
	switch {
	case ch.muted:
	case c.queue == nil: // a direct reply cannot wait
		return !c.cancelled && c.credit.Covers(0) && !s.wire.IsBackedUp()
	case !c.credit.Covers(0), !c.mayHoldMore():
		c.lacksCredit = true
	case !ch.hasSharedCredit(): // as in RabbitMQ, no-ack takes none of the shared prefetch but waits while it is full
		ch.awaitShared = append(ch.awaitShared, c)
	case !outputHasRoom:
		s.awaitRoom = append(s.awaitRoom, c)
	default:
		return true
	}
	return false
}

// addHeld needs Session.mu held.
func (c *Consumer) addHeld(n int) {
	c.credit.Held += n
	if c.fromGet {
		c.channel.heldFromGet += n
	} else {
		c.channel.held += n
	}
}

// letGo counts a delivery as settled. It needs Session.mu held.
func (c *Consumer) letGo() {
	c.addHeld(-1)
	ch := c.channel
	if c.loan.borrowed > 0 {
		c.loan.shrink(&ch.session.hub.holds, c.credit.Held)
	} else if c.fromGet {
		ch.getLoan.shrink(&ch.session.hub.holds, ch.heldFromGet)
	}
}

// OutputHasRoom lets the consumers that found none go on. Any goroutine may call it, with no lock held.
func (s *Session) OutputHasRoom() { s.resume(&s.awaitRoom, s.wire.HasRoom) }

func (ch *Channel) resumeShared() { ch.session.resume(&ch.awaitShared, ch.hasSharedCredit) }

// resume lets the consumers that wait for something try again, one at a time and
// in turn, while there is some of it. Session.mu guards waiting and isAvailable.
func (s *Session) resume(waiting *[]*Consumer, isAvailable func() bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	// One that is refused again joins the end of the line, and has had its turn.
	for turns := len(*waiting); turns > 0 && len(*waiting) > 0 && isAvailable(); turns-- {
		next := takeFirst(waiting)
		s.mu.Unlock() // the queue calls back to deliver
		next.Resume()
		s.mu.Lock()
	}
}

func takeFirst(waiting *[]*Consumer) queue.Subscription {
	first := (*waiting)[0]
	(*waiting)[0] = nil
	*waiting = (*waiting)[1:]
	return first.subscription
}
