package main

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync/atomic"
	"time"
)

func idleReplicas(t *trial) {
	nodes := t.startCluster(3)
	var routes []route
	var queues []string
	var sent tally
	publishToEach := func() {
		p := t.newPublisher(fillWindow)
		p.fill(len(queues), routes...)
		sent = p.sent
	}
	t.note("time to declare, bind and publish", timed(func() {
		var exchange string
		exchange, queues = t.declareBound(t.scaled(5000))
		routes = routesTo(exchange, queues, persistent, 1000)
		publishToEach()
	}).Seconds(), "s")
	t.awaitWhole()
	t.want("a node's idle CPU", t.mostCPUAtRest(nodes), "% of a core", under, 5)
	t.want("a node's peak memory", mostPeakMB(nodes), "MB", under, 300)

	before := sent
	nodes[1].use()
	t.want("from kill -9 until every queue confirms", timed(func() {
		nodes[0].kill()
		publishToEach()
	}).Seconds(), "s", under, 10)
	t.want("a node's idle CPU while one is down", t.mostCPUAtRest(nodes[1:]), "% of a core", under, 5)
	t.note("from its start until all are in sync", timed(func() {
		nodes[0].start()
		t.awaitWhole()
	}).Seconds(), "s")
	t.wantSame(before, t.getOneEach(queues))
	t.wantSame(sent, t.getOneEach(queues))
	t.want("a node's peak memory through that", mostPeakMB(nodes), "MB", under, 300)
}

// catchUp has a follower miss a backlog, and in the end lead its queue and give all of it.
type catchUp struct{ losesDisk bool }

func (c catchUp) run(t *trial) {
	nodes := t.startCluster(3, budget...)
	queue, absent := t.newQueue(nil), nodes[2]
	t.awaitWhole()
	absent.kill()
	if c.losesDisk {
		t.check(os.RemoveAll(absent.dir))
	}
	p := t.newPublisher(fillWindow)
	r := newRoute("", queue, persistent, 1000)
	missed := t.scaled(1_000_000)
	t.note("fill rate", float64(missed)/timed(func() { p.fill(missed, r) }).Seconds(), "/s")
	t.want("a node's peak memory while filling", mostPeakMB(nodes[:2]), "MB", atMost, budgetMB)

	t.note("time to catch up", t.rejoinUnderLoad(absent, p, r).Seconds(), "s")
	t.want("its peak memory", absent.takePeakMB(), "MB", atMost, budgetMB)
	t.want("another's peak memory", mostPeakMB(nodes[:2]), "MB", atMost, budgetMB)

	t.moveLeader(queue, 2)
	absent.use()
	reader := t.newConsumer(1000)
	reader.subscribe(queue, false)
	reader.drain(int(p.sent.count))
	t.wantSame(p.sent, reader.received)
	t.want("a node's peak memory while draining", mostPeakMB(nodes), "MB", atMost, budgetMB)
}

// rejoinUnderLoad starts a node, and returns how long it takes until every replica is in sync.
func (t *trial) rejoinUnderLoad(absent *node, p *publisher, r route) time.Duration {
	const loadPerSecond, bursts = 5000, 100
	var caughtUp atomic.Bool
	var waits []time.Duration
	wait := t.spawn(1, func(int) {
		for len(waits) == 0 || !caughtUp.Load() {
			waits = append(waits, timed(func() { p.fill(loadPerSecond/bursts, r) }))
			t.sleep(time.Second/bursts - waits[len(waits)-1])
		}
	})
	took := timed(func() {
		absent.launch()
		t.awaitWhole()
	})
	caughtUp.Store(true)
	wait()
	t.note("p99 wait for confirms meanwhile", millis(percentile(waits, 99)), "ms")
	t.note("the longest", millis(percentile(waits, 100)), "ms")
	return took
}

// refill counts from the start of the node's process, and so includes its joining.
func refill(t *trial) {
	nodes := t.startCluster(3)
	_, queues := t.declareBound(t.scaled(5000))
	busy, wiped := t.newQueue(nil), nodes[2]
	t.awaitWhole()
	wiped.kill()
	t.check(os.RemoveAll(wiped.dir))
	t.awaitQueues("every queue misses the node", func(q replicatedQueue) bool { return !q.isWhole() })
	t.pause(3 * time.Second) // no node can join until the lease of the one that died has run out

	p := t.newPublisher(fillWindow)
	var took time.Duration
	used, _ := cpuTimes(nodes[:2], func() { took = t.rejoinUnderLoad(wiped, p, newRoute("", busy, persistent, 1000)) })
	count := float64(len(queues))
	t.want("queues refilled", count/took.Seconds(), "/s", atLeast, 1000)
	t.note("all nodes' CPU for each, with the load", micros(used[0]+used[1]+wiped.cpuTime())/count, "µs")
	t.want("a node's peak memory", mostPeakMB(nodes), "MB", under, 300)
}

func catchUpMany(t *trial) {
	nodes := t.startCluster(3, budget...)
	exchange, queues := t.declareBound(1000)
	t.awaitWhole()
	nodes[2].kill()
	missed := t.scaled(1_000_000)
	p := t.newPublisher(fillWindow)
	t.note("fill rate", float64(missed)/timed(func() { p.fill(missed, routesTo(exchange, queues, persistent, 1000)...) }).Seconds(), "/s")
	t.want("a node's peak memory while filling", mostPeakMB(nodes[:2]), "MB", atMost, budgetMB)
	t.note("time to catch up", timed(func() {
		nodes[2].launch()
		t.awaitWhole()
	}).Seconds(), "s")
	t.want("its peak memory", nodes[2].takePeakMB(), "MB", atMost, budgetMB)
	t.want("another's peak memory", mostPeakMB(nodes[:2]), "MB", atMost, budgetMB)

	nodes[0].kill()
	nodes[2].use()
	reader := t.newConsumer(10)
	for _, queue := range queues {
		reader.subscribe(queue, false)
	}
	reader.drain(missed)
	t.wantSame(p.sent, reader.received)
	t.want("a node's peak memory while draining", mostPeakMB(nodes[1:]), "MB", atMost, budgetMB)
}

// moveLeader is for a trial's only queue.
func (t *trial) moveLeader(queue string, to int) {
	t.awaitWhole()
	t.api(http.MethodPost, "queues/%2F/"+queue+"/leader", fmt.Sprintf(`{"node":%q}`, nodeName(to)), nil)
	t.awaitQueues("the leader has moved", func(q replicatedQueue) bool { return strings.HasPrefix(q.Leader, nodeName(to)) })
}

func nodeCosts(t *trial) {
	for _, size := range []int{3, 5, 9} {
		nodes := t.startCluster(size)
		of := fmt.Sprintf("%d nodes: ", size)
		t.note(of+"a node's idle CPU", t.mostCPUAtRest(nodes), "% of a core")
		t.note(of+"a node's peak memory", mostPeakMB(nodes), "MB")
		c := t.dial()
		var waits []time.Duration
		for _, name := range t.queueNames(200) {
			waits = append(waits, timed(func() { c.declareQueues([]string{name}, nil) }))
		}
		t.note(of+"median time to declare a queue", millis(percentile(waits, 50)), "ms")
		c.close()
		t.retire(nodes)
	}
}

func (t *trial) retire(nodes []*node) {
	for _, n := range nodes {
		n.kill()
	}
}

// messageCosts has five nodes, so that the client's need have no replica.
func messageCosts(t *trial) {
	nodes := t.startCluster(5)
	queue := t.newQueue(nil)
	t.awaitWhole()
	var q struct{ Members []string }
	t.api(http.MethodGet, "queues/%2F/"+queue, "", &q)
	roles := map[string]int{}
	for i := 1; i < len(nodes); i++ {
		if strings.Contains(strings.Join(q.Members, " "), nodeName(i)) {
			roles["follower"] = i
		} else {
			roles["outsider"] = i
		}
	}
	count := t.scaled(200_000)
	costs := func(client int) (each []float64) {
		nodes[client].use()
		p, c := t.newPublisher(1000), t.newConsumer(1000)
		c.subscribe(queue, false)
		used, _ := cpuTimes(nodes, func() {
			wait := t.spawn(1, func(int) { c.drain(count) })
			p.fill(count, newRoute("", queue, persistent, 1000))
			wait()
		})
		t.wantSame(p.sent, c.received)
		c.ready(queue) // its acknowledgements have come
		c.close()
		for _, u := range used {
			each = append(each, micros(u)/float64(count))
		}
		return each
	}
	near := costs(0)
	t.note("a leader with its clients", near[0], "µs")
	t.note("a follower", near[roles["follower"]], "µs")
	t.note("a node with no part in it", near[roles["outsider"]], "µs")
	far := costs(roles["outsider"])
	t.note("a leader whose clients are elsewhere", far[0], "µs")
	t.note("their node", far[roles["outsider"]], "µs")
}
