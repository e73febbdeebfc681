package broker_test

import (
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp "github.com/rabbitmq/amqp091-go"
)

// The copies of one message with these headers are 24 steps of a tight node.
const owedQueues, owedHeaderBytes = 60, 100_000

var owedWays = []string{"dead letter", "delay", "deduplicated", "deduplicated transaction"}

func heavyHeaders(key int) amqp.Table {
	return amqp.Table{"large": string(make([]byte, owedHeaderBytes)), "x-deduplication-header": key}
}

// heavyFanOut is fanOut, with a deduplicating exchange "once" in front of it.
func (n *tightNode) heavyFanOut() {
	n.fanOut(owedQueues, nil)
	n.must(n.ExchangeDeclare("once", "x-message-deduplication", true, false, false, false, amqp.Table{"x-cache-size": 10}))
	n.must(n.ExchangeBind("wide", "", "once", false, nil))
	n.declare("dying", amqp.Table{"x-dead-letter-exchange": "wide", "x-message-ttl": hourMillis})
}

// sendHeavy returns when the node has answered the message of that number.
func (n *tightNode) sendHeavy(via string, number int) (confirmed bool) {
	m := amqp.Publishing{DeliveryMode: amqp.Persistent, Body: numberedBody(number, 8), Headers: heavyHeaders(number)}
	exchange := "once"
	ch := n.dial()
	switch via {
	case "dead letter":
		exchange = ""
	case "delay":
		exchange = "wide"
		m.Headers["x-delay"] = hourMillis
	case "deduplicated transaction":
		n.must(ch.Tx())
		n.must(ch.Publish(exchange, "", false, false, m))
		return ch.TxCommit() == nil
	}
	n.must(ch.Confirm(false))
	confirm, err := ch.PublishWithDeferredConfirm(exchange, "dying", false, false, m)
	n.must(err)
	return confirm.Wait()
}

func TestCopiesOfOneUnitAreWrittenInStepsAndSurviveACrash(t *testing.T) {
	const count = 2
	for _, via := range owedWays {
		t.Run(via, func(t *testing.T) {
			files := vfs.NewCrashableMem()
			n := startTightNode(t, files, ampleFree)
			n.heavyFanOut()
			// The power is cut once, when the first message has reached some of its queues.
			var crashed *vfs.MemFS
			_, before := n.commits()
			n.mu.Lock()
			n.afterCommit = func() {
				if crashed == nil && n.written-before > owedQueues*owedHeaderBytes/4 {
					crashed = files.CrashClone(vfs.CrashCloneCfg{})
				}
			}
			n.mu.Unlock()
			for i := range count {
				if !n.sendHeavy(via, i) {
					t.Fatalf("message %d is refused", i)
				}
				last := n.status(fmt.Sprint("q", owedQueues-1))
				if via != "dead letter" && via != "delay" && last.Ready != int64(i+1) {
					t.Fatalf("message %d is confirmed before its last queue has it", i)
				}
			}
			n.clock.Advance(2 * time.Hour)
			n.wantEachOnce(count)
			if largest, _ := n.commits(); largest > tightCommitBytes {
				t.Errorf("a commit had %d bytes, want at most %d", largest, tightCommitBytes)
			}

			n.mu.Lock()
			left := crashed
			n.mu.Unlock()
			// The second message is due as the node starts, and must not overtake what is owed of the first.
			after := &tightNode{t: t, disk: &settableDisk{MemFS: left}}
			after.disk.free.Store(ampleFree)
			after.clock.Advance(2 * time.Hour)
			after.start()
			t.Cleanup(after.stop)
			if via != "dead letter" && via != "delay" {
				for i := range count {
					after.sendHeavy(via, i) // as a publisher does that has had no confirm
				}
			}
			after.wantEachOnce(count)
		})
	}
}

// wantEachOnce requires the numbered bodies in every queue, and nothing more after a restart.
func (n *tightNode) wantEachOnce(count int) {
	n.t.Helper()
	for i := range owedQueues {
		n.awaitReady(fmt.Sprint("q", i), count)
	}
	n.stop()
	n.start()
	if chunks, _ := n.insides.Store.Chunks(); len(chunks) > 0 {
		n.t.Errorf("%d chunks are left", len(chunks))
	}
	for i := range owedQueues {
		if ready := n.status(fmt.Sprint("q", i)).Ready; ready != int64(count) {
			n.t.Fatalf("q%d has %d messages, want %d", i, ready, count)
		}
	}
	n.wantBodies("q0", count, 8)
	n.wantBodies(fmt.Sprint("q", owedQueues-1), count, 8)
}

func TestRefusedMessageWithOwedCopiesKeepsNoKey(t *testing.T) {
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	n.heavyFanOut()
	n.declare("overflow", nil)
	n.declare("full", amqp.Table{
		"x-max-length": 1, "x-overflow": "reject-publish-dlx", "x-dead-letter-exchange": "", "x-dead-letter-routing-key": "overflow",
	})
	n.must(n.QueueBind("full", "", "wide", false, nil))
	n.send(n.Channel, "", "full", 1, 8, nil)
	n.awaitReady("full", 1)
	if n.sendHeavy("deduplicated", 0) {
		t.Fatal("a message that a queue refused is confirmed")
	}
	n.awaitReady("overflow", 1)
	_, err := n.QueuePurge("full", false)
	n.must(err)
	if !n.sendHeavy("deduplicated", 0) || n.status("full").Ready != 1 {
		t.Error("the message that is sent again does not reach the queue that had refused it")
	}
}
