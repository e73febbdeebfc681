package vhost_test

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// holdBackLetters has messages die in "dying" while the disk is short. They are bound for "dead".
func (n *node) holdBackLetters(count, size int) {
	n.do(declare("dead"), declare("dying", "x-message-ttl", 60_000, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "dead"))
	n.publish(slices.Repeat([]record.Content{content("", "dying", strings.Repeat("x", size))}, count)...)
	n.setDisk(queue.DiskShort)
	n.pass(2 * time.Minute)
}

func (n *node) wantReady(name string, want int) {
	n.t.Helper()
	n.rest()
	if got := n.queue(name).Status().Ready; got != int64(want) {
		n.t.Errorf("%s has %d messages, want %d", name, got, want)
	}
}

func TestADeletionDiscardsNoDeadLetterThatTheDiskHoldsBack(t *testing.T) {
	const count = 200
	withNode(t, func(n *node) {
		n.holdBackLetters(count, 100_000)
		n.wantRefusal(vhost.DeleteQueue{Name: "dying"}, amqp.PreconditionFailed, "dead letters that a disk alarm holds back")
		n.setDisk(queue.DiskAmple)
		n.do(vhost.DeleteQueue{Name: "dying"})
		n.wantReady("dead", count)
	})
}

func TestADeletionKeepsToItsCondition(t *testing.T) {
	for _, kind := range []string{"classic", "quorum", "stream"} {
		t.Run(kind, func(t *testing.T) {
			withNode(t, func(n *node) {
				n.do(declare("q", "x-queue-type", kind))
				n.fill("q", "a", "b")
				n.wantRefusal(vhost.DeleteQueue{Name: "q", IfEmpty: true}, amqp.PreconditionFailed, "not empty")
				if out, err := n.Do(vhost.DeleteQueue{Name: "q", IfUnused: true}); err != nil || !out.Existed || out.Messages != 2 {
					t.Errorf("the deletion gives %+v and %v", out, err)
				}
				if out, err := n.Do(vhost.DeleteQueue{Name: "q", IfEmpty: true}); err != nil || out.Existed {
					t.Errorf("a second one gives %+v and %v", out, err)
				}
			})
		})
	}
}

func TestALocalQueueIsJudgedAgainAsItIsDropped(t *testing.T) {
	withNode(t, func(n *node) {
		n.do(declare("q"))
		drop := n.queue("q").Drop(queue.IfEmpty)
		n.fill("q", "late")
		n.wantRefusal(drop, amqp.PreconditionFailed, "not empty")

		n.do(vhost.DeleteQueue{Name: "q"}, declare("q"), drop)
		if n.FindQueue("q") == nil {
			t.Error("a later queue of the same name is gone")
		}
	})
}

func TestAutoDeleteExchangesGoOneAfterAnother(t *testing.T) {
	withNode(t, func(n *node) {
		for _, name := range []string{"first", "second", "shared"} {
			n.do(vhost.DeclareExchange{Name: name, Type: "fanout", Durable: true, AutoDelete: true})
		}
		n.do(declare("q"), declare("other"), bindExchange("first", "second"), bind("second", "q", ""), bind("shared", "q", ""), bind("shared", "other", ""))
		n.do(vhost.DeleteQueue{Name: "q"})
		n.restart()
		for name, want := range map[string]bool{"first": false, "second": false, "shared": true} {
			if _, there := n.Exchange(name); there != want {
				t.Errorf("the exchange %s is there: %t", name, there)
			}
		}
	})
}

func TestDeadLettersThatWaitForTheDiskHoldOffIfEmpty(t *testing.T) {
	withNode(t, func(n *node) {
		n.holdBackLetters(3, 10)
		n.wantRefusal(vhost.DeleteQueue{Name: "dying", IfEmpty: true}, amqp.PreconditionFailed, "not empty")
		n.wantReady("dead", 0)
	})
}

func TestAPurgeLetsAQueueGoOnAFullDisk(t *testing.T) {
	withNode(t, func(n *node) {
		n.holdBackLetters(10, 10)
		n.setDisk(queue.DiskFull)
		n.wantRefusal(vhost.DeleteQueue{Name: "dying"}, amqp.PreconditionFailed, "purge the queue")
		_, err := n.queue("dying").Purge()
		n.must(err)
		n.do(vhost.DeleteQueue{Name: "dying"})
		n.wantReady("dead", 0)
	})
}

func TestWithoutAnAlarmAPurgeTakesNoDeadLetter(t *testing.T) {
	withNode(t, func(n *node) {
		n.holdBackLetters(20_000, 10)
		dead := n.queue("dying").Status().Dead
		n.setDisk(queue.DiskAmple)
		_, err := n.queue("dying").Purge()
		n.must(err)
		n.rest()
		if got := n.queue("dead").Status().Ready; dead == 0 || got < dead {
			t.Errorf("%d of %d dead letters have arrived", got, dead)
		}
	})
}
