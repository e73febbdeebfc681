package main

import (
	"fmt"
	"strconv"
	"strings"
)

const (
	sizeGroup        = "size"
	speedGroup       = "speed"
	growthGroup      = "growth"
	compressionGroup = "compression"
	clusterGroup     = "cluster"
	soakGroup        = "soak"

	megabyte = 1e6
	budgetMB = 128
)

type benchCase struct {
	group, name, about string
	run                func(*trial)
	flags              []string // for leveret serve
}

var budget = []string{"--memory-budget", strconv.Itoa(budgetMB * megabyte)}

var allCases = append([]benchCase{
	{sizeGroup, "ttl-100", "1,000,000 messages of 100 bytes with TTLs of 1 to 60 s", expiry{size: 100}.run, nil},
	{sizeGroup, "ttl-1000", "the same with 1,000 bytes", expiry{size: 1000}.run, nil},
	{sizeGroup, "backlog", "10,000,000 persistent messages, kill -9, drain", backlog{kill: true}.run, nil},
	{sizeGroup, "backlog-transient", "10,000,000 transient messages, drain", backlog{transient: true}.run, nil},
	{sizeGroup, "drain-held", "drain that backlog with one message unacknowledged", backlog{hold: true}.run, nil},
	{sizeGroup, "purge", "purge it", backlog{end: purge}.run, nil},
	{sizeGroup, "purge-held", "purge it with one message unacknowledged", backlog{end: purge, hold: true}.run, nil},
	{sizeGroup, "delete", "delete it", backlog{end: remove}.run, nil},
	{sizeGroup, "delete-held", "delete it with one message unacknowledged", backlog{end: remove, hold: true}.run, nil},
	{sizeGroup, "browse", "browse, search and move 10,000,000 messages over HTTP", browseBacklog, nil},
	{sizeGroup, "many-queues", "100,000 durable queues with a binding and a message each", manyQueues, nil},
	{sizeGroup, "many-backlogs", "10,000 queues of 200 messages, all being consumed", manyBacklogs, budget},
	{sizeGroup, "large-fanout", "a 100 MB message to 50 queues", largeFanout, nil},
	{sizeGroup, "never-acks", "a consumer without a limit that acknowledges none of 5,000,000", stuck{reads: true}.run, budget},
	{sizeGroup, "never-reads", "consumers without a limit that do not read their sockets", stuck{}.run, budget},
	{sizeGroup, "delays", "10,000,000 delayed messages, kill -9, then 10,000 short delays a second", manyDelays, nil},
	{sizeGroup, "keys", "10,000,000 deduplication keys, kill -9, then repeats", manyKeys, nil},
	{sizeGroup, "tenant-bindings", "import, export and delete 1,000,000 bindings beside another vhost", withTenants(manyBindings, false), budget},
	{sizeGroup, "tenant-queues", "import 100,000 queues, trim them by a policy and delete them, likewise", withTenants(queuesOfOneTenant(100_000), false), nil},

	{speedGroup, "plain", "one publisher, queue and consumer, to compare the others with", withPrefetch(1000), nil},
	{speedGroup, "properties", "ten headers and all properties", allProperties, nil},
	{speedGroup, "prefetch-1", "a prefetch of 1", withPrefetch(1), nil},
	{speedGroup, "prefetch-10", "a prefetch of 10", withPrefetch(10), nil},
	{speedGroup, "crowd", "100 publishers and 100 consumers on one queue", crowd, nil},
	{speedGroup, "busy-queues", "1,000 busy queues", busyQueues, nil},
	{speedGroup, "features", "priorities, TTL and a length limit", queueFeatures, nil},
	{speedGroup, "headers", "a headers exchange with 1,000 bindings", headersExchange, nil},
	{speedGroup, "quiet", "a quiet queue's latency beside a flooded one", quietBesideFlood, nil},
	{speedGroup, "quiet-connections", "the same, if 1,000 connections consume the flood", quietBesideConnections, nil},
	{speedGroup, "stream", "write 500,000 messages to a stream, and replay them", writeAndReplay, nil},

	{growthGroup, "queues", "1,000 and 10,000 queues", growth(1000, queueCosts), nil},
	{growthGroup, "bindings", "1,000 and 10,000 topic bindings", growth(1000, bindingCosts), nil},
	{growthGroup, "consumers", "1,000 and 10,000 consumers of one queue", growth(1000, consumerCosts), nil},
	{growthGroup, "connections", "100 and 1,000 consuming connections", growth(100, connectionCosts), nil},
	{growthGroup, "unacked", "20,000 and 200,000 unacknowledged messages", growth(20000, unackedCosts), nil},

	{clusterGroup, "idle-replicas", "5,000 replicated queues at rest, and the death of the node that leads them all", idleReplicas, nil},
	{clusterGroup, "catch-up", "a replica that missed 1,000,000 messages returns under load", catchUp{}.run, nil},
	{clusterGroup, "catch-up-empty", "the same, with its disk lost", catchUp{losesDisk: true}.run, nil},
	{clusterGroup, "catch-up-many", "the same, with its disk, and those messages in 1,000 queues", catchUpMany, nil},
	{clusterGroup, "refill", "a node that has lost its disk gets 5,000 empty queues again, under load", refill, nil},
	{clusterGroup, "node-costs", "clusters of 3, 5 and 9 nodes, at rest and declaring", nodeCosts, nil},
	{clusterGroup, "message-costs", "what a message costs its client's node, its leader and a follower", messageCosts, nil},
	{clusterGroup, "member-bindings", "tenant-bindings on three nodes", withTenants(manyBindings, true), nil},
	{clusterGroup, "member-queues", "tenant-queues on three nodes, with 5,000 replicated queues", withTenants(queuesOfOneTenant(5000), true), nil},

	{soakGroup, "soak", "30 minutes of mixed work, through which memory, goroutines and disk stay level", soak, nil},
}, compressionCases()...)

// casesNamed returns one case, or all of a group.
func casesNamed(name string) (found []benchCase) {
	for _, c := range allCases {
		if c.name == name || c.group == name {
			found = append(found, c)
		}
	}
	return found
}

func listCases() string {
	var lines []string
	for _, c := range allCases {
		lines = append(lines, fmt.Sprintf("  %-11s %-18s %s\n", c.group, c.name, c.about))
	}
	return strings.Join(lines, "")
}
