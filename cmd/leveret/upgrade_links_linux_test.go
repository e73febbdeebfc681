package main

import (
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	amqp "github.com/rabbitmq/amqp091-go"
)

// linkQueues returns the names of those that links have declared, with a mark on each that expires.
func (n *node) linkQueues() (names []string) {
	var queues []struct {
		Name      string
		Arguments map[string]any
	}
	must(n.t, json.Unmarshal([]byte(n.api("GET", "queues", "")), &queues))
	for _, q := range queues {
		if q.Arguments["x-expires"] != nil {
			q.Name += " expires"
		}
		if strings.Contains(q.Name, ": ") {
			names = append(names, q.Name)
		}
	}
	return names
}

func TestUpgradeKeepsLinksAndTheirBacklogs(t *testing.T) {
	c, released := startReleasedTrio(t)
	source := startEnd(t)
	c.client(0).declare("federated.out", nil)
	must(t, c.client(0).QueueBind("federated.out", "", "amq.fanout", false, nil))
	c.nodes[0].api("PUT", "parameters/federation-upstream/%2F/u", fmt.Sprintf(`{"value":{"uri":"amqp://%s"}}`, source.address))
	c.nodes[0].api("PUT", "policies/%2F/p", `{"pattern":"^amq.fanout$","definition":{"federation-upstream":"u"}}`)
	c.nodes[0].api("PUT", "parameters/shovel/%2F/s", fmt.Sprintf(
		`{"value":{"src-uri":"amqp://%s","src-exchange":"amq.fanout","dest-uri":"amqp://","dest-queue":"shovelled.out"}}`, source.address))
	awaitRunning := func() {
		await(t, "both links run", func() bool {
			return len(slices.DeleteFunc(c.nodes[1].links(), func(l linkStatus) bool { return l.State != "running" })) == 2
		})
	}
	awaitRunning()
	before := source.linkQueues()
	f := startFeed(source, 2)

	for _, step := range []struct {
		node    int
		program string
	}{{0, os.Args[0]}, {1, os.Args[0]}, {0, released}, {0, os.Args[0]}, {2, os.Args[0]}} {
		if now := source.linkQueues(); !slices.Equal(now, before) || c.format(0) != "leveret store 1\n" {
			t.Fatalf("at level 1 the links' queues %q became %q, and the format %q", before, now, c.format(0))
		}
		c.nodes[step.node].stop()
		c.programs[step.node] = step.program
		if c.start(step.node); t.Failed() {
			return
		}
		awaitRunning()
	}
	await(t, "the federation's queue stays, and the shovel's no longer expires", func() bool {
		now := source.linkQueues()
		return len(now) == 2 && now[0] == before[0] && !strings.HasSuffix(now[1], " expires")
	})
	f.audit(c.nodes[0], "federated", "shovelled")

	c.nodes[0].api("PUT", "cluster-name", `{"name":"renamed"}`)
	c.nodes[0].api("PUT", "parameters/federation-upstream/%2F/u/paused", "")
	must(t, source.client().send("amq.fanout", "", amqp.Publishing{}))
	c.nodes[0].api("DELETE", "parameters/federation-upstream/%2F/u", "")
	c.nodes[0].api("DELETE", "parameters/shovel/%2F/s", "")
	await(t, "both queues are deleted", func() bool { return len(source.linkQueues()) == 0 })
}

func TestUpgradeKeepsWhatWaitsForPausedShovels(t *testing.T) {
	c, _ := startReleasedTrio(t)
	source := startEnd(t)
	const path = "parameters/shovel/%2F/"
	bindBy := func(key string) {
		c.nodes[0].api("PUT", path+"tap", fmt.Sprintf(
			`{"value":{"src-uri":"amqp://%s","src-exchange":"amq.direct","src-exchange-key":%q,"dest-uri":"amqp://","dest-queue":"tapped"}}`, source.address, key))
	}
	awaitState := func(state string, links int) {
		await(t, "the shovels are "+state, func() bool {
			return len(slices.DeleteFunc(c.nodes[0].links(), func(l linkStatus) bool { return l.State != state })) == links
		})
	}
	upgrade := func(node int) {
		c.nodes[node].stop()
		c.programs[node] = os.Args[0]
		c.start(node)
	}
	bindBy("first")
	awaitState("running", 1)
	c.nodes[0].api("PUT", path+"tap/paused", "")
	awaitState("paused", 1)
	for range 7 {
		must(t, source.client().send("amq.direct", "first", amqp.Publishing{DeliveryMode: amqp.Persistent}))
	}

	upgrade(0)
	upgrade(1)
	bindBy("second") // at level 1, where only the nodes' memories know the first queue
	upgrade(2)
	await(t, "every node counts the backlog", func() bool {
		return !slices.ContainsFunc(c.nodes[:], func(n *node) bool {
			return !strings.Contains(n.api("GET", path+"tap/backlog", ""), `"messages":7`)
		})
	})
	c.nodes[0].api("DELETE", path+"tap/paused", "")
	awaitState("running", 1)
	await(t, "the backlog moves, and its queue goes", func() bool {
		left := source.linkQueues()
		moved := strings.Contains(c.nodes[0].api("GET", "queues/%2F/tapped", ""), `"messages":7,`)
		return moved && len(left) == 1 && !strings.HasSuffix(left[0], " expires")
	})
}
