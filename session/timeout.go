package session

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// recheckMillis is how soon a lowered timeout reaches deliveries already made.
const recheckMillis = 5000

// noOwnTimeout is the Consumer.ownTimeout of one that has none.
const noOwnTimeout = -1

// timeoutWatch closes a channel that holds a delivery for too long. It has a
// timer only while the channel holds something.
type timeoutWatch struct {
	checkAt int64
	cancel  func() bool
}

func (w *timeoutWatch) stop() {
	if w.cancel != nil {
		w.cancel()
		w.cancel = nil
	}
}

// timeout is the consumer's own, or else its queue's, or else the node's.
func (c *Consumer) timeout() int64 {
	if c.ownTimeout >= 0 {
		return c.ownTimeout
	}
	if millis, set := c.queue.ConsumerTimeout(); set {
		return millis
	}
	return c.channel.session.hub.Limits.ConsumerTimeout
}

// watchTimeout needs Session.mu held.
func (ch *Channel) watchTimeout(c *Consumer, now int64) {
	ch.checkTimeoutsIn(min(c.timeout(), recheckMillis)+1, now)
}

// checkTimeoutsSoon needs Session.mu held.
func (ch *Channel) checkTimeoutsSoon() {
	if ch.unacked.live > 0 {
		ch.checkTimeoutsIn(0, ch.session.hub.Clock.Now().UnixMilli())
	}
}

// checkTimeoutsIn plans a check, unless an earlier one is planned. It needs Session.mu held.
func (ch *Channel) checkTimeoutsIn(millis, now int64) {
	w := &ch.watch
	if w.cancel != nil && w.checkAt <= now+millis {
		return
	}
	w.stop()
	w.checkAt = now + millis
	w.cancel = ch.session.hub.Clock.AfterFunc(time.UnixMilli(now), time.Duration(millis)*time.Millisecond, func() {
		ch.session.Post(ch.checkTimeouts)
	})
}

func (ch *Channel) checkTimeouts() error {
	s := ch.session
	now := s.hub.Clock.Now().UnixMilli()
	s.mu.Lock()
	ch.watch.stop()
	left, timeout := ch.nearestTimeout(now)
	if ch.unacked.live > 0 && left >= 0 {
		ch.checkTimeoutsIn(min(left, recheckMillis)+1, now)
	}
	s.mu.Unlock()
	if left >= 0 {
		return nil
	}
	return ch.Fail(amqp.Errorf(amqp.PreconditionFailed,
		"delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. Acknowledge sooner, or raise the consumer timeout",
		ch.id, timeout), 0)
}

// nearestTimeout returns the milliseconds that the most urgent delivery has left,
// and those that it had at first. It needs Session.mu held.
func (ch *Channel) nearestTimeout(now int64) (left, timeout int64) {
	left = queue.Unlimited
	for _, u := range ch.unacked.all[ch.unacked.start:] {
		if u.consumer == nil {
			continue
		}
		allowed := u.consumer.timeout()
		heldFor := max(now-u.since, 0)
		if allowed-heldFor < left {
			left = allowed - heldFor
			timeout = allowed
		}
	}
	return left, timeout
}
