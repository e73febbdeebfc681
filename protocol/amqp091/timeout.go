package amqp091

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// recheckMillis is how soon a lowered timeout reaches deliveries already made.
const recheckMillis = 5000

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
func (sub *consumer) timeout() int64 {
	if sub.ownTimeout >= 0 {
		return sub.ownTimeout
	}
	if millis, set := sub.queue.ConsumerTimeout(); set {
		return millis
	}
	return sub.channel.conn.server.Limits.ConsumerTimeout
}

// watchTimeout needs conn.mu held.
func (ch *channel) watchTimeout(sub *consumer, now int64) {
	ch.checkTimeoutsIn(min(sub.timeout(), recheckMillis)+1, now)
}

// checkTimeoutsSoon needs conn.mu held.
func (ch *channel) checkTimeoutsSoon() {
	if ch.unacked.live > 0 {
		ch.checkTimeoutsIn(0, ch.conn.server.Clock.Now().UnixMilli())
	}
}

func (ch *channel) checkTimeoutsIn(millis, now int64) {
	if w := &ch.watch; w.cancel == nil || now+millis < w.checkAt {
		w.stop()
		w.checkAt = now + millis
		w.cancel = ch.conn.server.Clock.AfterFunc(time.UnixMilli(now), time.Duration(millis)*time.Millisecond, func() {
			ch.conn.post(ch.checkTimeouts)
		})
	}
}

func (ch *channel) checkTimeouts() error {
	c := ch.conn
	now := c.server.Clock.Now().UnixMilli()
	c.mu.Lock()
	ch.watch.stop()
	left, timeout := queue.Unlimited, int64(0)
	for _, u := range ch.unacked.all[ch.unacked.start:] {
		if u.consumer != nil && u.consumer.timeout()-max(now-u.since, 0) < left {
			timeout = u.consumer.timeout()
			left = timeout - max(now-u.since, 0)
		}
	}
	if ch.unacked.live > 0 && left >= 0 {
		ch.checkTimeoutsIn(min(left, recheckMillis)+1, now)
	}
	c.mu.Unlock()
	if left >= 0 {
		return nil
	}
	return ch.fail(amqp.Errorf(amqp.PreconditionFailed,
		"delivery acknowledgement on channel %d timed out. Timeout value used: %d ms. Acknowledge sooner, or raise the consumer timeout",
		ch.id, timeout), 0)
}
