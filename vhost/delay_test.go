package vhost_test

import (
	"testing"
	"time"
)

func (n *node) wantWaiting(exchange string, want int64) {
	n.t.Helper()
	if got, _ := n.Waiting(exchange); got != want {
		n.t.Errorf("%d messages wait in %s, want %d", got, exchange, want)
	}
}

func TestADueMessageWaitsForItsExchangeToBeBoundAgain(t *testing.T) {
	withNode(t, func(n *node) {
		x := delaying("x", "direct")
		x.AutoDelete = true
		n.do(x, declare("q"), bind("x", "q", "k"))
		n.publish(content("x", "k", "kept", "x-delay", 500), content("x", "other", "astray", "x-delay", 500))
		n.do(unbind("x", "q", "k"))
		n.pass(time.Minute)
		n.restart()
		n.pass(time.Minute)
		n.wantWaiting("x", 2)

		n.do(bind("x", "q", "k"))
		n.pass(2 * time.Second)
		n.wantBodies("q", "kept")
		n.wantWaiting("x", 0)
		n.do(unbind("x", "q", "k"))
		if _, there := n.Exchange("x"); there {
			t.Error("the exchange outlasts its last binding and its last message")
		}
	})
}
