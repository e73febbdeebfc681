package cluster

import (
	"encoding/json"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/cluster/replica"
	"github.com/leveret/leveret/persist"
)

// change writes to a stopped host's store.
func (w *world) change(h *host, write func(persist.ReplicaWriter)) {
	store, _ := w.openStore(h, h.disk)
	store.Write(write)
	w.must(store.Close())
}

// noteLoss has a stopped host believe that it has blanked a block with these keys.
func (w *world) noteLoss(h *host, first, last string) {
	data, err := json.Marshal(map[string]any{"Losses": []any{map[string]any{"First": []byte(first), "Last": []byte(last), "Problem": "a block is lost"}}})
	w.must(err)
	f, err := h.disk.Create("data/SUSPECT", vfs.WriteCategoryUnspecified)
	w.must(err)
	_, err = f.Write(data)
	w.must(errors.Join(err, f.Sync(), f.Close()))
}

// awaitNewTopology waits until a host votes on the topology under a later id than the given one.
func (w *world) awaitNewTopology(h *host, old replica.ID) {
	w.t.Helper()
	w.eventually("the topology is renewed", time.Minute, func() error {
		b := h.current.Load()
		if b == nil {
			return errors.New("the node does not serve")
		}
		id, _ := b.replicas.Own(persist.TopologyGroup)
		b.mu.Lock()
		defer b.mu.Unlock()
		if id <= old || id.Node() != old.Node() || !slices.ContainsFunc(b.topologyReplicas, func(m replica.Member) bool { return m.ID == id && m.Voter }) {
			return errors.New("no new replica votes")
		}
		return b.store.Damaged(persist.TopologyGroup)
	})
	w.awaitHealth()
}

// withOnlyCopy gives a test the host that has the only replica of the queue "only".
func withOnlyCopy(t *testing.T, test func(w *world, h *host, others []*host)) {
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "only", amqp.Field{Name: "x-quorum-initial-group-size", Value: int64(1)})
		h, others := w.around("only")
		w.send(h.current.Load(), "only", labels(0, 5)...)
		time.Sleep(4 * countInterval)
		test(w, h, others)
		w.wantContents(h.current.Load(), "only", labels(0, 5))
	})
}

func TestAMemberStartsOnDamagedRecordsOfItsOwn(t *testing.T) {
	t.Parallel()
	noise := []byte("noise")
	for name, damage := range map[string]func(persist.ReplicaWriter){
		"its identity is lost":       func(w persist.ReplicaWriter) { w.SetIdentity(nil) },
		"its identity is unreadable": func(w persist.ReplicaWriter) { w.SetIdentity(noise) },
		"its votes are lost":         func(w persist.ReplicaWriter) { w.SetLog(persist.TopologyGroup, nil) },
		"its votes are unreadable":   func(w persist.ReplicaWriter) { w.SetLog(persist.TopologyGroup, noise) },
		"a definition is unreadable": func(w persist.ReplicaWriter) { w.Define("v/", noise) },
	} {
		t.Run(name, func(t *testing.T) {
			withOnlyCopy(t, func(w *world, h *host, others []*host) {
				for range 2 {
					old, _ := h.current.Load().replicas.Own(persist.TopologyGroup)
					w.stop(h)
					w.change(h, damage)
					w.start(h)
					w.awaitNewTopology(h, old)
				}
				w.cutPower(others[0])
				w.declare(h.current.Load(), "with its vote")
			})
		})
	}
}

func TestARenewedMemberThatIsReplacedLosesItsVote(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		h := w.hosts[0]
		old, _ := h.current.Load().replicas.Own(persist.TopologyGroup)
		w.stop(h)
		w.change(h, func(w persist.ReplicaWriter) { w.SetIdentity(nil) })
		w.start(h)
		w.awaitNewTopology(h, old)
		w.stop(h)
		h.disk = vfs.NewCrashableMem()
		w.startAll()
		w.cutPower(w.hosts[1])
		w.declare(h.current.Load(), "with two of three")
	})
}

func TestAMemberStartsOnABadBlockOfItsTopology(t *testing.T) {
	t.Parallel()
	withOnlyCopy(t, func(w *world, h *host, _ []*host) {
		b, marker := h.current.Load(), label{2, 1}
		old, _ := b.replicas.Own(persist.TopologyGroup)
		w.declare(b, "marked", amqp.Field{Name: "note", Value: marker.body(6000)})
		w.declare(b, "padding", amqp.Field{Name: "note", Value: label{2, 2}.body(6000)}) // it keeps the messages out of that block
		b.fillMemTables()
		w.stop(h)
		w.flipInTables(h, marker)
		w.start(h)
		w.awaitNewTopology(h, old)
		if h.current.Load().vhost.FindQueue("marked") == nil {
			w.t.Error("the lost definition is not back")
		}
	})
}

func TestMembersThatFindTheirTopologyDamagedRenewItAsTheyRun(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b, marker := w.any(w.random), label{2, 1}
		w.declare(b, "marked", amqp.Field{Name: "note", Value: marker.body(6000)})
		w.send(b, "marked", labels(0, 5)...)
		damaged := w.hosts[:2] // a majority
		for _, h := range damaged {
			h.current.Load().fillMemTables()
			w.flipInTables(h, marker)
		}
		var old []replica.ID
		for _, h := range damaged {
			old = append(old, replica.NewID(h.current.Load().Self, 0))
			h.current.Load().store.CheckTables()
		}
		for i, h := range damaged {
			w.awaitNewTopology(h, old[i])
		}
		w.wantContents(damaged[0].current.Load(), "marked", labels(0, 5))
	})
}

func TestADamagedMemberDoesNotVoteOnWhatItHasForgotten(t *testing.T) {
	t.Parallel()
	withOnlyCopy(t, func(w *world, h *host, others []*host) {
		old, _ := h.current.Load().replicas.Own(persist.TopologyGroup)
		behind, witness := others[0], others[1]
		w.stop(behind)
		w.declare(h.current.Load(), "later")
		w.cutPower(h, witness)
		w.change(h, func(w persist.ReplicaWriter) { w.SetLog(persist.TopologyGroup, nil) })
		w.start(h)
		w.start(behind)
		time.Sleep(time.Minute)
		if h.current.Load() != nil || behind.current.Load().InMajority() {
			w.t.Fatal("they serve without the only member that knows all")
		}
		w.start(witness)
		w.awaitNewTopology(h, old)
		if behind.current.Load().vhost.FindQueue("later") == nil {
			w.t.Error("a confirmed declaration is lost")
		}
	})
}

func TestDamageLetsNoOlderCopyIn(t *testing.T) {
	t.Parallel()
	withOnlyCopy(t, func(w *world, h *host, _ []*host) {
		older := &host{address: h.address, disk: h.disk.CrashClone(vfs.CrashCloneCfg{})}
		w.declare(h.current.Load(), "later")
		time.Sleep(4 * countInterval)
		w.stop(h)
		time.Sleep(startPatience)
		w.noteLoss(older, "dg", "dh")
		store, options := w.openStore(older, older.disk)
		_, err := Start(w.t.Context(), Options{
			Name: h.address, Network: w.network.newEndpoint(h.address), Listen: h.address, Store: store, Log: options.Log, Topology: options,
		})
		w.must(store.Close())
		if !errors.Is(err, mesh.ErrOutdated) {
			w.t.Fatalf("it starts with the error %v", err)
		}
		w.start(h)
		w.awaitHealth()
	})
}

func TestAReplicaThatIsLostWholeDoesNotVoteUnderItsOldID(t *testing.T) {
	t.Parallel()
	withDamage(t, func(w *world, queue uint64, h *host, others []*host) {
		behind, witness := others[0], others[1]
		old, _ := h.current.Load().replicas.Own(queue)
		w.stop(behind)
		w.send(h.current.Load(), "q", label{1, 10})
		w.cutPower(h, witness)
		w.change(h, func(w persist.ReplicaWriter) { w.Wipe(queue) })
		log := storedKey("r", queue)
		w.noteLoss(h, log, log+"\xff")
		w.start(behind)
		for range 2 { // the doubt outlasts a restart
			w.stop(h)
			w.start(h)
			time.Sleep(4 * startPatience)
			if leader, _ := behind.current.Load().relay.Leader(queue); leader != 0 {
				w.t.Fatal("the queue has a leader that lacks a confirmed message")
			}
		}
		w.start(witness)
		w.awaitRebuilding()
		if id, _ := h.current.Load().replicas.Own(queue); id == old {
			w.t.Error("the replica has its old id")
		}
		w.wantContents(h.current.Load(), "q", labels(0, 11))
	})
}
