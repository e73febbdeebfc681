package main

import (
	"flag"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl"
)

// trio is three processes in a cluster, and what their clients have seen.
type trio struct {
	t        *testing.T
	dir      string
	peers    []string
	nodes    [3]*node
	programs [3]string
	// within runs f where node i's loopback is.
	within func(i int, f func())

	mu        sync.Mutex
	confirmed map[string]bool
	consumed  map[string]bool
}

var portsTaken atomic.Int32

// ownAddress is for what needs a fixed one, and differs at each call. All of 127/8 is loopback, so each test process takes its own host.
func ownAddress() string {
	return fmt.Sprintf("127.%d.%d.%d:%d", 1+os.Getpid()>>16, byte(os.Getpid()>>8), byte(os.Getpid()), 24000+portsTaken.Add(1))
}

func startTrio(t *testing.T) *trio {
	return startTrioAt(t, []string{ownAddress(), ownAddress(), ownAddress()}, func(_ int, f func()) { f() })
}

func startTrioAt(t *testing.T, peers []string, within func(int, func())) *trio {
	c := newTrio(t, peers, within)
	c.startAll()
	return c
}

func newTrio(t *testing.T, peers []string, within func(int, func())) *trio {
	c := &trio{t: t, dir: t.TempDir(), peers: peers, within: within, confirmed: map[string]bool{}, consumed: map[string]bool{}}
	must(t, os.WriteFile(filepath.Join(c.dir, "secret"), []byte("a secret of this test"), 0o600))
	t.Cleanup(func() {
		for i, n := range c.nodes {
			if t.Failed() && n != nil {
				t.Logf("n%d said:\n%s", i, &n.output)
			}
		}
	})
	c.programs = [3]string{os.Args[0], os.Args[0], os.Args[0]}
	return c
}

func (c *trio) startAll() {
	var starting sync.WaitGroup
	for i := range c.nodes {
		starting.Go(func() { c.start(i) })
	}
	if starting.Wait(); c.t.Failed() {
		c.t.FailNow()
	}
}

func (c *trio) launch(i int) {
	name := fmt.Sprint("n", i)
	c.within(i, func() {
		c.nodes[i] = launchProgram(c.t, c.programs[i], "serve", "--node", name, "--data-dir", filepath.Join(c.dir, name), "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
			"--cluster-listen", c.peers[i], "--cluster-peers", strings.Join(c.peers, ","), "--cluster-secret-file", filepath.Join(c.dir, "secret"))
	})
}

func (c *trio) start(i int) {
	if c.launch(i); !c.nodes[i].ready {
		c.t.Errorf("n%d did not start:\n%s", i, &c.nodes[i].output)
	}
}

func (c *trio) client(i int) (made client) {
	c.within(i, func() { made = c.nodes[i].client() })
	return made
}

// lead has a node lead the queues, once its replicas are in sync.
func (c *trio) lead(i int, queues ...string) {
	c.t.Helper()
	name := fmt.Sprint("n", i)
	for _, queue := range queues {
		await(c.t, name+" leads "+queue, func() bool {
			return runTool(ctl.Ctl, []string{"--data-dir", filepath.Join(c.dir, name), "move_leader", queue, name}, io.Discard, io.Discard) == 0
		})
	}
}

func (c *trio) note(in map[string]bool, body string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	in[body] = true
}

const burstSize = 20

// traffic is a publisher and a consumer on one node.
type traffic struct {
	acks, nacks, deliveries atomic.Int64
	longestWait             atomic.Int64
	stopping                atomic.Bool
	stopped                 chan struct{}
	publisher, consumer     client
}

func (c *trio) load(on, publisher int) *traffic {
	f := &traffic{publisher: c.client(on), consumer: c.client(on), stopped: make(chan struct{})}
	must(c.t, f.consumer.Qos(20, 0, false))
	deliveries, err := f.consumer.Consume("work", "", false, false, false, false, nil)
	must(c.t, err)
	go func() {
		for d := range deliveries {
			c.note(c.consumed, string(d.Body))
			f.deliveries.Add(1)
			_ = d.Ack(false) // its node may be dead
		}
	}()
	go func() {
		defer close(f.stopped)
		pace := time.NewTicker(10 * time.Millisecond)
		defer pace.Stop()
		for number := 0; !f.stopping.Load() && !f.publisher.IsClosed(); <-pace.C {
			sent, burst := time.Now(), map[string]*amqp.DeferredConfirmation{}
			for range burstSize {
				number++
				body := fmt.Sprint(publisher, number)
				if confirm, err := f.publisher.PublishWithDeferredConfirm("amq.fanout", "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(body)}); err == nil {
					burst[body] = confirm
				}
			}
			for body, confirm := range burst {
				if confirm.Wait() {
					c.note(c.confirmed, body)
					f.acks.Add(1)
				} else {
					f.nacks.Add(1)
				}
			}
			f.longestWait.Store(max(f.longestWait.Load(), int64(time.Since(sent))))
		}
	}()
	return f
}

func (c *trio) awaitProgress(all ...*traffic) {
	c.t.Helper()
	for _, f := range all {
		acks, deliveries := f.acks.Load(), f.deliveries.Load()
		await(c.t, "a node's publisher goes on", func() bool { return f.acks.Load() > acks+50 })
		await(c.t, "a node's consumer goes on", func() bool { return f.deliveries.Load() > deliveries+50 })
	}
}

// loadAll sends every message to two queues, of which "work" is consumed.
func (c *trio) loadAll() (on [3]*traffic) {
	for i, name := range []string{"work", "kept"} {
		admin := c.client(i)
		admin.declare(name, nil)
		must(c.t, admin.QueueBind(name, "", "amq.fanout", false, nil))
	}
	for i := range on {
		on[i] = c.load(i, i)
	}
	return on
}

var nodeFaults = flag.Int("node-faults", 2, "how many nodes are killed or frozen in turn; with 6, each meets both")

func TestClusterSurvivesTheDeathAndFreezingOfEachNode(t *testing.T) {
	t.Parallel()
	c := startTrio(t)
	on := c.loadAll()
	for round := range *nodeFaults {
		c.awaitProgress(on[:]...)
		i, freeze := round%3, round%2 == 1
		a, b := on[(i+1)%3], on[(i+2)%3]
		c.lead(i, "work", "kept")
		a.longestWait.Store(0)
		if freeze {
			must(t, c.nodes[i].cmd.Process.Signal(syscall.SIGSTOP))
			c.awaitProgress(a, b)
			must(t, c.nodes[i].cmd.Process.Signal(syscall.SIGCONT))
		} else {
			c.nodes[i].kill()
			c.awaitProgress(a, b)
			if c.start(i); t.Failed() {
				return
			}
			on[i] = c.load(i, len(on)+round)
		}
		t.Logf("node %d, frozen %v: another's confirms waited up to %v", i, freeze, time.Duration(a.longestWait.Load()))
	}
	c.audit(on)
}

// audit stops the load, and reads the kept queue from each replica.
func (c *trio) audit(on [3]*traffic) {
	c.awaitProgress(on[:]...)
	for _, f := range on {
		f.stopping.Store(true)
		<-f.stopped
	}
	await(c.t, "every confirmed message is consumed", func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		for body := range c.confirmed {
			if !c.consumed[body] {
				return false
			}
		}
		return true
	})
	first := c.readKept(0)
	for i := 1; i < len(c.nodes); i++ {
		if other := c.readKept(i); !slices.Equal(first, other) {
			c.t.Errorf("node %d has %d messages, which are not the %d of node 0", i, len(other), len(first))
		}
	}
}

func (c *trio) readKept(i int) (bodies []string) {
	c.lead(i, "kept")
	reader := c.client(i)
	count, last, missing := reader.count("kept"), map[int]int{}, len(c.confirmed)
	deliveries, err := reader.Consume("kept", "", false, false, false, false, nil)
	must(c.t, err)
	for range count {
		select {
		case d := <-deliveries:
			var publisher, number int
			if _, err := fmt.Sscan(string(d.Body), &publisher, &number); err != nil || number <= last[publisher] {
				c.t.Fatalf("%q comes after number %d", d.Body, last[publisher])
			}
			bodies = append(bodies, string(d.Body))
			if last[publisher] = number; c.confirmed[string(d.Body)] {
				missing--
			}
		case <-time.After(patience):
			c.t.Fatal("the queue stops short of its count")
		}
	}
	if missing > 0 {
		c.t.Errorf("%d of %d confirmed messages are lost", missing, len(c.confirmed))
	}
	must(c.t, reader.Close())
	again := c.client(i)
	await(c.t, "the messages are back", func() bool { return again.count("kept") >= count })
	return bodies
}
