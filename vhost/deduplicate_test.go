package vhost_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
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

func TestAWindowKnowsTheKeyOfAMessageWithManyLargeCopies(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(delaying("wide", "fanout"))
		for i := range 30 {
			n.do(declare(fmt.Sprint("q", i)), bind("wide", fmt.Sprint("q", i), ""))
		}
		n.do(declare("overflow"), bind("amq.fanout", "overflow", ""))
		n.do(declare("full", deduplicates, true, "x-cache-size", 10,
			"x-max-length", 1, "x-overflow", "reject-publish-dlx", "x-dead-letter-exchange", "amq.fanout"), bind("wide", "full", ""))
		for _, m := range [][2]string{{"k", "first"}, {"k", "repeat"}, {"other", "too many"}} {
			n.publish(content("wide", "", m[1], keyHeader, m[0], "x-delay", 10, "large", strings.Repeat("x", 100_000)))
			n.pass(time.Second)
		}
		n.wantBodies("full", "first")
		n.wantBodies("overflow", "too many")
	})
}

func TestAWindowOutlastsItsMessagesAndARestart(t *testing.T) {
	for _, kind := range []string{"classic", "quorum", "stream"} {
		t.Run(kind, func(t *testing.T) {
			withNode(t, func(n *node) {
				n.do(declare("q", "x-queue-type", kind, deduplicates, true, "x-cache-size", 2))
				send := func(key string) { n.publish(content("", "q", key, keyHeader, key)) }
				send("a")
				send("b")
				n.restart()
				for _, key := range []string{"a", "b", "c", "a"} { // c pushes a out
					send(key)
				}
				n.wantReady("q", 4)
				if counts, on := n.queue("q").Deduplication(); !on || counts.Keys != 2 || counts.Dropped != 2 {
					t.Errorf("the counts are %+v, and it deduplicates: %t", counts, on)
				}
			})
		})
	}
}

// Its publisher will send both again.
func TestARepeatSharesItsOriginalsRefusal(t *testing.T) {
	full := []any{"x-max-length", 1, "x-overflow", "reject-publish"}
	window := []any{deduplicates, true, "x-cache-size", 10}
	for name, topology := range map[string][]vhost.Command{
		"at a queue":     {exchange("x", "fanout"), declare("q", slices.Concat(full, window)...)},
		"at an exchange": {exchange("x", "fanout", window...), declare("q", full...)},
	} {
		t.Run(name, func(t *testing.T) {
			withNode(t, func(n *node) {
				n.do(append(topology, bind("x", "q", ""))...)
				a, b := content("x", "", "a", keyHeader, "a"), content("x", "", "b", keyHeader, "b")
				if refused := n.offer(a, b, a, b); !slices.Equal(refused, []int{1, 3}) {
					t.Errorf("the refused are %v", refused)
				}
				n.wantBodies("q", "a")
				n.publish(a, b)
				n.wantBodies("q", "b")
			})
		})
	}
}

func TestARepeatStillTakesTheWaysAroundItsExchange(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(exchange("front", "fanout"), exchange("once", deduplicates), exchange("back", "fanout"), exchange("round", "fanout"))
		n.do(declare("behind"), declare("beside"), declare("both"))
		n.do(bindExchange("front", "once"), bindExchange("once", "back"), bindExchange("front", "round"), bindExchange("round", "back"))
		n.do(bind("once", "behind", ""), bind("front", "beside", ""), bind("back", "both", ""))
		n.publish(content("front", "", "first", keyHeader, 7), content("front", "", "repeat", keyHeader, 7))
		n.wantBodies("behind", "first")
		n.wantBodies("beside", "first", "repeat")
		n.wantBodies("both", "first", "repeat")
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
