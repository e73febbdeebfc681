package cluster

import (
	"fmt"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/publish"
)

// publishBlob sends a body of any size as a blob.
func (b *boot) publishBlob(exchange, key string, l label, size int) (_ record.Blob, confirmed func() bool) {
	body := l.body(size)
	blob, writer := b.store.NewBlob(uint64(len(body)))
	defer b.store.Unpin(blob)
	writer.Add(body)
	content := record.Content{Exchange: []byte(exchange), RoutingKey: []byte(key), Properties: []byte{0, 0}, Blob: blob, TTL: record.Never}
	var batch publish.Batch
	if _, err := batch.Add(b.vhost, b.Topology().Grant("guest", "/"), []publish.Message{{Content: content}}); err != nil {
		return blob, func() bool { return false }
	}
	r := new(receipt)
	batch.Deliver(r)
	return blob, func() bool {
		r.Wait()
		return len(r.refused) == 0
	}
}

func (h *host) piecesOf(blob record.Blob) (have, all int) {
	for offset := uint64(0); offset < blob.Size; offset += persist.PieceSize {
		if _, found := h.current.Load().store.PeekBlob(nil, blob, offset); found {
			have++
		}
		all++
	}
	return have, all
}

func atEachLevel(t *testing.T, test func(*world)) {
	for level := mesh.FirstLevel; level <= mesh.LatestLevel; level++ {
		t.Run(fmt.Sprint("level=", level), func(t *testing.T) {
			withWorld(t, *firstSeed, 3, func(w *world) {
				for _, h := range w.hosts {
					h.knows = level
				}
				w.startAll()
				test(w)
			})
		})
	}
}

// Its node is away for long enough to be given up, and then sends the rest.
func TestALargeMessageIsRefusedOrWholeWhenItsNodePauses(t *testing.T) {
	t.Parallel()
	atEachLevel(t, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		sender, third := others[0], others[1]
		_, err := sender.current.Load().consume(w.t, "q", backend.Consume{Prefetch: 1, SharedPrefetch: 1})
		w.must(err)
		w.network.change(func() { w.network.maxDelay = 20 * time.Millisecond })
		blob, confirmed := sender.current.Load().publishBlob("", "q", label{1, 0}, 3<<20)
		for have := 0; have == 0; have, _ = leader.piecesOf(blob) {
			time.Sleep(time.Millisecond)
		}
		w.isolate(sender)
		time.Sleep(3 * time.Second)
		w.network.heal()
		accepted := confirmed()
		w.awaitHealth()
		status := leader.current.Load().vhost.FindQueue("q").Declared()
		if stored := status.Ready+status.Unacked > 0; stored != accepted {
			w.t.Fatalf("it is confirmed: %t, and in the queue: %t", accepted, stored)
		}
		if !accepted {
			return
		}
		isWholeOn := func(h *host) error {
			if have, all := h.piecesOf(blob); have != all {
				return fmt.Errorf("%s has %d of %d pieces", h.address, have, all)
			}
			return nil
		}
		w.must(isWholeOn(leader))
		// The leader and the sender are a majority, so the confirm need not have waited for the third.
		w.eventually("the third has the body", time.Minute, func() error { return isWholeOn(third) })
	})
}

func TestABodyOutlivesItsSenderAndItsLeaderAndGoesWithItsMessage(t *testing.T) {
	t.Parallel()
	atEachLevel(t, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		w.stop(others[1])
		blob, confirmed := others[0].current.Load().publishBlob("", "q", label{1, 0}, largeBody)
		if !confirmed() {
			w.t.Fatal("it is not confirmed")
		}
		w.cutPower(w.hosts...)
		leader.disk = vfs.NewCrashableMem()
		w.startAll()
		for _, h := range w.hosts {
			if have, all := h.piecesOf(blob); have != all {
				w.t.Errorf("%s has %d of %d pieces", h.address, have, all)
			}
		}
		w.wantContents(leader.current.Load(), "q", labels(0, 1))
		w.send(leader.current.Load(), "q", labels(1, 1)...) // the logs are truncated by the next entry
		w.eventually("the body is removed", time.Minute, func() error {
			for _, h := range w.hosts {
				if have, _ := h.piecesOf(blob); have > 0 {
					return fmt.Errorf("%s keeps it", h.address)
				}
			}
			return nil
		})
	})
}

// The queue has dropped the message by then, so only the leader's log keeps its body.
func TestAReplicaCatchesUpPastABodyThatIsConsumed(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		b := leader.current.Load()
		w.stop(others[0])
		_, confirmed := b.publishBlob("", "q", label{1, 0}, largeBody)
		confirmed()
		w.wantContents(b, "q", labels(0, 1))
		w.send(b, "q", labels(1, 1)...)
		time.Sleep(time.Minute)
		w.start(others[0])
		w.awaitHealth()
		w.wantEqualReplicas()
	})
}

func TestASharedBodyCrossesToEachNodeOnce(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		const queues, size = 30, 900_000
		var readers []*reader
		for i := range queues {
			name, leader := fmt.Sprint(i), w.hosts[i%3].current.Load()
			w.declare(leader, name)
			_, err := leader.vhost.Do(vhost.Bind{Binding: vhost.Binding{Source: "amq.fanout", Destination: name}})
			w.must(err)
			r, err := w.hosts[(i+1)%3].current.Load().consume(w.t, name, backend.Consume{Prefetch: 1})
			w.must(err)
			readers = append(readers, r)
		}
		before := w.network.traffic.Load()
		blob, confirmed := w.hosts[0].current.Load().publishBlob("amq.fanout", "", label{1, 0}, size)
		if !confirmed() {
			w.t.Fatal("it is not confirmed")
		}
		for _, r := range readers {
			w.next(r)
		}
		if copies := float64(w.network.traffic.Load()-before) / size; copies < 2 || copies > 2.5 {
			w.t.Errorf("the nodes have sent each other %.1f times its size, want 2", copies)
		}

		// Each of the two leaders sends two snapshots at a time, and those may all find that it is lacking.
		wiped := w.hosts[2]
		w.kill(wiped)
		wiped.disk = vfs.NewCrashableMem()
		before = w.network.traffic.Load()
		w.start(wiped)
		w.awaitHealth()
		if copies := float64(w.network.traffic.Load()-before) / size; copies > 5.5 {
			w.t.Errorf("to fill an empty node they have sent %.1f times its size", copies)
		}
		if have, all := wiped.piecesOf(blob); have != all {
			w.t.Errorf("that node has %d of %d pieces", have, all)
		}
	})
}
