package cluster

import (
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/anishathalye/porcupine"
	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the simulation")
	seedCount = flag.Uint64("seeds", usualSeeds, "how many seeds it runs")
)

// TestSimulation runs clients on every node through random faults. A seed fixes
// the faults and the clients' choices, but not how goroutines interleave.
func TestSimulation(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			t.Parallel()
			withWorld(t, seed, []int{3, 3, 3, 5}[seed%4], func(w *world) { simulate(w, seed) })
		})
	}
}

// Every message goes to each of these. "work" has consumers, which dead-letter
// some messages to "dead"; "kept" has none; "log" is a stream.
var simulatedQueues = []string{"work", "kept", "log"}

type simulation struct {
	*world
	seed     uint64
	lastHost int
	parting  *host // it is being forgotten, while the faults go on

	started atomic.Bool
	resting atomic.Bool
	serial  atomic.Uint32
	clock   atomic.Int64 // orders the history

	mu        sync.Mutex
	confirmed map[label]bool
	seen      map[label]bool // in "work"
	acked     map[label]bool
	offsets   map[uint64]label
	history   []porcupine.Operation
}

func simulate(w *world, seed uint64) {
	s := &simulation{world: w, seed: seed, confirmed: map[label]bool{}, seen: map[label]bool{}, acked: map[label]bool{}, offsets: map[uint64]label{}}
	w.onBoot, w.logForTheAbsent = s.startClients, []int64{0, 1, 2000}[seed%3]
	s.lastHost = len(w.hosts)
	w.startAll()
	w.declare(w.any(w.random), "dead")
	w.declare(w.any(w.random), "work", amqp.Field{Name: "x-dead-letter-exchange", Value: ""}, amqp.Field{Name: "x-dead-letter-routing-key", Value: "dead"})
	w.declare(w.any(w.random), "kept")
	w.declare(w.any(w.random), "log", amqp.Field{Name: "x-queue-type", Value: "stream"})
	w.must(s.bindAll(w.any(w.random), "all"))
	s.started.Store(true)
	for range 7 {
		time.Sleep(time.Duration(w.random.IntN(2500)) * time.Millisecond)
		s.fault()
	}
	s.finishParting()
	s.resting.Store(true)
	w.awaitHealth()
	for _, h := range w.hosts {
		if b := h.current.Load(); b != nil {
			b.clients.Wait()
			w.eventually("its requests are answered", time.Minute, func() error {
				if !b.relay.Idle() {
					return errors.New(h.address + " still waits")
				}
				return nil
			})
		}
	}
	time.Sleep(2 * time.Second) // for dead letters to arrive, and lost nodes' messages to return
	w.awaitHealth()
	w.wantEqualReplicas()
	s.audit()
}

func (s *simulation) bindAll(b *boot, key string) error {
	for _, name := range simulatedQueues {
		if _, err := b.vhost.Do(vhost.Bind{Binding: vhost.Binding{Source: "amq.direct", Destination: name, Key: key}}); err != nil {
			return err
		}
	}
	return nil
}

func (s *simulation) repair() {
	s.network.heal()
	s.network.change(func() { s.network.maxDelay, s.network.loss = time.Millisecond, 0 })
	for _, h := range s.hosts {
		s.start(h)
	}
}

func (s *simulation) fault() {
	r := s.random
	h, other := s.hosts[r.IntN(len(s.hosts))], s.hosts[r.IntN(len(s.hosts))]
	operate := func(do func(b *boot)) {
		if b := s.any(r); b != nil {
			do(b) // it may fail, as a fault is in the way
		}
	}
	faults := []struct {
		name string
		do   func()
	}{
		{"isolate", func() { s.isolate(h) }},
		{"cut one way", func() { s.network.cut(h.address, other.address) }},
		{"reset connections", func() { s.network.reset(h.address) }},
		{"delay", func() { s.network.change(func() { s.network.maxDelay = 150 * time.Millisecond }) }},
		{"lose packets", func() { s.network.change(func() { s.network.loss = 0.3 * r.Float64() }) }},
		{"cut power", func() { s.cutPower(h) }},
		{"kill", func() { s.kill(h) }},
		{"stop", func() { s.stop(h) }},
		{"cut all power", func() { s.cutPower(s.hosts...); s.repair() }},
		{"repair", s.repair},
		{"repair", s.repair},
		{"repair", s.repair},
		{"drain", func() { operate(func(b *boot) { _ = b.Drain(h.address, r.IntN(3) > 0) }) }},
		{"rebalance", func() { operate(func(b *boot) { _, _ = b.RebalanceReplicas(); b.RebalanceLeaders() }) }},
		{"resize", func() {
			size := amqp.Table{{Name: "x-quorum-initial-group-size", Value: int64(1 + r.IntN(5))}}
			operate(func(b *boot) { _, _ = b.vhost.Do(vhost.EditQueue{Name: simulatedQueues[r.IntN(2)], Arguments: size}) })
		}},
		{"replace a disk", func() { s.replaceDisk(h) }},
		{"add a node", s.addNode},
		{"forget a node", func() { s.forget(h) }},
	}
	f := faults[r.IntN(len(faults))]
	s.t.Logf("%s: %s %s (%s)", time.Now().Format("04:05.000"), f.name, h.address, other.address)
	f.do()
}

// canSpare heals the cluster, and reports whether every queue then bears the loss of a member for good.
func (s *simulation) canSpare(h *host) bool {
	s.finishParting()
	time.Sleep(time.Second)
	s.awaitHealth()
	return slices.Contains(s.hosts, h) && !slices.ContainsFunc(s.any(s.random).survey(), func(q surveyed) bool { return len(q.Replicas) < 3 })
}

func (s *simulation) replaceDisk(h *host) {
	if s.canSpare(h) {
		s.cutPower(h)
		h.disk = vfs.NewCrashableMem()
		s.start(h)
		s.awaitHealth()
	}
}

// addNode does not wait, so the next faults meet it while it joins.
func (s *simulation) addNode() {
	if len(s.hosts) < 6 {
		s.lastHost++
		s.start(s.addHost(s.lastHost))
	}
}

// forget has a live node leave among the next faults, or replaces a dead one.
func (s *simulation) forget(h *host) {
	if !s.canSpare(h) {
		return
	}
	if len(s.hosts) == 3 {
		s.addNode()
		s.awaitHealth()
	}
	h.forgotten.Store(true)
	if s.parting = h; s.random.IntN(2) == 0 {
		s.cutPower(h)
		s.setHosts(slices.DeleteFunc(slices.Clone(s.hosts), func(other *host) bool { return other == h }))
		s.finishParting()
		return
	}
	s.must(s.any(s.random).Forget(h.address, false))
}

// finishParting repairs all, and waits until a node that is being forgotten has gone.
func (s *simulation) finishParting() {
	s.repair()
	h := s.parting
	if h == nil {
		return
	}
	s.eventually("the node is forgotten", time.Minute, func() error {
		b := s.any(s.random)
		if b == nil || b == h.current.Load() || !b.InMajority() {
			return errors.New("no other node serves")
		}
		if _, err := b.find(h.address); err != nil {
			return nil //nolint:nilerr // it is not found
		} else if h.life == nil {
			_ = b.Forget(h.address, false) // it is asked again until it has gone
		}
		return fmt.Errorf("the members are %+v", b.Members())
	})
	s.cutPower(h)
	s.parting = nil
	s.setHosts(slices.DeleteFunc(slices.Clone(s.hosts), func(other *host) bool { return other == h }))
	s.awaitHealth()
}

func (s *simulation) startClients(b *boot) {
	for _, client := range []func(*boot, *rand.Rand){s.publisher, s.binder, s.worker, s.logReader, s.declarer} {
		r := rand.New(rand.NewPCG(s.seed, uint64(s.serial.Add(1))))
		b.clients.Go(func() {
			for !s.started.Load() && s.pause(b, 50*time.Millisecond) {
			}
			if s.pause(b, 0) {
				client(b, r)
			}
		})
	}
}

func (s *simulation) pause(b *boot, d time.Duration) (goesOn bool) {
	return sleep(b.ctx, d) == nil && b.ctx.Err() == nil && !s.resting.Load()
}

func (s *simulation) locked(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f()
}

func (s *simulation) confirm(confirmed func() []label) {
	labels := confirmed()
	s.locked(func() {
		for _, l := range labels {
			s.confirmed[l] = true
		}
	})
}

// publisher does not wait for its confirms.
func (s *simulation) publisher(b *boot, r *rand.Rand) {
	next := label{publisher: s.serial.Add(1)}
	for s.pause(b, time.Duration(r.IntN(600))*time.Millisecond) {
		size, labels := 100, make([]label, 1+r.IntN(4))
		if s.seed%7 == 0 && r.IntN(60) == 0 { // they triple a seed's cost, as the simulated disk copies a file at each sync
			size, labels = largeBody, labels[:1]
		}
		for i := range labels {
			next.number++
			labels[i] = next
		}
		confirmed := b.publish("amq.direct", "all", size, labels...)
		b.clients.Go(func() { s.confirm(confirmed) })
	}
}

// binder makes a binding on one node, and at once relies on it on its own.
func (s *simulation) binder(b *boot, r *rand.Rand) {
	for s.pause(b, time.Duration(r.IntN(5000))*time.Millisecond) {
		l := label{publisher: s.serial.Add(1)}
		if elsewhere := s.any(r); elsewhere != nil && s.bindAll(elsewhere, fmt.Sprint(l)) == nil && elsewhere.ctx.Err() == nil {
			s.confirm(b.publish("amq.direct", fmt.Sprint(l), 100, l))
		}
	}
}

func (s *simulation) worker(b *boot, r *rand.Rand) {
	s.read(b, "work", vhost.Consume{Prefetch: 1 + r.IntN(8)}, func(reader *reader, d delivery) {
		outcome := []queue.Outcome{queue.Ack, queue.Ack, queue.Ack, queue.Requeue, queue.Discard}[r.IntN(5)]
		s.locked(func() {
			if s.seen[d.label] && !d.Redelivered {
				s.t.Errorf("message %v came twice as new", d.label)
			}
			s.seen[d.label] = s.seen[d.label] || !d.Redelivered
		})
		s.pause(b, time.Duration(r.IntN(150))*time.Millisecond)
		s.locked(func() { s.acked[d.label] = s.acked[d.label] || outcome == queue.Ack })
		reader.settle(d, outcome)
	})
}

func (s *simulation) logReader(b *boot, _ *rand.Rand) {
	var last uint64
	s.read(b, "log", vhost.Consume{Prefetch: 50}, func(reader *reader, d delivery) {
		if last != 0 && uint64(d.Seq) != last+1 {
			s.t.Errorf("a stream's reader got number %d after %d", d.Seq, last)
		}
		last = uint64(d.Seq)
		s.noteOffset(d)
		reader.settle(d, queue.Ack)
	})
}

func (s *simulation) noteOffset(d delivery) {
	s.locked(func() {
		if other, known := s.offsets[uint64(d.Seq)]; known && other != d.label {
			s.t.Errorf("number %d of the stream is both %v and %v", d.Seq, other, d.label)
		}
		s.offsets[uint64(d.Seq)] = d.label
	})
}

func (s *simulation) read(b *boot, name string, c vhost.Consume, use func(*reader, delivery)) {
	reader, err := b.consume(s.t, name, c)
	for ; err != nil; reader, err = b.consume(s.t, name, c) {
		if !s.pause(b, 200*time.Millisecond) {
			return
		}
	}
	for s.pause(b, 0) {
		select {
		case d := <-reader.deliveries:
			use(reader, b.open(s.t, d))
		case <-time.After(time.Second):
		case <-b.ctx.Done():
		}
	}
	reader.Cancel()
	for len(reader.deliveries) > 0 {
		reader.settle(b.open(s.t, <-reader.deliveries), queue.Requeue)
	}
}

// declarer makes and deletes one exchange. Each answer says whether it was there.
func (s *simulation) declarer(b *boot, r *rand.Rand) {
	for s.pause(b, time.Duration(r.IntN(2500))*time.Millisecond) {
		o := porcupine.Operation{Input: r.IntN(2) == 0, Call: s.clock.Add(1), Return: math.MaxInt64}
		var c vhost.Command = vhost.DeleteExchange{Name: "x"}
		if o.Input == true {
			c = vhost.DeclareExchange{Name: "x", Type: "fanout", Durable: true}
		}
		if out, err := b.vhost.Do(c); err == nil && b.ctx.Err() == nil {
			o.Output, o.Return = out.Existed, s.clock.Add(1)
		}
		s.locked(func() { s.history = append(s.history, o) })
	}
}

var exchangeModel = porcupine.Model{
	Init: func() any { return false },
	Step: func(exists, declares, existed any) (bool, any) { return existed == nil || existed == exists, declares },
}

func (s *simulation) audit() {
	b := s.any(s.random)
	s.wantOnceInOrder("kept", s.drain(b, "kept"))

	reader, err := b.consume(s.t, "log", vhost.Consume{Prefetch: 100, Arguments: amqp.Table{{Name: "x-stream-offset", Value: "first"}}})
	s.must(err)
	var log []delivery
	for range reader.queue.Declared().Ready {
		select {
		case d := <-reader.deliveries:
			log = append(log, b.open(s.t, d))
			s.noteOffset(log[len(log)-1])
			reader.settle(log[len(log)-1], queue.Ack)
		case <-time.After(time.Minute):
			s.t.Fatalf("the stream stops after %d messages", len(log))
		}
	}
	s.wantOnceInOrder("log", log)

	if status := b.vhost.FindQueue("work").Declared(); status.Unacked+status.Dead > 0 || status.Consumers > 0 {
		s.t.Errorf("with every client gone, the queue has %+v", status)
	}
	for _, d := range slices.Concat(s.drain(b, "work"), s.drain(b, "dead")) {
		s.acked[d.label] = true
	}
	for l := range s.confirmed {
		if !s.acked[l] {
			s.t.Errorf("work lost %v", l)
		}
	}
	if len(s.confirmed) == 0 && len(s.history) == 0 {
		s.t.Error("nothing happened")
	}
	if !porcupine.CheckOperations(exchangeModel, s.history) {
		s.t.Errorf("the topology is not linearizable: %+v", s.history)
	}
}

func (s *simulation) wantOnceInOrder(name string, all []delivery) {
	found, last := map[label]bool{}, map[uint32]uint32{}
	for _, d := range all {
		if found[d.label] || d.number < last[d.publisher] {
			s.t.Errorf("%s has %v twice, or after number %d", name, d.label, last[d.publisher])
		}
		found[d.label], last[d.publisher] = true, d.number
	}
	for l := range s.confirmed {
		if !found[l] {
			s.t.Errorf("%s lost %v", name, l)
		}
	}
}
