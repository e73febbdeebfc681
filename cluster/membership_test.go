package cluster

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// single runs a stopped host's store as a node in no cluster.
func (w *world) single(h *host, use func(*boot)) {
	w.t.Helper()
	store, options := w.openStore(h, h.disk)
	defer func() { w.must(store.Close()) }()
	if store.IsMember() {
		w.must(Detach(store))
	}
	t, err := topology.Open(options)
	w.must(err)
	defer t.Close()
	w.must(seed(t))
	use(&boot{Node: &Node{topology: t}, ctx: w.t.Context(), store: store, vhost: t.VHost("/")})
}

func TestASingleNodeGrowsIntoACluster(t *testing.T) {
	t.Parallel()
	for founder := range 3 {
		t.Run(fmt.Sprint("founder=", founder), func(t *testing.T) {
			t.Parallel()
			withWorld(t, uint64(founder), 3, func(w *world) {
				h := w.hosts[founder]
				w.single(h, func(b *boot) {
					w.declare(b, "q")
					w.send(b, "q", labels(0, 3000)...)
					b.publish("", "q", largeBody, labels(3000, 1)...)()
				})
				w.startAll()
				w.wantEqualReplicas()
				w.cutPower(h)
				b := w.any(w.random)
				w.send(b, "q", labels(3001, 1)...)
				w.wantContents(b, "q", labels(0, 3002))
			})
		})
	}
}

func TestAForgottenNodesReplicasMoveToANewOne(t *testing.T) {
	t.Parallel()
	for _, down := range []bool{false, true} {
		t.Run(fmt.Sprint("down=", down), func(t *testing.T) {
			withCluster(t, 3, func(w *world) {
				w.declare(w.any(w.random), "q")
				old, others := w.around("q")
				b := others[0].current.Load()
				w.send(b, "q", labels(0, 100)...)
				added := w.addHost(4)
				w.start(added)
				if w.awaitHealth(); down {
					w.cutPower(old)
					time.Sleep(10 * time.Second)
				}
				w.must(b.Forget(old.address, false))
				w.eventually("the node leaves", time.Minute, func() error {
					if old.current.Load() != nil {
						return fmt.Errorf("the members are %+v", b.Members())
					}
					return nil
				})
				w.cutPower(old)
				w.awaitHealth()
				w.wantEqualReplicas()
				w.cutPower(others[0])
				w.send(added.current.Load(), "q", labels(100, 1)...)
				w.wantContents(added.current.Load(), "q", labels(0, 101))
			})
		})
	}
}

func TestALastReplicaMovesToADrainedNodeOnlyIfThereIsNoOther(t *testing.T) {
	t.Parallel()
	for _, drained := range [][]int{{0}, {1}, {0, 1}} {
		t.Run(fmt.Sprint("drained=", drained), func(t *testing.T) {
			withCluster(t, 3, func(w *world) {
				w.declare(w.any(w.random), "q", amqp.Field{Name: "x-quorum-initial-group-size", Value: int64(1)})
				old, others := w.around("q")
				b := others[0].current.Load()
				w.send(b, "q", labels(0, 10)...)
				for _, i := range drained {
					w.must(b.Drain(others[i].address, true))
				}
				w.must(b.Forget(old.address, false))
				w.eventually("the node leaves", time.Minute, func() error {
					if old.current.Load() != nil {
						return fmt.Errorf("the queue is at %+v", b.Locate(b.vhost.FindQueue("q")))
					}
					return nil
				})
				w.cutPower(old)
				w.wantContents(b, "q", labels(0, 10))
				if leader := b.Locate(b.vhost.FindQueue("q")).LeaderName; len(drained) == 1 && leader == others[drained[0]].address {
					w.t.Errorf("%s leads, though it is drained and another node is not", leader)
				}
			})
		})
	}
}

// With its lease, that node would confirm a message for a new binding as one that has no route.
func TestANewLeaderWaitsOutTheLeaseOfAForgottenNode(t *testing.T) {
	t.Parallel()
	withCluster(t, 5, func(w *world) {
		w.awaitHealth()
		leaderOf := func(b *boot) mesh.NodeID {
			b.mu.Lock()
			defer b.mu.Unlock()
			return b.topologyLeader
		}
		hosts := slices.Clone(w.hosts)
		i := slices.IndexFunc(hosts, func(h *host) bool { b := h.current.Load(); return leaderOf(b) == b.Self })
		leader, gone, b := hosts[i], hosts[(i+1)%5], hosts[(i+2)%5].current.Load()
		first, stale := leaderOf(b), gone.current.Load()
		gone.forgotten.Store(true)
		w.isolate(gone)
		b.clients.Go(func() { _ = b.submit(proposal{StateChange: &stateChange{stale.Self, removed}}) }) // these two return only when the lease is over
		b.clients.Go(func() { _ = b.Drain(leader.address, true) })
		w.eventually("another node leads", time.Minute, func() error {
			if now := leaderOf(b); now == 0 || now == first {
				return errors.New("none does")
			}
			return nil
		})
		w.declare(b, "q")
		if stale.InMajority() {
			w.t.Error("a change is settled while a node that lacks it has a lease")
		}
	})
}

func TestALateRequestToJoinLeavesItsSenderIn(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b, added := w.any(w.random), w.addHost(4)
		w.start(added)
		w.awaitHealth()
		if out := b.submit(proposal{Join: &joining{added.address, added.address, 3, mesh.LatestLevel}}); out.err == nil {
			w.t.Errorf("it joined again, as node %d", out.joined)
		}
		w.awaitHealth()
	})
}

func TestANodeIsCriticalWhileAnotherIsDown(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		b := others[0].current.Load()
		if queues, topology := b.Critical(); len(queues) > 0 || topology {
			w.t.Errorf("in a healthy cluster it is critical to %d queues, and to the topology: %v", len(queues), topology)
		}
		w.kill(leader)
		time.Sleep(5 * time.Second)
		if queues, topology := b.Critical(); len(queues) != 1 || !topology {
			w.t.Errorf("with a node down it is critical to %d queues, and to the topology: %v", len(queues), topology)
		}
	})
}

func TestAQueueThatLostItsMajorityWaitsToBeForced(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q", amqp.Field{Name: "x-quorum-initial-group-size", Value: int64(2)})
		leader, others := w.around("q")
		b := leader.current.Load()
		q := b.vhost.FindQueue("q")
		w.send(b, "q", labels(0, 5)...)
		if b.Force(q, leader.address) == nil {
			w.t.Error("a queue with a leader was forced")
		}
		for _, r := range b.Locate(q).Replicas {
			for _, h := range others {
				if h.address == r.Name {
					w.cutPower(h)
				}
			}
		}
		time.Sleep(time.Minute)
		if confirmed := b.publish("", "q", 100, label{2, 0})(); len(confirmed) > 0 {
			w.t.Error("one replica of two confirmed a message")
		}
		w.must(b.Force(q, leader.address))
		w.send(b, "q", labels(5, 1)...)
		w.wantContents(b, "q", labels(0, 6))
	})
}

func TestTheLastNodeIsDetachedAndFoundsANewCluster(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		_, others := w.around("q")
		last := others[0]
		_, err := last.current.Load().vhost.Do(vhost.Bind{Binding: vhost.Binding{Source: "amq.fanout", Destination: "q"}})
		w.must(err)
		w.send(last.current.Load(), "q", labels(0, 50)...)
		w.wantEqualReplicas()
		time.Sleep(5 * time.Second)
		w.cutPower(w.hosts...)
		w.single(last, func(b *boot) { b.publish("amq.fanout", "", 100, labels(50, 1)...)() })
		for _, h := range w.hosts {
			if h != last {
				h.disk = vfs.NewCrashableMem()
			}
		}
		w.startAll()
		w.wantEqualReplicas()
		w.wantContents(w.any(w.random), "q", labels(0, 51))
	})
}
