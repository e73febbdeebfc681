package main

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// startReleasedTrio needs the program of the last release, which `make upgrade` builds.
func startReleasedTrio(t *testing.T) (c *trio, released string) {
	released = os.Getenv("LEVERET_RELEASED")
	if released == "" {
		t.Skip("LEVERET_RELEASED does not name the released program")
	}
	c = newTrio(t, []string{ownAddress(), ownAddress(), ownAddress()}, func(_ int, f func()) { f() })
	c.programs = [3]string{released, released, released}
	c.startAll()
	return c, released
}

func (c *trio) format(i int) string {
	line, err := os.ReadFile(filepath.Join(c.dir, fmt.Sprint("n", i), "FORMAT"))
	must(c.t, err)
	return string(line)
}

// largeBodies sends and reads bodies that travel apart from their messages, through every node.
type largeBodies struct {
	*trio
	sent int
}

func (*largeBodies) body(number int) []byte {
	return bytes.Repeat(fmt.Appendf(nil, "%8d", number), 150_000)
}

func (l *largeBodies) exchange(leader int) {
	l.lead(leader, "large")
	for i := range l.nodes {
		must(l.t, l.client(i).send("", "large", amqp.Publishing{Body: l.body(l.sent)}))
		l.sent++
	}
	for i := range l.nodes {
		reader := l.client(i)
		for number := range l.sent {
			d, found, err := reader.Get("large", false)
			must(l.t, err)
			if !found || !bytes.Equal(d.Body, l.body(number)) {
				l.t.Fatalf("node %d gives %d bytes that start with %.8q as large message %d", i, len(d.Body), d.Body, number)
			}
		}
		must(l.t, reader.Close())
	}
}

func TestUpgradeNodeByNodeUnderLoad(t *testing.T) {
	c, released := startReleasedTrio(t)
	upgraded := os.Args[0]
	on := c.loadAll()
	c.client(0).declare("large", nil)
	large := largeBodies{trio: c}
	large.exchange(0)

	steps := []struct {
		node    int
		program string
	}{{0, upgraded}, {1, upgraded}, {0, released}, {0, upgraded}, {2, upgraded}}
	for round, step := range steps {
		for i := range c.nodes {
			if format := c.format(i); format != "leveret store 1\n" {
				t.Fatalf("while a released node is a member, node %d has the format %q", i, format)
			}
		}
		c.awaitProgress(on[:]...)
		c.nodes[step.node].stop()
		c.programs[step.node] = step.program
		if c.start(step.node); t.Failed() {
			return
		}
		on[step.node] = c.load(step.node, len(on)+round)
		c.lead(step.node, "work", "kept")
		large.exchange(step.node)
		c.awaitProgress(on[:]...)
	}

	for i := range c.nodes {
		await(t, "the cluster's level rises", func() bool { return c.format(i) == "leveret store 2\n" })
	}
	large.exchange(1)
	c.audit(on)

	c.nodes[0].stop()
	c.programs[0] = released
	c.launch(0)
	c.nodes[0].wantFailure("it is in format 2")
}

// The release cannot start on these folders.
func TestUpgradeOfAClusterThatStoppedWithASubscriber(t *testing.T) {
	c, _ := startReleasedTrio(t)
	subscriber := c.client(0)
	q, err := subscriber.QueueDeclare("", false, true, true, false, nil)
	must(t, err)
	must(t, subscriber.QueueBind(q.Name, "", "amq.fanout", false, nil))
	subscriber.declare("orders", nil)
	subscriber.publish("orders", "paid")
	for i, n := range c.nodes {
		n.kill()
		c.programs[i] = os.Args[0]
	}
	c.startAll()
	c.lead(1, "orders")
	if d := c.client(1).next("orders"); string(d.Body) != "paid" {
		t.Errorf("the queue has %q", d.Body)
	}
}
