package session

import (
	"slices"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
)

// confirm is a batch of publishes that waits for its queues. It implements publish.Receipt.
type confirm struct {
	channel     *Channel
	first, last uint64
	holds       atomic.Int32

	// Session.mu guards these.
	refused []uint64 // ascending
	done    bool
	next    *confirm
}

// confirmQueue answers batches in order, however their queues finish, because
// one confirm for many must not cover a publish that a crash could lose.
type confirmQueue struct {
	head, tail *confirm
	answered   uint64 // the last publish that was confirmed or refused
}

// SelectConfirms has every later publish confirmed or refused.
func (ch *Channel) SelectConfirms() error {
	if ch.tx != nil {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot switch from tx to confirm mode: use another channel")
	}
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	ch.confirming = true
	return nil
}

// expectConfirm numbers the next publishes. The caller has one hold to release.
func (ch *Channel) expectConfirm(count int) *confirm {
	k := &confirm{channel: ch, first: ch.published + 1, last: ch.published + uint64(count)}
	k.holds.Store(1)
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	ch.published = k.last
	pending := &ch.confirms
	if pending.head == nil {
		pending.head = k
	} else {
		pending.tail.next = k
	}
	pending.tail = k
	return k
}

func (k *confirm) Refuse(indexes []int) {
	k.channel.session.mu.Lock()
	defer k.channel.session.mu.Unlock()
	for _, i := range indexes {
		k.refused = append(k.refused, k.first+uint64(i))
	}
	slices.Sort(k.refused)
	k.refused = slices.Compact(k.refused)
}

func (k *confirm) Hold() { k.holds.Add(1) }

func (k *confirm) Release() {
	if k.holds.Add(-1) > 0 {
		return
	}
	ch := k.channel
	ch.session.mu.Lock()
	defer ch.session.mu.Unlock()
	k.done = true
	if !ch.muted {
		ch.answerDone()
	}
}

// answerDone answers the batches before the first that still waits. It needs Session.mu held.
func (ch *Channel) answerDone() {
	pending := &ch.confirms
	safe := pending.answered
	for pending.head != nil && pending.head.done {
		for _, number := range pending.head.refused {
			ch.confirmThrough(number - 1)
			ch.wire.SendRefusal(number)
			pending.answered = number
		}
		safe = pending.head.last
		pending.head = pending.head.next
	}
	ch.confirmThrough(safe)
}

// confirmThrough needs Session.mu held.
func (ch *Channel) confirmThrough(last uint64) {
	pending := &ch.confirms
	if last <= pending.answered {
		return
	}
	ch.wire.SendConfirm(pending.answered+1, last)
	ch.count(stats.Confirm, int(last-pending.answered))
	pending.answered = last
}
