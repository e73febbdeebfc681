package amqp091

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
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

// CheckTakeBack returns why TakeBack cannot work for this consumer, or nil.
func (i ConsumerInfo) CheckTakeBack(then Afterwards) error {
	sub := i.consumer
	switch c := sub.channel.conn; {
	case sub.queue.Info().Type == setting.Stream:
		return amqp.Errorf(amqp.PreconditionFailed, "a stream's reader keeps no message from others, so there is nothing to take back")
	case then == Cancel && !c.wantsCancels:
		return amqp.Errorf(amqp.PreconditionFailed, "the client did not announce consumer_cancel_notify, so it would not learn of a cancel: close its connection instead")
	}
	return nil
}

func (sub *consumer) askToTakeBack(ctx context.Context, then Afterwards) (taken int, err error) {
	var decided atomic.Bool
	done := make(chan struct{})
	sub.channel.conn.post(func() error {
		if decided.CompareAndSwap(false, true) {
			taken, err = sub.takeBack(then)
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

// takeBack runs on the reading goroutine, so it cannot race with an acknowledgement.
func (sub *consumer) takeBack(then Afterwards) (int, error) {
	ch, c := sub.channel, sub.channel.conn
	if ch.consumers[sub.tag] != sub {
		return 0, amqp.Errorf(amqp.NotFound, "the consumer has gone")
	}
	if c.voidTags >= maxVoidTags {
		return 0, amqp.Errorf(amqp.PreconditionFailed, "the client has yet to settle %d deliveries that were taken back: close its connection instead", c.voidTags)
	}
	// Like the consumer of a basic.get, the stand-in takes none of the prefetch.
	standIn := &consumer{channel: ch, queue: sub.queue, fromGet: true, ownTimeout: sub.ownTimeout, standsFor: sub}
	var taken []unacked
	c.mu.Lock()
	for i, u := range ch.unacked.all {
		if u.consumer == sub {
			taken, ch.unacked.all[i] = append(taken, u), unacked{tag: u.tag, consumer: standIn, since: u.since}
		}
	}
	if len(taken) > 0 {
		sub.prefetch = 0
	}
	c.mu.Unlock()
	c.voidTags += len(taken)

	var s settler
	s.settle(taken, queue.Restore)
	switch then {
	case Continue:
		sub.unpause()
	case Cancel:
		sub.dismissed = true
		sub.cancel()
		ch.send(&amqp.BasicCancel{ConsumerTag: sub.tag, NoWait: true})
	}
	return len(taken), nil
}

// paused needs conn.mu held.
func (sub *consumer) paused() bool { return sub.prefetch == 0 }

func (sub *consumer) unpause() {
	c := sub.channel.conn
	c.mu.Lock()
	resumes := sub.paused() && !sub.cancelled
	sub.prefetch = cmp.Or(sub.askedPrefetch, c.server.Limits.Unacked)
	c.mu.Unlock()
	if resumes {
		sub.subscription.Resume()
	}
}

// dropVoid removes the deliveries that were taken back, and lets their consumers go on.
func (c *conn) dropVoid(deliveries []unacked) []unacked {
	var last *consumer
	return slices.DeleteFunc(deliveries, func(u unacked) bool {
		sub := u.consumer.standsFor
		if sub == nil {
			return false
		}
		if c.voidTags--; sub != last {
			last = sub
			sub.unpause()
		}
		return true
	})
}
