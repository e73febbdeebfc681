package vhost_test

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/queue"
)

const (
	deduplicates = "x-message-deduplication"
	keyHeader    = "x-deduplication-header"
)

// The copies of such a message are more than one commit may hold, so its queues grant it first.
func TestAQueueKnowsTheKeyOfAMessageWithManyLargeCopies(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(delaying("wide", "fanout"))
		for i := range 30 {
			n.do(declare(fmt.Sprint("q", i)), bind("wide", fmt.Sprint("q", i), ""))
		}
		n.do(declare("once", deduplicates, true), bind("wide", "once", ""))
		n.do(declare("overflow"), bind("amq.fanout", "overflow", ""))
		n.do(declare("full", deduplicates, true, "x-max-length", 1, "x-overflow", "reject-publish-dlx", "x-dead-letter-exchange", "amq.fanout"))
		n.do(bind("wide", "full", ""))
		for _, body := range []string{"first", "repeat"} {
			n.publish(content("wide", "", body, keyHeader, "k", "x-delay", 10, "large", strings.Repeat("x", 100_000)))
			n.pass(time.Second)
		}
		n.wantBodies("q0", "first", "repeat")
		n.wantBodies("once", "first")
		n.wantBodies("full", "first")
		n.wantBodies("overflow")
	})
}

func TestAKeyIsKnownWhileAnyMessageWithItIsQueued(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("q", deduplicates, true), declare("source", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "q"))
		n.publish(content("", "q", "first", keyHeader, "k"), content("", "source", "letter", keyHeader, "k"))
		n.settleNext("source", queue.Discard)
		n.hold("q")
		n.settleNext("q", queue.Ack)
		n.publish(content("", "q", "repeat", keyHeader, "k"))
		n.restart()
		n.publish(content("", "q", "repeat", keyHeader, "k"))
		n.wantBodies("q", "first")
		n.publish(content("", "q", "again", keyHeader, "k"))
		n.wantBodies("q", "again")
	})
}

func TestADelayedDeadLetterIsNoRepeat(t *testing.T) {
	for name, window := range map[string][]any{"with no window": nil, "in a window": {"x-cache-size", 10}} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *node) {
				n.do(delaying("later", "fanout"), declare("q", append(window, deduplicates, true)...), bind("later", "q", ""))
				n.do(declare("source", "x-dead-letter-exchange", "later"))
				n.publish(content("", "q", "first", keyHeader, "k"), content("", "source", "letter", keyHeader, "k", "x-delay", 10))
				n.settleNext("source", queue.Discard)
				n.wantBodies("q", "first", "letter")
			})
		})
	}
}
