package cluster

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// withDamage gives a test a queue of ten messages, each in a run of its own, beside another queue.
func withDamage(t *testing.T, test func(w *world, queue uint64, leader *host, others []*host)) {
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		q := w.declare(b, "q")
		w.declare(b, "other")
		for _, l := range labels(0, 10) {
			if len(b.publish("", "q", 6000, l)()) != 1 {
				w.t.Fatal("a message is not confirmed")
			}
		}
		w.send(b, "other", labels(0, 3)...)
		leader, others := w.around("q")
		w.wantEqualReplicas()
		test(w, q.ID(), leader, others)
		w.wantContents(w.any(w.random), "other", labels(0, 3))
	})
}

// spoilRun makes the fifth message unreadable in one node's store, behind its replica's back.
func (h *host) spoilRun(queue uint64) {
	spoilt := record.Run{Entries: []record.Entry{{Seq: 5, Message: bytes.Repeat([]byte{0xF0}, 100)}}, Slots: make([]record.Slot, 1), Due: record.Never}
	h.current.Load().store.Write(func(w persist.ReplicaWriter) { w.Append(record.Lane{Queue: queue}, spoilt) })
}

// flipInTables damages each place where a stopped host's tables have a body.
func (w *world) flipInTables(h *host, l label) {
	names, err := h.disk.List("data/store")
	w.must(err)
	flipped := 0
	for _, name := range names {
		if !strings.HasSuffix(name, ".sst") {
			continue
		}
		f, err := h.disk.OpenReadWrite("data/store/"+name, vfs.WriteCategoryUnspecified)
		w.must(err)
		data, err := io.ReadAll(f)
		w.must(err)
		if at := bytes.Index(data, l.body(6000)); at >= 0 {
			_, err = f.WriteAt([]byte{^data[at]}, int64(at))
			flipped++
		}
		w.must(errors.Join(err, f.Sync(), f.Close()))
	}
	if flipped == 0 {
		w.t.Fatal("no table has the message")
	}
}

func (w *world) awaitRebuilding() {
	w.t.Helper()
	w.eventually("the replicas are rebuilt", 2*time.Minute, func() error {
		for _, h := range w.hosts {
			if b := h.current.Load(); b == nil || len(b.store.Trouble().Rebuilding) > 0 {
				return errors.New(h.address + " is not done")
			}
		}
		return nil
	})
	w.awaitHealth()
	w.wantEqualReplicas()
}

// leadAfresh has a host open the queue, so that it reads the messages from its store.
func (w *world) leadAfresh(h *host) {
	w.stop(h)
	w.start(h)
	w.awaitHealth()
	b := h.current.Load()
	w.must(b.Lead(b.vhost.FindQueue("q"), h.address))
	time.Sleep(time.Second)
}

func (w *world) lostOnAllNodes() (lost int64) {
	for _, h := range w.hosts {
		lost += h.current.Load().store.Trouble().Lost
	}
	return lost
}

func TestAReplicaWithAnUnreadableMessageIsRebuiltFromOneThatHasIt(t *testing.T) {
	t.Parallel()
	withDamage(t, func(w *world, queue uint64, leader *host, others []*host) {
		leader.spoilRun(queue)
		others[0].spoilRun(queue)
		w.leadAfresh(leader)
		w.wantContents(leader.current.Load(), "q", labels(0, 10))
		w.awaitRebuilding()
		if lost := w.lostOnAllNodes(); lost != 0 {
			w.t.Errorf("%d messages are set aside", lost)
		}
	})
}

func TestDamageThatAllReplicasHaveIsSetAside(t *testing.T) {
	t.Parallel()
	withDamage(t, func(w *world, queue uint64, leader *host, _ []*host) {
		for _, h := range w.hosts {
			h.spoilRun(queue)
		}
		w.leadAfresh(leader)
		w.wantContents(leader.current.Load(), "q", append(labels(0, 4), labels(5, 5)...))
		w.awaitRebuilding()
		if lost := w.lostOnAllNodes(); lost != 1 {
			w.t.Errorf("%d messages are set aside, want 1", lost)
		}
	})
}

func TestAReplicaWithABadBlockIsRebuilt(t *testing.T) {
	t.Parallel()
	withDamage(t, func(w *world, _ uint64, leader *host, _ []*host) {
		w.leadAfresh(leader) // its start has turned the log into a table
		w.stop(leader)
		w.flipInTables(leader, label{1, 4})
		w.start(leader)
		w.leadAfresh(leader)
		w.wantContents(leader.current.Load(), "q", labels(0, 10))
		w.awaitRebuilding()
		if leader.current.Load().store.Trouble().Found == 0 {
			w.t.Error("no damage was found")
		}
	})
}

func TestAReplicaWhoseLogIsDamagedIsRebuilt(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(w persist.ReplicaWriter, queue uint64){
		"its state is unreadable":    func(w persist.ReplicaWriter, queue uint64) { w.SetLog(queue, []byte("noise")) },
		"its progress is unreadable": func(w persist.ReplicaWriter, queue uint64) { w.SetApplied(queue, []byte("noise")) },
		"all of it is gone":          func(w persist.ReplicaWriter, queue uint64) { w.Wipe(queue) },
	} {
		t.Run(name, func(t *testing.T) {
			withDamage(t, func(w *world, queue uint64, _ *host, others []*host) {
				h := others[0]
				w.stop(h)
				store, _ := w.openStore(h, h.disk)
				store.Write(func(w persist.ReplicaWriter) { damage(w, queue) })
				w.must(store.Close())
				w.start(h)
				time.Sleep(5 * time.Second)
				w.awaitRebuilding()
				w.cutPower(others[1])
				w.wantContents(h.current.Load(), "q", labels(0, 10))
			})
		})
	}
}

// Its leader knows of the damage before it has opened the queue, and so before it has told anyone that it leads.
func TestTheOnlyReplicaSetsABadBlockAsideAndServes(t *testing.T) {
	t.Parallel()
	withWorld(t, *firstSeed, 3, func(w *world) {
		w.startAll()
		w.declare(w.any(w.random), "q", amqp.Field{Name: "x-quorum-initial-group-size", Value: int64(1)})
		leader, others := w.around("q")
		b := others[0].current.Load()
		for _, l := range labels(0, 40) {
			if len(b.publish("", "q", 6000, l)()) != 1 {
				w.t.Fatal("a message is not confirmed")
			}
		}
		w.leadAfresh(leader) // its start has turned the log into a table
		w.stop(leader)
		w.flipInTables(leader, label{1, 20})
		w.start(leader)
		w.eventually("its node finds the damage", time.Minute, func() error {
			own := leader.current.Load()
			if own == nil {
				return errors.New("it does not serve")
			}
			_ = own.store.Verify(b.vhost.FindQueue("q").ID()) // it only has to read everything
			if own.store.Trouble().Found == 0 {
				return errors.New("it has found none")
			}
			return nil
		})
		w.awaitRebuilding()
		w.send(b, "q", label{1, 40})
		got := w.drain(b, "q")
		if len(got) < 2 || got[0].label != (label{1, 0}) || got[len(got)-1].label != (label{1, 40}) {
			w.t.Errorf("the queue has %d messages, and lacks its first or its last", len(got))
		}
	})
}

// A host that was told so early would go on taking requests, for a queue that is shut or was never opened.
func TestAQueueIsNotToldThatItIsReplacedBeforeItsTermHasEnded(t *testing.T) {
	t.Parallel()
	withWorld(t, *firstSeed, 1, func(w *world) {
		w.startAll()
		b := w.any(w.random)
		q := w.declare(b, "q")
		b.cancel() // the first step of a stop, and all of an expulsion
		termEnded, replaced := make(chan struct{}), make(chan bool, 1)
		go func() { replaced <- b.repair(q.ID(), errors.New("damage"), termEnded) }()
		synctest.Wait()
		if len(replaced) > 0 {
			w.t.Error("it has its answer while the term lasts")
		}
		close(termEnded)
		if !<-replaced {
			w.t.Error("it is told to set the damage aside")
		}
	})
}

// fillMemTables gets what has been written into tables, and has none of it read into the cache.
func (b *boot) fillMemTables() {
	filler, writer := b.store.NewBlob(64 << 20)
	for range 64 {
		writer.Add(make([]byte, 1<<20))
	}
	record.Sync(b.store)
	b.store.Unpin(filler)
	synctest.Wait()
}

func TestALeaderWithADamagedTopologyLetsAnotherFillANewDisk(t *testing.T) {
	t.Parallel()
	withDamage(t, func(w *world, _ uint64, damaged *host, others []*host) {
		b, marker := damaged.current.Load(), label{2, 1}
		w.declare(b, "marked", amqp.Field{Name: "note", Value: marker.body(6000)})
		b.fillMemTables()
		w.eventually("it leads the topology", time.Minute, func() error {
			b.mu.Lock()
			defer b.mu.Unlock()
			if b.topologyLeader == b.Self {
				return nil
			}
			b.replicas.Transfer(persist.TopologyGroup, b.topologyLeader, b.Self)
			return errors.New("it follows")
		})
		w.flipInTables(damaged, marker)

		w.stop(others[0])
		others[0].disk = vfs.NewCrashableMem()
		w.start(others[0])
		w.awaitHealth()
		notices := b.store.Trouble().Notices
		if !slices.ContainsFunc(notices, func(n record.Notice) bool { return strings.Contains(n.Problem, "topology is damaged") }) {
			w.t.Errorf("the notices are %v", notices)
		}
	})
}

func TestAQueueKeepsDamageUntilAnAbsentReplicaIsBackOrForgotten(t *testing.T) {
	t.Parallel()
	for end, lost := range map[string]int64{"back": 0, "forgotten": 1} {
		t.Run(end, func(t *testing.T) {
			withDamage(t, func(w *world, id uint64, leader *host, others []*host) {
				absent := others[1]
				w.stop(absent)
				leader.spoilRun(id)
				others[0].spoilRun(id)
				b := leader.current.Load()
				b.replicas.Reopen(id)
				time.Sleep(time.Second)
				r, err := b.consume(w.t, "q", backend.Consume{Prefetch: 10})
				w.must(err)
				time.Sleep(10 * time.Minute)
				if trouble := b.store.Trouble(); trouble.Lost > 0 || !strings.Contains(trouble.Rebuilding[id], "down or behind") {
					w.t.Fatalf("while the replica is away, the leader reports %+v", trouble)
				}
				if end == "back" {
					w.start(absent)
				} else {
					w.must(b.Forget(absent.address, false))
					w.setHosts([]*host{leader, others[0]})
				}
				for range 10 - lost {
					r.settle(w.next(r), queue.Ack)
				}
				w.awaitRebuilding()
				if got := w.lostOnAllNodes(); got != lost {
					w.t.Errorf("%d messages are set aside", got)
				}
			})
		})
	}
}
