package main

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// startCluster leaves the trial using the first node.
func (t *trial) startCluster(size int, flags ...string) []*node {
	nodes, peers := make([]*node, size), make([]string, size)
	for i := range nodes {
		free, err := net.Listen("tcp", "127.0.0.1:0")
		t.check(err)
		nodes[i] = t.newNode(flags)
		peers[i] = free.Addr().String()
		t.check(free.Close())
	}
	secret := filepath.Join(nodes[0].dir, "secret")
	t.check(os.WriteFile(secret, []byte(rand.Text()), 0o600))
	t.spawn(size, func(i int) {
		nodes[i].flags = slices.Concat(flags, []string{
			"--node", nodeName(i), "--cluster-listen", peers[i], "--cluster-peers", strings.Join(peers, ","), "--cluster-secret-file", secret,
		})
		nodes[i].launch()
	})()
	nodes[0].use()
	return nodes
}

func nodeName(i int) string { return fmt.Sprint("n", i) }

type replicatedQueue struct {
	Leader   string
	Replicas []struct {
		InSync bool `json:"in_sync"`
		Voter  bool
	}
}

func (q replicatedQueue) isWhole() bool {
	inSync := 0
	for _, r := range q.Replicas {
		if r.InSync && r.Voter {
			inSync++
		}
	}
	return inSync == 3 && len(q.Replicas) == 3
}

// awaitQueues asks the node in use, until every queue is as wanted.
func (t *trial) awaitQueues(what string, wanted func(replicatedQueue) bool) {
	unwanted := func(q replicatedQueue) bool { return !wanted(q) }
	reached := t.within(5*stallLimit, 250*time.Millisecond, func() bool {
		var all []replicatedQueue
		t.api(http.MethodGet, "queues?columns=leader,replicas", "", &all)
		return len(all) > 0 && !slices.ContainsFunc(all, unwanted)
	})
	if !reached {
		t.failf("gave up waiting until %s", what)
	}
}

func (t *trial) awaitWhole() { t.awaitQueues("every replica is in sync", replicatedQueue.isWhole) }

// cpuTimes returns what each node uses while f runs.
func cpuTimes(nodes []*node, f func()) (used []time.Duration, took time.Duration) {
	for _, n := range nodes {
		used = append(used, n.cpuTime())
	}
	took = timed(f)
	for i, n := range nodes {
		used[i] = n.cpuTime() - used[i]
	}
	return used, took
}

// mostCPUAtRest is in percent of a core.
func (t *trial) mostCPUAtRest(nodes []*node) float64 {
	t.pause(5 * time.Second)
	used, took := cpuTimes(nodes, func() { t.pause(10 * time.Second) })
	return 100 * slices.Max(used).Seconds() / took.Seconds()
}

func mostPeakMB(nodes []*node) (most float64) {
	for _, n := range nodes {
		most = max(most, n.takePeakMB())
	}
	return most
}
