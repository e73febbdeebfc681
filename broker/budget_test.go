package broker_test

import (
	"bytes"
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/transfer"
)

const (
	// With this much for its queues, a node's step is 256 kB, and four may wait for a commit.
	tightQueueMemory = 4 << 20
	tightCommitBytes = 2 << 20

	tightDiskLimit = 100 << 20
	// What is free on a disk that is ample, under an alarm, and nearly full.
	ampleFree, shortFree, fullFree = 10 << 30, 90 << 20, 10 << 20
)

// settableDisk says that it has as much free as the test likes.
type settableDisk struct {
	*vfs.MemFS
	free atomic.Int64
}

func (d *settableDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	return vfs.DiskUsage{AvailBytes: uint64(d.free.Load())}, nil
}

// tightNode is a node with little memory for its queues, whose commits are measured.
type tightNode struct {
	*broker.Broker
	*amqp.Channel
	t       *testing.T
	disk    *settableDisk
	clock   clock.Movable
	insides *rig.Insides

	mu               sync.Mutex
	largest, written int
	afterCommit      func()
}

func startTightNode(t *testing.T, files *vfs.MemFS, free int64) *tightNode {
	n := &tightNode{t: t, disk: &settableDisk{MemFS: files}}
	n.disk.free.Store(free)
	n.start()
	t.Cleanup(n.stop)
	return n
}

func (n *tightNode) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *tightNode) start() {
	parts := rig.Parts{
		Files: n.disk, Clock: &n.clock, QueueMemory: tightQueueMemory, Committing: n.committing,
		Running: func(insides *rig.Insides) { n.insides = insides },
	}
	config := broker.Config{DataDir: "/data", AMQPListen: "127.0.0.1:0", HTTPListen: broker.None, DiskFreeLimit: tightDiskLimit}
	var err error
	n.Broker, err = broker.StartContext(rig.With(context.Background(), parts), config)
	n.must(err)
	n.Channel = n.dial()
}

func (n *tightNode) stop() { n.must(n.Broker.Close()) }

func (n *tightNode) dial() *amqp.Channel {
	conn, err := amqp.Dial("amqp://guest:guest@" + n.AMQPAddr().String())
	n.must(err)
	ch, err := conn.Channel()
	n.must(err)
	return ch
}

func (n *tightNode) committing(size int) func() {
	return func() {
		n.mu.Lock()
		defer n.mu.Unlock()
		n.largest = max(n.largest, size)
		n.written += size
		if n.afterCommit != nil {
			n.afterCommit()
		}
	}
}

func (n *tightNode) commits() (largest, written int) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.largest, n.written
}

// setFree returns once the node has looked at its disk.
func (n *tightNode) setFree(bytes int64) {
	n.disk.free.Store(bytes)
	n.SetDiskFreeLimit(tightDiskLimit)
}

func (n *tightNode) declare(name string, arguments amqp.Table) {
	_, err := n.QueueDeclare(name, true, false, false, false, arguments)
	n.must(err)
}

// fanOut binds the queues q0, q1 and so on to the exchange "wide", which delays what asks for it.
func (n *tightNode) fanOut(queues int, arguments amqp.Table) {
	n.must(n.ExchangeDeclare("wide", "x-delayed-message", true, false, false, false, amqp.Table{"x-delayed-type": "fanout"}))
	for i := range queues {
		n.declare(fmt.Sprint("q", i), arguments)
		n.must(n.QueueBind(fmt.Sprint("q", i), "", "wide", false, nil))
	}
}

func numberedBody(number, size int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%07d,", number), size/8)
}

func (n *tightNode) send(ch *amqp.Channel, exchange, key string, count, size int, headers amqp.Table) {
	for i := range count {
		n.must(ch.Publish(exchange, key, false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: numberedBody(i, size), Headers: headers}))
	}
}

const hourMillis = 3_600_000

// stage stores messages that go to "wide" in an hour, as dead letters or as due messages.
func (n *tightNode) stage(via string, count, size int) {
	if via == "delay" {
		n.send(n.Channel, "wide", "", count, size, amqp.Table{"x-delay": hourMillis})
		n.await("the messages are delayed", func() bool { return n.delayed() == int64(count) })
		return
	}
	n.declare("dying", amqp.Table{"x-dead-letter-exchange": "wide", "x-message-ttl": hourMillis})
	n.send(n.Channel, "", "dying", count, size, nil)
	n.awaitReady("dying", count)
}

// moveToFanout has an operator move all that was staged, and returns how many were refused.
func (n *tightNode) moveToFanout() (refused int) {
	q := n.queue("dying")
	var chosen []queue.Browsed
	for from, end, _ := q.Span(); from < end; {
		var seen []queue.Browsed
		seen, from = q.Browse(from, end, 1<<30)
		chosen = append(chosen, seen...)
	}
	outcomes, _, err := transfer.Order{Way: transfer.ToExchange, Name: "wide"}.Do(nil, q, chosen)
	n.must(err)
	for _, o := range outcomes {
		if o.Fate == transfer.Refused {
			refused++
		}
	}
	return refused
}

func (n *tightNode) delayed() int64 {
	count, _ := n.insides.Topology.VHost("/").Waiting("wide")
	return count
}

func (n *tightNode) queue(name string) *vhost.Queue {
	q, err := n.insides.Topology.VHost("/").Queue(name, 0)
	n.must(err)
	return q
}

func (n *tightNode) status(name string) queue.Status { return n.queue(name).Status() }

func (n *tightNode) await(what string, done func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("waited in vain until %s", what)
		}
	}
}

func (n *tightNode) awaitReady(name string, count int) {
	n.t.Helper()
	n.await(fmt.Sprint(name, " has ", count, " messages"), func() bool { return n.status(name).Ready == int64(count) })
}

// awaitWaiting returns when what was staged has come due.
func (n *tightNode) awaitWaiting(via string) {
	n.t.Helper()
	q := n.insides.Topology.VHost("/").Delayed("wide")
	if via != "delay" {
		q = n.queue("dying")
	}
	n.await("messages wait for the disk", func() bool { return q.Status().Dead > 0 })
}

// wantBodies consumes the numbered bodies, in order.
func (n *tightNode) wantBodies(name string, count, size int) {
	n.t.Helper()
	deliveries, err := n.dial().Consume(name, "", true, false, false, false, nil)
	n.must(err)
	timeout := time.After(time.Minute)
	for i := range count {
		select {
		case d := <-deliveries:
			if !bytes.Equal(d.Body, numberedBody(i, size)) {
				n.t.Fatalf("message %d of %s has %d bytes that start with %.8q", i, name, len(d.Body), d.Body)
			}
		case <-timeout:
			n.t.Fatalf("%s gave %d of %d messages", name, i, count)
		}
	}
}

func TestWideFanoutIsWrittenInSteps(t *testing.T) {
	const queues = 60
	for _, via := range []string{"publish", "transaction", "dead letter", "delay", "repair"} {
		for _, tc := range []struct {
			name                     string
			count, size, mostWritten int
		}{
			{"a large body is stored once", 20, 100_000, 4 << 20},
			{"small ones are copied", 400, 800, 40 << 20},
		} {
			t.Run(via+"/"+tc.name, func(t *testing.T) {
				n := startTightNode(t, vfs.NewMem(), ampleFree)
				n.fanOut(queues, nil)
				switch via {
				case "publish":
					n.send(n.Channel, "wide", "", tc.count, tc.size, nil)
				case "transaction":
					n.must(n.Tx())
					n.send(n.Channel, "wide", "", tc.count, tc.size, nil)
					n.must(n.TxCommit())
				case "repair":
					n.stage(via, tc.count, tc.size)
					n.moveToFanout()
				default:
					n.stage(via, tc.count, tc.size)
					n.clock.Advance(2 * time.Hour)
				}
				for i := range queues {
					n.awaitReady(fmt.Sprint("q", i), tc.count)
				}
				n.stop()
				if largest, written := n.commits(); largest > tightCommitBytes || written > tc.mostWritten {
					t.Errorf("commits had up to %d bytes and %d in all, want at most %d and %d", largest, written, tightCommitBytes, tc.mostWritten)
				}
				n.start()
				n.wantBodies("q0", tc.count, tc.size)
				n.wantBodies(fmt.Sprint("q", queues-1), tc.count, tc.size)
			})
		}
	}
}

func TestOneMessageWithLargeHeadersTakesSeveralTurns(t *testing.T) {
	const queues, size = 100, 100_000
	for _, via := range []string{"publish", "transaction"} {
		t.Run(via, func(t *testing.T) {
			n := startTightNode(t, vfs.NewMem(), ampleFree)
			n.fanOut(queues, nil)
			if via == "transaction" {
				n.must(n.Tx())
			}
			n.send(n.Channel, "wide", "", 1, 8, amqp.Table{"large": string(make([]byte, size))})
			if via == "transaction" {
				n.must(n.TxCommit())
			}
			// This is a unit of the journal, whose commit takes all that is unwritten.
			n.declare("another", nil)
			for i := range queues {
				n.awaitReady(fmt.Sprint("q", i), 1)
			}
			n.stop()
			if largest, written := n.commits(); largest > tightCommitBytes || written < queues*size {
				t.Errorf("commits had up to %d bytes and %d in all, want every copy, and at most %d at once", largest, written, tightCommitBytes)
			}
		})
	}
}

func TestOwnWorkWaitsForTheDiskAlarm(t *testing.T) {
	const queues, count, size = 3, 3000, 1000
	for _, via := range []string{"dead letter", "delay"} {
		t.Run(via, func(t *testing.T) {
			n := startTightNode(t, vfs.NewMem(), ampleFree)
			n.fanOut(queues, nil)
			n.stage(via, count, size)
			n.setFree(shortFree)
			n.clock.Advance(2 * time.Hour)
			n.awaitWaiting(via)
			n.stop()
			n.start()
			n.awaitWaiting(via)
			n.stop()
			if _, written := n.commits(); written > 2*count*size {
				t.Errorf("%d bytes were written, for %d bytes of messages", written, count*size)
			}
			n.start()
			if ready := n.status("q0").Ready; ready != 0 {
				t.Errorf("%d messages moved under the alarm", ready)
			}
			n.setFree(ampleFree)
			for i := range queues {
				n.wantBodies(fmt.Sprint("q", i), count, size)
			}
		})
	}
}

func TestConsumersCanDrainWhatFillsTheDisk(t *testing.T) {
	const count, size = 3000, 1000
	for _, via := range []string{"dead letter", "delay"} {
		t.Run(via, func(t *testing.T) {
			n := startTightNode(t, vfs.NewMem(), ampleFree)
			n.fanOut(1, nil)
			n.stage(via, count, size)
			n.setFree(shortFree)
			n.clock.Advance(2 * time.Hour)
			n.awaitWaiting(via)
			n.wantBodies("q0", count, size)
		})
	}
}

func TestRepairMakesNoCopiesUnderAnAlarm(t *testing.T) {
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	n.fanOut(2, nil)
	n.stage("repair", 10, 80)
	n.setFree(shortFree)
	if refused, left := n.moveToFanout(), n.status("dying").Ready; refused != 10 || left != 10 {
		t.Errorf("%d were refused and %d are left, want all 10", refused, left)
	}
	n.must(n.QueueUnbind("q1", "", "wide", nil))
	n.moveToFanout()
	n.wantBodies("q0", 10, 80)
}

func TestTracesAndEventsKeepOffAShortDisk(t *testing.T) {
	const count, size = 300, 10_000
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	for name, exchange := range map[string]string{"traces": vhost.TraceExchange, "events": vhost.EventExchange} {
		n.declare(name, nil)
		n.must(n.QueueBind(name, "#", exchange, false, nil))
	}
	n.declare("q", nil)
	n.send(n.Channel, "", "q", count, size, nil)
	n.awaitReady("q", count)
	_, err := n.insides.Topology.Do("", topology.PutVHost{Name: "/", Tracing: new(true)})
	n.must(err)
	v := n.insides.Topology.VHost("/")
	n.setFree(shortFree)
	for range count {
		_, _, err := n.Get("q", true)
		n.must(err)
	}
	if bytes := n.status("traces").ReadyBytes; bytes == 0 || bytes > 1<<20+size {
		t.Errorf("%d bytes of traces were kept under the alarm", bytes)
	}
	announce := func() int64 {
		before := n.status("events").Ready
		for range 20_000 {
			publish.Announce(v, vhost.NewEvent("something"), time.Now())
		}
		return n.status("events").Ready - before
	}
	if kept := announce(); kept != 20_000 {
		t.Errorf("%d events were kept under the alarm, want all", kept)
	}
	n.setFree(fullFree)
	if kept := announce(); kept != 0 {
		t.Errorf("%d events joined a backlog on a full disk", kept)
	}
}

func TestDeletedQueueSendsItsLettersUnderAnAlarm(t *testing.T) {
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	n.fanOut(1, nil)
	n.stage("dead letter", 100, 80)
	n.setFree(shortFree)
	n.clock.Advance(2 * time.Hour)
	n.await("all have died", func() bool { return n.status("dying").Dead == 100 })
	_, err := n.QueueDelete("dying", false, false, false)
	n.must(err)
	n.wantBodies("q0", 100, 80)
}

func TestCycleThroughAFanoutStopsAtTheAlarmAndCanBeEnded(t *testing.T) {
	const queues = 12
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	n.fanOut(queues, amqp.Table{"x-dead-letter-exchange": "wide", "x-message-ttl": 0})
	dead := func() (sum int64) {
		for i := range queues {
			sum += n.status(fmt.Sprint("q", i)).Dead
		}
		return sum
	}
	n.send(n.Channel, "wide", "", 1, 8, nil)
	n.await("the letters have multiplied", func() bool { return dead() > 20_000 })
	n.setFree(fullFree)
	n.stop()
	_, before := n.commits()
	n.start()
	n.declare("another", nil)
	if _, written := n.commits(); written-before > 64<<10 {
		t.Errorf("a start on a full disk wrote %d bytes", written-before)
	}
	n.must(n.ExchangeDelete("wide", false, false))
	n.await("the letters are gone", func() bool { return dead() == 0 })
	if largest, _ := n.commits(); largest > tightCommitBytes {
		t.Errorf("a commit had %d bytes, want at most %d", largest, tightCommitBytes)
	}
}

// The transaction takes a task, and gives each of three queues small messages and a large one.
func TestLargeTransactionIsWholeAfterACutAtAnyCommit(t *testing.T) {
	const queues, count, size, largeSize = 3, 1500, 400, 1200_000
	files := vfs.NewCrashableMem()
	n := startTightNode(t, files, ampleFree)
	n.fanOut(queues, nil)
	n.declare("tasks", nil)
	n.must(n.Tx())
	n.send(n.Channel, "", "tasks", 1, 8, nil)
	n.must(n.TxCommit())
	task, _, err := n.Get("tasks", false)
	n.must(err)
	n.must(task.Ack(false))
	n.send(n.Channel, "wide", "", count, size, nil)
	n.send(n.Channel, "wide", "", 1, largeSize, nil)

	images := []*vfs.MemFS{files.CrashClone(vfs.CrashCloneCfg{})}
	n.mu.Lock()
	n.afterCommit = func() { images = append(images, files.CrashClone(vfs.CrashCloneCfg{})) }
	n.mu.Unlock()
	n.must(n.TxCommit())
	n.stop()
	if len(images) < 4 {
		t.Fatalf("the transaction took only %d commits", len(images)-1)
	}

	wantWholeOrAbsent := func(t *testing.T, image *vfs.MemFS) (whole bool) {
		after := startTightNode(t, image, ampleFree)
		whole = after.status("tasks").Ready == 0
		for i := range queues {
			if got := after.status(fmt.Sprint("q", i)).Ready; whole && got != count+1 || !whole && got != 0 {
				t.Fatalf("q%d has %d messages, and the task is done: %t", i, got, whole)
			}
		}
		for i := 0; whole && i <= count; i++ {
			want := numberedBody(i, size)
			if i == count {
				want = numberedBody(0, largeSize)
			}
			d, _, err := after.Get("q1", true)
			if err != nil || !bytes.Equal(d.Body, want) {
				t.Fatalf("message %d has %d bytes that start with %.8q: %v", i, len(d.Body), d.Body, err)
			}
		}
		return whole
	}
	wholes := 0
	for i, image := range images {
		salvaged := checkAndSalvage(t, image)
		t.Run(strconv.Itoa(i), func(t *testing.T) {
			whole := wantWholeOrAbsent(t, image)
			if wantWholeOrAbsent(t, salvaged) != whole {
				t.Error("a salvage changed whether the transaction is there")
			}
			if whole {
				wholes++
			} else if wholes > 0 {
				t.Error("the transaction is absent, though it was there after an earlier cut")
			}
		})
	}
	if wholes < 3 || wholes == len(images) {
		t.Errorf("the transaction is whole after %d of %d cuts", wholes, len(images))
	}
}

// checkAndSalvage requires that a check finds nothing wrong, and returns a salvaged copy.
func checkAndSalvage(t *testing.T, image *vfs.MemFS) *vfs.MemFS {
	dir, to := filepath.Join(t.TempDir(), "data"), filepath.Join(t.TempDir(), "salvaged")
	if _, err := vfs.Clone(image, vfs.Default, "/data", dir, vfs.CloneSkip(func(name string) bool { return filepath.Base(name) == "RESERVE" })); err != nil {
		t.Fatal(err)
	}
	report, err := persist.Salvage(dir, to, &topology.Catalog{}, nil)
	if err != nil || len(report.Problems) > 0 {
		t.Fatalf("the check found %v: %v", report.Problems, err)
	}
	salvaged := vfs.NewMem()
	if _, err := vfs.Clone(vfs.Default, salvaged, to, "/data"); err != nil {
		t.Fatal(err)
	}
	return salvaged
}

func TestCommittedTransactionWaitsForTheDiskThroughARestart(t *testing.T) {
	const count, size = 3000, 1000
	n := startTightNode(t, vfs.NewMem(), ampleFree)
	n.fanOut(1, nil)
	n.must(n.Tx())
	n.send(n.Channel, "wide", "", count, size, nil)
	n.declare("all has arrived", nil)
	n.setFree(shortFree)
	answer := make(chan error, 1)
	go func(ch *amqp.Channel) { answer <- ch.TxCommit() }(n.Channel)
	n.await("the transaction is committed", func() bool {
		chunks, _ := n.insides.Store.Chunks()
		n.insides.Store.UnpinChunks(chunks)
		return len(chunks) > 0
	})
	n.stop()
	if <-answer == nil {
		t.Error("the commit was answered before its queue had the messages")
	}
	n.start()
	if ready := n.status("q0").Ready; ready != 0 {
		t.Errorf("%d messages moved under the alarm", ready)
	}
	n.wantBodies("q0", count, size)
}
