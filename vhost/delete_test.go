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
