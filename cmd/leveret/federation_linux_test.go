package main

import (
	"fmt"
	"slices"
	"strconv"
	"sync"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// federateAt has the queues exchange.out and queue.out get all that the
// source's amq.fanout does: one by a federated exchange, the other as a federated queue.
func federateAt(runner *node, source *end) {
	up, down := source.client(), runner.client()
	up.declare("in", nil)
	must(up.t, up.QueueBind("in", "", "amq.fanout", false, nil))
	for name, pattern := range map[string]string{"exchange": "amq.fanout", "queue": "queue.out"} {
		down.declare(name+".out", nil)
		runner.api("PUT", "parameters/federation-upstream/%2F/"+name, fmt.Sprintf(`{"value":{"uri":"amqp://%s","queue":"in","reconnect-delay":0.05}}`, source.address))
		runner.api("PUT", "policies/%2F/"+name, fmt.Sprintf(`{"pattern":%q,"definition":{"federation-upstream":%q}}`, pattern, name))
	}
	must(down.t, down.QueueBind("exchange.out", "", "amq.fanout", false, nil))
	await(up.t, "the binding is upstream", func() bool {
		return source.api("GET", "exchanges/%2F/amq.fanout/bindings/source?columns=destination_type&sort=destination_type", "") ==
			`[{"destination_type":"exchange"},{"destination_type":"queue"}]`
	})
}

// workers consume from queue.out, which is what makes its link pull.
type workers struct {
	mu   sync.Mutex
	seen map[string]bool
}

// joinAt adds one, who works until the node dies or leave is called.
func (w *workers) joinAt(n *node) (leave func()) {
	c := n.client()
	must(c.t, c.Qos(1000, 0, false))
	deliveries, err := c.Consume("queue.out", "", false, false, false, false, nil)
	must(c.t, err)
	go func() {
		for d := range deliveries {
			w.note(d)
		}
	}()
	return func() { _ = c.Close() } // its node may be dead
}

func (w *workers) note(d amqp.Delivery) {
	w.mu.Lock()
	w.seen[string(d.Body)] = true
	w.mu.Unlock()
	_ = d.Ack(false) // otherwise it comes again
}

// audit is for a feed that has ended.
func (w *workers) audit(t *testing.T, f *feed) {
	missing := slices.Clone(f.confirmed)
	await(t, "the federated queue has had every confirmed message", func() bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		missing = slices.DeleteFunc(missing, func(number int) bool { return w.seen[strconv.Itoa(number)] })
		return len(missing) == 0
	})
	t.Logf("the federated queue has had all %d confirmed messages", len(f.confirmed))
}

func TestFederationLosesNothingWhenEitherEndIsKilled(t *testing.T) {
	t.Parallel()
	source, target := startEnd(t), startEnd(t)
	federateAt(target.node, source)
	f, w := startFeed(source, 200), &workers{seen: map[string]bool{}}
	w.joinAt(target.node)
	for round := range *linkKills {
		target.awaitBusyLinks(func(nodes []string) bool { return len(nodes) == 2 })
		victim := []*end{source, target}[round%2]
		victim.kill()
		if victim.start(); victim == target {
			w.joinAt(target.node)
		}
	}
	f.audit(target.node, "exchange")
	w.audit(t, f)
}

func TestFederationOutlivesTheNodesOfItsLinks(t *testing.T) {
	t.Parallel()
	c, source := startTrio(t), startEnd(t)
	federateAt(c.nodes[0], source)
	nodeOf := func(asked int, name string) (i int) {
		await(t, "the link runs", func() bool {
			return slices.ContainsFunc(c.nodes[asked].links(), func(l linkStatus) bool {
				_, err := fmt.Sscanf(l.Node, "n%d", &i)
				return err == nil && l.Name == name && l.State == "running"
			})
		})
		return i
	}
	watcher := source.client()
	awaitPulling := func(consumers int) {
		t.Helper()
		await(t, fmt.Sprint("the source's queue has consumers: ", consumers), func() bool {
			q, err := watcher.QueueDeclarePassive("in", false, false, false, false, nil)
			return err == nil && q.Consumers == consumers
		})
	}

	// The link, the queue's leader and the consumer each have a node of their own.
	w, at := &workers{seen: map[string]bool{}}, nodeOf(0, "queue")
	c.lead((at+1)%3, "queue.out")
	leave := w.joinAt(c.nodes[(at+2)%3])
	awaitPulling(1)
	leave()
	awaitPulling(0)

	f := startFeed(source, 25)
	for round := range *linkKills {
		victim := nodeOf(0, []string{"queue", "exchange"}[round%2])
		witness := c.nodes[(victim+1)%3]
		leave = w.joinAt(witness)
		witness.awaitBusyLinks(func(nodes []string) bool { return len(nodes) == 2 })
		c.nodes[victim].kill()
		witness.awaitBusyLinks(func(nodes []string) bool { return !slices.Contains(nodes, fmt.Sprint("n", victim)) })
		if c.start(victim); t.Failed() {
			return
		}
		leave()
	}
	w.joinAt(c.nodes[0])
	f.audit(c.nodes[0], "exchange")
	w.audit(t, f)
}
