package cluster

import (
	"math/rand/v2"
	"testing"

	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// One round publishes a batch to a queue with three replicas, awaits its
// confirms, and takes and acknowledges it. The allocations are those of all
// three nodes. The times say little, as the simulated network delays each frame.
func BenchmarkReplicatedRound(b *testing.B) {
	w := &world{t: b, random: rand.New(rand.NewPCG(1, 0)), network: newNetwork(1)}
	for i := range 3 {
		w.addHost(i + 1)
	}
	w.startAll()
	defer func() { w.cutPower(w.hosts...) }()
	w.declare(w.hosts[0].current.Load(), "q")
	w.awaitHealth()
	leader, others := w.around("q")
	for _, place := range []struct {
		name  string
		node  *host
		batch int
	}{
		{"1 at the leader", leader, 1},
		{"50 at the leader", leader, 50},
		{"1 elsewhere", others[0], 1},
		{"50 elsewhere", others[0], 50},
	} {
		b.Run(place.name, func(b *testing.B) { benchmarkRounds(b, place.node.current.Load(), place.batch) })
	}
}

func benchmarkRounds(b *testing.B, node *boot, batch int) {
	r, err := node.consume(b, "q", backend.Consume{Prefetch: batch})
	if err != nil {
		b.Fatal(err)
	}
	defer r.Cancel()
	labels := make([]label, batch)
	for i := range labels {
		labels[i] = label{publisher: 1, number: uint32(i)}
	}
	handles := make([]queue.Handle, batch)
	b.ReportAllocs()
	for b.Loop() {
		if confirmed := node.publish("", "q", 100, labels...)(); len(confirmed) != batch {
			b.Fatalf("%d of %d are confirmed", len(confirmed), batch)
		}
		for i := range handles {
			handles[i] = (<-r.deliveries).Handle
		}
		r.queue.Settle(handles, queue.Ack)
		if err := r.queue.Sync(); err != nil {
			b.Fatal(err)
		}
	}
}
