package crashtest_test

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/crashtest"
	"github.com/leveret/leveret/internal/sim"
)

// world is some hosts and their clients, on a simulated network, disks and clocks.
// Its methods are for the script's goroutine, unless they say otherwise.
type world struct {
	plan
	*story
	random   *rand.Rand
	network  *sim.Network
	clients  *sim.Endpoint
	ledger   *crashtest.Ledger
	load     atomic.Pointer[crashtest.Load]
	trap     atomic.Pointer[trap]
	failures chan error
	// hasHadOldCopy lets nodes log that they have turned one away.
	hasHadOldCopy atomic.Bool
	// overhear, unless it is nil, is shown all that nodes send each other.
	overhear func([]byte)

	hosts    []*host
	lastHost int
	parting  *host // it is being forgotten, while the faults go on
	drained  bool  // some node may be
	running  sync.WaitGroup

	mu      sync.Mutex
	serving []*process // ready for clients
}

// host is a machine.
type host struct {
	name, ip  string
	disk      *sim.Disk
	skew      time.Duration
	process   *process // nil while it is off
	forgotten atomic.Bool
	// damaged lets it log damage, and outdated be refused.
	damaged, outdated atomic.Bool
	// commitTime is about how long its disk takes.
	commitTime atomic.Int64
	// otherMemory is what the memory alarm counts besides the node's queues.
	otherMemory atomic.Int64
}

func (h *host) node() crashtest.Node {
	return crashtest.Node{AMQP: h.ip + ":5672", HTTP: h.ip + ":15672"}
}

func (h *host) clusterAddress() string { return h.ip + ":25672" }

func newWorld(p plan, s *story) *world {
	w := &world{plan: p, story: s, random: rand.New(rand.NewPCG(p.seed, 0)), network: sim.NewNetwork(p.seed), failures: make(chan error, 1)}
	w.clients = &sim.Endpoint{Network: w.network, Host: "127.0.0.1", Client: true}
	w.ledger = crashtest.NewLedger(p.seed, p.rows, p.nodes > 1)
	for range p.nodes {
		w.hosts = append(w.hosts, w.newHost())
	}
	return w
}

func (w *world) newHost() *host {
	w.lastHost++
	h := &host{name: fmt.Sprint("n", w.lastHost), ip: fmt.Sprint("127.0.1.", w.lastHost), disk: w.newDisk()}
	h.commitTime.Store(int64(usualCommitTime))
	if w.skewedClocks {
		h.skew = time.Duration(w.random.IntN(20)-10) * time.Minute
	}
	return h
}

func (w *world) anyHost() *host { return oneOf(w.random, w.hosts...) }

// site is for any goroutine.
func (w *world) site() crashtest.Site {
	return crashtest.Site{Nodes: w.servingNodes, Dial: w.clients.Dial, Linkable: true, Delicate: w.aim}
}

func (w *world) servingNodes() (nodes []crashtest.Node) {
	for _, p := range w.servingProcesses() {
		nodes = append(nodes, p.host.node())
	}
	if len(nodes) == 0 {
		return []crashtest.Node{new(host).node()} // where no one listens
	}
	return nodes
}

// servingProcesses is for any goroutine, as is setServing.
func (w *world) servingProcesses() []*process {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.serving)
}

func (w *world) setServing(p *process, serves bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.serving = slices.DeleteFunc(w.serving, func(other *process) bool { return other == p })
	if serves && p.ctx.Err() == nil {
		w.serving = append(w.serving, p)
	}
}

// operate makes a request of any node, as an operator would.
func (w *world) operate(method, path string, body any) error {
	return w.operateOn(oneOf(w.random, w.servingNodes()...), method, path, body)
}

func (w *world) operateOn(node crashtest.Node, method, path string, body any) error {
	ctx, cancel := context.WithTimeout(context.Background(), crashtest.Patience)
	defer cancel()
	return crashtest.API{Context: ctx, Site: w.site(), Node: node}.Do(method, path, body)
}

// report is for any goroutine. The first failure ends the world.
func (w *world) report(err error) {
	select {
	case w.failures <- err:
	default:
	}
}

// must does not return from a failure.
func (w *world) must(err error) {
	if err != nil {
		w.report(err)
		select {}
	}
}

func (w *world) failf(format string, args ...any) { w.must(fmt.Errorf(format, args...)) }

func (w *world) eventually(what string, limit time.Duration, check func() error) {
	end := time.Now().Add(limit)
	for pause := time.Millisecond; ; pause = min(2*pause, 100*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(end) {
			w.failf("%s, after %v: %w", what, limit, err)
		}
		time.Sleep(pause)
	}
}

func (w *world) upTo(d time.Duration) time.Duration { return time.Duration(w.random.Int64N(int64(d))) }

func (w *world) sleepUpTo(d time.Duration) { time.Sleep(w.upTo(d)) }

// shutDown wants every process that ever ran to end.
func (w *world) shutDown() {
	for _, h := range w.hosts {
		if h.process != nil {
			h.process.kill()
		}
	}
	ended := make(chan struct{})
	go func() {
		w.running.Wait()
		close(ended)
	}()
	w.awaitEnd(ended)
	time.Sleep(time.Minute) // for the last timers
}

func (w *world) awaitEnd(ended <-chan struct{}) {
	select {
	case <-ended:
	case <-time.After(time.Minute):
		w.must(errHangs)
	}
}
