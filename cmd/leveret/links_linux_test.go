package main

import (
	"encoding/json"
	"flag"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

var linkKills = flag.Int("link-kills", 2, "how many times each test of links kills a node")

// end is a single node that comes back at the same address.
type end struct {
	*node
	dir, address string
}

func startEnd(t *testing.T) *end {
	e := &end{node: &node{t: t}, dir: t.TempDir(), address: ownAddress()}
	e.start()
	return e
}

func (e *end) start() {
	if e.node = launchWith(e.t, "serve", "--data-dir", e.dir, "--amqp-listen", e.address, "--http-listen", "127.0.0.1:0"); !e.ready {
		e.t.Fatalf("the node did not start:\n%s", &e.output)
	}
}

// shovelAt has a node move the queue name to name.out, and gives the source that queue.
func shovelAt(runner *node, name string, source *end, from, to string) {
	c := source.client()
	c.declare(name, nil)
	must(c.t, c.QueueBind(name, "", "amq.fanout", false, nil))
	runner.api("PUT", "parameters/shovel/%2F/"+name, fmt.Sprintf(
		`{"value":{"src-uri":"amqp://%s","dest-uri":"amqp://%s","src-queue":%q,"dest-queue":"%[3]s.out","reconnect-delay":0.05}}`, from, to, name))
}

// feed publishes numbers to a source for as long as it can, and notes those that are confirmed.
type feed struct {
	burst     int // each 10 ms
	confirmed []int
	stopping  atomic.Bool
	stopped   chan struct{}
}

func startFeed(source *end, burst int) *feed {
	f, address := &feed{burst: burst, stopped: make(chan struct{})}, source.address
	go func() {
		defer close(f.stopped)
		pace := time.NewTicker(10 * time.Millisecond)
		defer pace.Stop()
		for next := 0; !f.stopping.Load(); <-pace.C {
			if conn, err := amqp.Dial("amqp://" + address); err == nil {
				next = f.publish(conn, next, pace.C)
				_ = conn.Close() // its node may be dead
			}
		}
	}()
	return f
}

func (f *feed) publish(conn *amqp.Connection, next int, pace <-chan time.Time) int {
	ch, err := conn.Channel()
	if err == nil {
		err = ch.Confirm(false)
	}
	for ; err == nil && !f.stopping.Load(); <-pace {
		burst := map[int]*amqp.DeferredConfirmation{}
		for ; len(burst) < f.burst && err == nil; next++ {
			burst[next], err = ch.PublishWithDeferredConfirm("amq.fanout", "", false, false, amqp.Publishing{DeliveryMode: amqp.Persistent, Body: []byte(strconv.Itoa(next))})
		}
		for number, confirm := range burst {
			if confirm != nil && confirm.Wait() {
				f.confirmed = append(f.confirmed, number)
			}
		}
	}
	return next
}

// audit ends the feed, and finds all that it had confirmed at the target.
func (f *feed) audit(target *node, names ...string) {
	f.stopping.Store(true)
	<-f.stopped
	for _, name := range names {
		c, missing, arrived := target.client(), map[string]bool{}, 0
		for _, number := range f.confirmed {
			missing[strconv.Itoa(number)] = true
		}
		deliveries, err := c.Consume(name+".out", "", true, false, false, false, nil)
		must(c.t, err)
		for ; len(missing) > 0; arrived++ {
			select {
			case d, open := <-deliveries:
				if delete(missing, string(d.Body)); !open {
					c.t.Fatal("the target closed")
				}
			case <-time.After(patience):
				c.t.Fatalf("link %s has lost %d of %d confirmed messages", name, len(missing), len(f.confirmed))
			}
		}
		c.t.Logf("link %s: all %d confirmed messages are among %d that arrived", name, len(f.confirmed), arrived)
	}
}

type linkStatus struct {
	Name, Node, State string
	Forwarded         int
}

func (n *node) links() (all []linkStatus) {
	must(n.t, json.Unmarshal([]byte(n.api("GET", "links", "")), &all))
	return all
}

// awaitBusyLinks returns when each link has run for a while, and their nodes, in order, are as wanted.
func (n *node) awaitBusyLinks(placed func(nodes []string) bool) {
	n.t.Helper()
	least := map[string]int{}
	var last []linkStatus
	defer func() {
		if n.t.Failed() {
			n.t.Logf("the links were last %+v, and had forwarded at least %v", last, least)
		}
	}()
	await(n.t, "the links are in place and busy", func() bool {
		nodes, busy := []string{}, true
		last = n.links()
		for _, l := range last {
			if before, seen := least[l.Name]; !seen || l.Forwarded < before {
				least[l.Name] = l.Forwarded
			}
			nodes, busy = append(nodes, l.Node), busy && l.State == "running" && l.Forwarded > least[l.Name]+200
		}
		slices.Sort(nodes)
		return busy && placed(nodes)
	})
}

func TestShovelsLoseNothingWhenEitherEndIsKilled(t *testing.T) {
	t.Parallel()
	source, target := startEnd(t), startEnd(t)
	shovelAt(source.node, "push", source, "", target.address)
	shovelAt(target.node, "pull", source, source.address, "")
	f, ends := startFeed(source, 500), []*end{source, target}
	for round := range *linkKills {
		for _, e := range ends {
			e.awaitBusyLinks(func(nodes []string) bool { return len(nodes) == 1 })
		}
		ends[round%2].kill()
		ends[round%2].start()
	}
	f.audit(target.node, "push", "pull")
}

func TestShovelsSpreadOverAClusterAndOutliveTheirNodes(t *testing.T) {
	t.Parallel()
	c, source, names := startTrio(t), startEnd(t), []string{"a", "b", "c"}
	for _, name := range names {
		shovelAt(c.nodes[0], name, source, source.address, "")
	}
	f, watcher := startFeed(source, 25), source.client()
	consumers := func() (total int) {
		for _, name := range names {
			q, err := watcher.QueueDeclarePassive(name, false, false, false, false, nil)
			if must(t, err); q.Consumers > 1 {
				t.Errorf("shovel %s runs %d times", name, q.Consumers)
			}
			total += q.Consumers
		}
		return total
	}
	even := func(nodes []string) bool { return consumers() == 3 && len(slices.Compact(nodes)) == 3 }
	without := func(i int) func([]string) bool {
		return func(nodes []string) bool {
			return consumers() == 3 && !slices.Contains(nodes, fmt.Sprint("n", i)) && len(slices.Compact(nodes)) == 2
		}
	}
	for round := range *linkKills - 1 {
		i := round % 3
		c.nodes[i].awaitBusyLinks(even)
		c.nodes[i].kill()
		c.nodes[(i+1)%3].awaitBusyLinks(without(i))
		if c.start(i); t.Failed() {
			return
		}
	}
	c.nodes[2].awaitBusyLinks(even)
	c.nodes[0].api("POST", "nodes/n1/drain", "")
	c.nodes[1].awaitBusyLinks(without(1))

	c.nodes[1].kill()
	c.nodes[2].kill()
	await(t, "a node without a majority stops its links", func() bool { return consumers() == 0 })
	if c.start(2); !t.Failed() {
		c.nodes[0].awaitBusyLinks(without(1))
		f.audit(c.nodes[0], names...)
	}
}
