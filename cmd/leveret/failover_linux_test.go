package main

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// trio is three processes in a cluster, and what their clients have seen.
type trio struct {
	t     *testing.T
	dir   string
	peers []string
	nodes [3]*node

	mu        sync.Mutex
	confirmed map[string]bool
	consumed  map[string]bool
}

func startTrio(t *testing.T) *trio {
	c := &trio{t: t, dir: t.TempDir(), confirmed: map[string]bool{}, consumed: map[string]bool{}}
	must(t, os.WriteFile(filepath.Join(c.dir, "secret"), []byte("a secret of this test"), 0o600))
	for i := range c.nodes {
		// Peers need fixed addresses. All of 127/8 is loopback, so each test process takes its own.
		c.peers = append(c.peers, fmt.Sprintf("127.%d.%d.%d:%d", 1+os.Getpid()>>16, byte(os.Getpid()>>8), byte(os.Getpid()), 25901+i))
	}
	var starting sync.WaitGroup
	for i := range c.nodes {
		starting.Go(func() { c.start(i) })
	}
	if starting.Wait(); t.Failed() {
		t.FailNow()
	}
	return c
}

func (c *trio) start(i int) {
	name := fmt.Sprint("n", i)
	c.nodes[i] = launchWith(c.t, "serve", "--node", name, "--data-dir", filepath.Join(c.dir, name), "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
		"--cluster-listen", c.peers[i], "--cluster-peers", strings.Join(c.peers, ","), "--cluster-secret-file", filepath.Join(c.dir, "secret"))
	if !c.nodes[i].ready {
		c.t.Errorf("%s did not start:\n%s", name, &c.nodes[i].output)
	}
}

func (c *trio) note(in map[string]bool, body string) {
	c.mu.Lock()
	defer c.mu.Unlock()
	in[body] = true
}

// traffic is a publisher and a consumer on one node.
type traffic struct {
	acks, deliveries    atomic.Int64
	longestWait         atomic.Int64
	stopping            atomic.Bool
	stopped             chan struct{}
	publisher, consumer client
}

func (c *trio) load(on *node, publisher int) *traffic {
	f := &traffic{publisher: on.client(), consumer: on.client(), stopped: make(chan struct{})}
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
			for range 5 {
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
		await(c.t, "a node's clients go on", func() bool { return f.acks.Load() > acks+50 && f.deliveries.Load() > deliveries+50 })
	}
}

func TestClusterSurvivesTheDeathAndFreezingOfEachNode(t *testing.T) {
	c := startTrio(t)
	for i, name := range []string{"work", "kept"} {
		admin := c.nodes[i].client()
		admin.declare(name, nil)
		must(t, admin.QueueBind(name, "", "amq.fanout", false, nil))
	}
	var on [3]*traffic
	for i := range on {
		on[i] = c.load(c.nodes[i], i)
	}
	for round := range 6 {
		c.awaitProgress(on[:]...)
		i, freeze := round%3, round >= 3
		a, b := on[(i+1)%3], on[(i+2)%3]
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
			on[i] = c.load(c.nodes[i], len(on)+round)
		}
		t.Logf("node %d, frozen %v: another's confirms waited up to %v", i, freeze, time.Duration(a.longestWait.Load()))
	}
	c.awaitProgress(on[:]...)
	for _, f := range on {
		f.stopping.Store(true)
		<-f.stopped
	}
	c.audit()
}

func (c *trio) audit() {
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
	reader := c.nodes[0].client()
	count, last, missing := reader.count("kept"), map[int]int{}, len(c.confirmed)
	deliveries, err := reader.Consume("kept", "", true, false, false, false, nil)
	must(c.t, err)
	for range count {
		select {
		case d := <-deliveries:
			var publisher, number int
			if _, err := fmt.Sscan(string(d.Body), &publisher, &number); err != nil || number <= last[publisher] {
				c.t.Fatalf("%q comes after number %d", d.Body, last[publisher])
			}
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
}
