package crashtest_test

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leveret/leveret/broker"
	"github.com/leveret/leveret/broker/rig"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/sim"
)

const (
	// usualCommitTime lets a promise that is made ahead of its commit get out first.
	usualCommitTime = time.Millisecond
	socketBuffer    = 256 << 10
	bulkSize        = 64 << 10
	heartbeatSize   = 8
)

// process is a node from its start to its end. After a crash it runs on, heard
// by no one and on a disk that is thrown away, until it has been closed.
type process struct {
	world    *world
	host     *host
	disk     *sim.Disk
	endpoint *sim.Endpoint
	links    *sim.Endpoint
	ctx      context.Context
	cancel   func()
	ended    chan struct{}
	insides  atomic.Pointer[rig.Insides] // nil unless it is ready for clients
	crashed  atomic.Bool
	// queueMemory is its queues' budget.
	queueMemory int64

	mu     sync.Mutex
	random *rand.Rand
	sent   map[*sim.Endpoint]int64
}

// prepare returns a process that has not begun.
func (w *world) prepare(h *host) *process {
	p := &process{world: w, host: h, disk: h.disk, ended: make(chan struct{}), random: rand.New(rand.NewPCG(w.random.Uint64(), 0))}
	p.sent = map[*sim.Endpoint]int64{}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	p.endpoint = &sim.Endpoint{Network: w.network, Host: h.ip, Window: socketBuffer, Sending: p.sending}
	p.links = &sim.Endpoint{Network: w.network, Host: h.ip, Client: true}
	p.disk.Changing = func() { p.before(changesDisk) }
	p.queueMemory = usualQueueMemory
	if w.smallBudget {
		p.queueMemory = oneOf[int64](w.random, 1, 32<<10, 1<<20)
	}
	h.process = p
	return p
}

func (w *world) start(h *host) {
	if h.process == nil {
		w.prepare(h).begin()
	}
}

func (p *process) begin() {
	config := p.config()
	parts := rig.Parts{
		Files: p.disk, Clock: skewed{by: p.host.skew}, QueueMemory: p.queueMemory, UsedMemory: p.usedMemory,
		Listen: p.endpoint.Listen, ClusterNetwork: clusterNetwork{p.endpoint, p.host.clusterAddress()}, LogForTheAbsent: p.world.logForTheAbsent,
		Committing: p.committing,
		Running: func(insides *rig.Insides) {
			p.insides.Store(insides)
			p.world.setServing(p, insides != nil)
		},
	}
	p.world.running.Go(func() {
		defer close(p.ended)
		node, err := broker.StartContext(rig.With(p.ctx, parts), config)
		switch {
		case err == nil:
			<-p.ctx.Done()
			if err := node.Close(); err != nil && !p.crashed.Load() {
				p.world.report(fmt.Errorf("%s does not stop cleanly: %w", p.host.name, err))
			}
		case errors.Is(err, context.Canceled), p.crashed.Load():
		case errors.Is(err, mesh.ErrRemoved) && p.host.forgotten.Load():
		case errors.Is(err, mesh.ErrOutdated) && p.host.outdated.Load():
		default:
			p.world.report(fmt.Errorf("%s does not start: %w", p.host.name, err))
		}
	})
}

func (p *process) config() broker.Config {
	w, h := p.world, p.host
	c := broker.Config{
		DataDir: "/data", NodeName: h.name, AMQPListen: h.node().AMQP, HTTPListen: h.node().HTTP, DialLink: p.links.Dial,
		AvailableMemory: 1 << 30, MemoryHighWatermark: memoryWatermark, DiskFreeLimit: diskFreeLimit,
		Log:       p.logger(),
		OnFailure: func(err error) { w.report(fmt.Errorf("%s ends: %w", h.name, err)) },
	}
	if w.smallBudget {
		c.MemoryBudget = 32 << 20
	}
	if w.nodes > 1 {
		var peers []string
		for _, other := range w.hosts {
			peers = append(peers, other.clusterAddress())
		}
		c.ClusterListen = h.clusterAddress()
		c.ClusterPeers = strings.Join(peers, ",")
		c.ClusterSecretFile = "unread"
	}
	return c
}

// committing gives a commit its time, partly before it reaches the disk and partly after.
func (p *process) committing(bytes int) (committed func()) {
	p.checkCommit(bytes)
	p.awaitDisk()
	return p.awaitDisk
}

func (p *process) awaitDisk() {
	p.mu.Lock()
	d := time.Duration(p.random.Int64N(p.host.commitTime.Load()))
	p.mu.Unlock()
	time.Sleep(d)
	time.Sleep(p.endpoint.Frozen())
}

func (p *process) sending(to *sim.Endpoint, data []byte) {
	if len(data) <= heartbeatSize {
		return
	}
	if to.Client {
		p.before(answersClient)
		return
	}
	p.checkSent(to, len(data))
	if p.world.overhear != nil {
		p.world.overhear(data)
	}
	if len(data) >= bulkSize {
		p.before(sendsBulk)
	} else {
		p.before(tellsPeer)
	}
}

// cutPower keeps a random part of what was not synced. No peer is told. It
// may be called from within a step, as may kill.
func (p *process) cutPower() {
	r := p.world.random
	p.endpoint.Die()
	p.crash(p.disk.AfterPowerCut(oneOf(r, 0, 1+r.IntN(99), 100), r))
}

// kill is the end of a process, whose sockets the system closes.
func (p *process) kill() {
	p.endpoint.Exit()
	p.crash(p.disk.Copy())
}

func (p *process) crash(left *sim.Disk) {
	p.links.Exit()
	p.crashed.Store(true)
	p.cancel()
	p.world.setServing(p, false)
	p.host.disk = left
	p.host.process = nil
}

// stop is SIGTERM.
func (w *world) stop(hosts ...*host) {
	for _, h := range hosts {
		if h.process != nil {
			h.process.cancel()
		}
	}
	for _, h := range hosts {
		if h.process != nil {
			w.awaitEnd(h.process.ended)
			h.process.kill()
		}
	}
}

// auditCopy starts a node on a copy of a single node's disk, under the same
// name and address, as its links go by those.
func (w *world) auditCopy(disk *sim.Disk) {
	w.tell("audit")
	original := w.hosts[0]
	h := &host{name: original.name, ip: original.ip, disk: disk.Copy()}
	h.commitTime.Store(int64(usualCommitTime))
	h.disk.Uncrowd()
	w.start(h)
	w.eventually("the copy starts", time.Minute, func() error { return w.checkServing(h) })
	w.must(w.ledger.Audit(w.site()))
	w.stop(h)
}

type skewed struct {
	clock.System
	by time.Duration
}

func (c skewed) Now() time.Time { return time.Now().Add(c.by) }

// clusterNetwork implements mesh.Network.
type clusterNetwork struct {
	*sim.Endpoint
	address string
}

func (n clusterNetwork) Listen() (net.Listener, error) { return n.Endpoint.Listen(n.address), nil }
