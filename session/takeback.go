package session

import (
	"context"
	"slices"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// Afterwards says what becomes of a consumer whose messages are taken back.
type Afterwards string

// A paused consumer goes on once it settles one of the deliveries that it lost.
const (
	Pause    Afterwards = "pause"
	Continue Afterwards = "continue"
	Cancel   Afterwards = "cancel"
)

// maxVoidTags bounds what repeated taking back can leave on one connection.
const maxVoidTags = 1 << 20

// TakeBack requeues what the consumer holds. The client still knows the
// delivery tags, so they stay valid, but settling one no longer reaches the
// queue. If ctx ends first, nothing is changed.
func (i ConsumerInfo) TakeBack(ctx context.Context, then Afterwards) (int, error) {
	if err := i.CheckTakeBack(then); err != nil {
		return 0, err
	}
	return i.consumer.askToTakeBack(ctx, then)
}

// Held returns the deliveries that TakeBack would requeue.
func (i ConsumerInfo) Held() (handles []queue.Handle) {
	ch := i.consumer.channel
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	for _, u := range ch.unacked.all {
		if u.consumer == i.consumer {
			handles = append(handles, u.handle)
		}
	}
	return handles
}

// CheckTakeBack returns why TakeBack cannot work for this consumer, or nil.
func (i ConsumerInfo) CheckTakeBack(then Afterwards) error {
	c := i.consumer
	if err := c.queue.Messages().CheckTakeBack(); err != nil {
		return err
	}
	if then == Cancel && !c.channel.session.client.HearsCancels {
		return amqp.Errorf(amqp.PreconditionFailed, "the client did not announce consumer_cancel_notify, so it would not learn of a cancel: close its connection instead")
	}
	return nil
}

// askToTakeBack has the reader do it. Whichever comes first decides, the reader or the end of ctx.
func (c *Consumer) askToTakeBack(ctx context.Context, then Afterwards) (taken int, err error) {
	var decided atomic.Bool
	done := make(chan struct{})
	c.channel.session.Post(func() error {
		if decided.CompareAndSwap(false, true) {
			taken, err = c.takeBack(then)
			close(done)
		}
		return nil
	})
	select {
	case <-done:
	case <-ctx.Done():
		if decided.CompareAndSwap(false, true) {
			return 0, amqp.Errorf(amqp.ConnectionForced, "the connection is closing or busy with its output, and nothing was taken back: try again, or close it")
		}
		<-done
	}
	return taken, err
}

// takeBack runs on the reader, so it cannot race with an acknowledgement.
func (c *Consumer) takeBack(then Afterwards) (int, error) {
	s := c.channel.session
	if !c.isCurrent() {
		return 0, amqp.Errorf(amqp.NotFound, "the consumer has gone")
	}
	if s.voidTags >= maxVoidTags {
		return 0, amqp.Errorf(amqp.PreconditionFailed, "the client has yet to settle %d deliveries that were taken back: close its connection instead", s.voidTags)
	}
	taken := c.voidDeliveries()
	s.voidTags += len(taken)
	new(settler).settle(s, taken, queue.Restore)
	switch then {
	case Continue:
		c.unpause()
	case Cancel:
		c.dismissed = true
		c.cancelUnasked()
	}
	return len(taken), nil
}

// voidDeliveries returns what the consumer holds, and pauses it if that is any.
// The tags pass to a holder that, like that of a get, takes none of the prefetch.
func (c *Consumer) voidDeliveries() (taken []unacked) {
	ch := c.channel
	holder := &Consumer{channel: ch, queue: c.queue, fromGet: true, ownTimeout: c.ownTimeout, takenFrom: c}
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	for i, u := range ch.unacked.all {
		if u.consumer == c {
			taken = append(taken, u)
			ch.unacked.all[i] = unacked{tag: u.tag, consumer: holder, since: u.since}
		}
	}
	if len(taken) > 0 {
		c.credit.Prefetch = 0
	}
	return taken
}

// paused needs Session.mu held.
func (c *Consumer) paused() bool { return c.credit.Prefetch == 0 }

func (c *Consumer) unpause() {
	s := c.channel.session
	s.mu.Lock()
	resumes := c.paused() && !c.cancelled
	c.credit.Prefetch = c.fullPrefetch()
	s.mu.Unlock()
	if resumes {
		c.subscription.Resume()
	}
}

// dropVoid removes the deliveries that were taken back, and lets their consumers go on.
func (s *Session) dropVoid(deliveries []unacked) []unacked {
	var last *Consumer
	return slices.DeleteFunc(deliveries, func(u unacked) bool {
		c := u.consumer.takenFrom
		if c == nil {
			return false
		}
		s.voidTags--
		if c != last {
			last = c
			c.unpause()
		}
		return true
	})
}
