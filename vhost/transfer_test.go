package vhost_test

import (
	"strings"
	"testing"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/transfer"
)

// wantMoved rehearses a transfer and then carries it out. Both must move so many.
func (n *node) wantMoved(from string, t transfer.Order, chosen []queue.Browsed, want int) {
	n.t.Helper()
	for _, t.Rehearsal = range []*transfer.Rehearsal{{}, nil} {
		outcomes, _, err := t.Do(nil, n.queue(from), chosen)
		n.must(err)
		moved := 0
		for _, o := range outcomes {
			if o.Fate == transfer.Transferred {
				moved++
			}
		}
		if moved != want {
			n.t.Errorf("%d messages are moved, want %d (in a rehearsal: %t)", moved, want, t.Rehearsal != nil)
		}
	}
}

func (n *node) ready(name string) []queue.Browsed {
	first, end, _ := n.queue(name).Span()
	seen, _ := n.queue(name).Browse(first, end, 1<<20)
	return seen
}

func (n *node) park(name, body string) {
	n.t.Helper()
	n.fill(name, body)
	for n.queue(name).Status().Ready > 0 {
		n.settleNext(name, queue.Fail)
	}
}

func TestParkedMessagesCountTowardsALimitThatRejects(t *testing.T) {
	for overflow, fitting := range map[string]int{"reject-publish": 1, "drop-head": 3} {
		t.Run(overflow, func(t *testing.T) {
			withNode(t, func(n *node) {
				n.do(declare("from"), declare("to", "x-queue-type", "quorum", "x-max-length", 3, "x-overflow", overflow))
				n.park("to", "a")
				n.park("to", "b")
				n.fill("from", "1", "2", "3", "4")
				n.wantMoved("from", transfer.Order{Way: transfer.ToQueue, Name: "to"}, n.ready("from"), fitting)

				// They are not in their own way.
				parked, _ := n.queue("to").BrowseDelayed(record.Due{}, 1<<20)
				n.wantMoved("to", transfer.Order{Way: transfer.ToOrigin}, parked, 3-fitting)
				n.wantReady("to", 3)
			})
		})
	}
}

func TestAMessageThatStaysReachesNoneOfItsTargets(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("from"), declare("open"), declare("roomy", "x-max-length", 3), declare("tight", "x-max-length", 2))
		n.do(bind("amq.fanout", "open", ""), bind("amq.fanout", "roomy", ""), bind("amq.fanout", "tight", ""))
		n.fill("from", "1", "2", "3", "4")
		n.wantMoved("from", transfer.Order{Way: transfer.ToExchange, Name: "amq.fanout"}, n.ready("from"), 2)
		for _, name := range []string{"open", "roomy", "tight"} {
			n.wantBodies(name, "1", "2")
		}
		n.wantBodies("from", "3", "4")
	})
}

func TestAMovePushesNothingOutOfAStream(t *testing.T) {
	withNode(t, func(n *node) {
		body := strings.Repeat("x", 100)
		n.do(declare("from"), declare("to", "x-queue-type", "stream", "x-max-length-bytes", 300))
		n.fill("to", body, body)
		n.fill("from", body, body, body)
		n.wantMoved("from", transfer.Order{Way: transfer.ToQueue, Name: "to"}, n.ready("from"), 1)
		n.wantReady("from", 2)
		if exits := n.queue("to").Exits(); len(exits) > 0 {
			t.Errorf("messages have left the stream: %v", exits)
		}
	})
}
