package cluster

import (
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
)

const fixture = "../testdata/store-format-1-cluster"

var (
	regenerate = flag.Bool("regenerate", false, "write the stored fixture anew")

	billing = auth.Permission{User: "billing", VHost: "shop", Configure: "^c", Write: "^w", Read: "^r"}
)

func fixtureDir(i int) string { return filepath.Join(fixture, fmt.Sprint("n", i+1)) }

// writeFixture stores three members after a power cut. The last has missed
// changes that the others' logs hold, and a consumer held messages.
func writeFixture(w *world) {
	w.startAll()
	b := w.hosts[0].current.Load()
	w.declare(b, "orders", amqp.Field{Name: "x-queue-type", Value: "quorum"})
	_, err := b.vhost.Do(vhost.DeclareQueue{Name: "private", Exclusive: true, Owner: 1})
	w.must(err)
	w.send(b, "orders", labels(0, 10)...)
	w.awaitHealth()
	w.stop(w.hosts[2])

	w.declare(b, "late")
	w.must(b.Topology().DoAll("",
		topology.PutVHost{Name: billing.VHost}, topology.PutUser{Name: billing.User, Password: &auth.Password{Algorithm: auth.SHA256}}, topology.SetPermission(billing),
		topology.InVHost{VHost: "/", Command: vhost.Bind{Binding: vhost.Binding{Source: "amq.topic", Destination: "late", Key: "a.#"}}},
		topology.InVHost{VHost: "/", Command: vhost.SetPolicy{Name: "cap", Pattern: "^late$", ApplyTo: "queues", Definition: amqp.Table{{Name: "max-length", Value: int64(2)}}}},
	))
	w.send(b, "late", labels(0, 2)...)
	r, err := b.consume(w.t, "orders", backend.Consume{Prefetch: 3})
	w.must(err)
	r.settle(w.next(r), queue.Ack)
	w.must(r.queue.Sync())
	w.send(b, "orders", labels(10, 5)...)
	if len(b.publish("", "orders", largeBody, labels(15, 1)...)()) != 1 {
		w.t.Fatal("the large message is not confirmed")
	}
	w.cutPower(w.hosts...)

	w.must(os.RemoveAll(fixture))
	for i, h := range w.hosts {
		_, err := vfs.Clone(h.disk, vfs.Default, "data", fixtureDir(i), vfs.CloneSkip(func(path string) bool { return filepath.Base(path) == "LOCK" }))
		w.must(err)
	}
}

func (w *world) loadFixture() {
	for i, h := range w.hosts {
		_, err := vfs.Clone(vfs.Default, h.disk, fixtureDir(i), "data", vfs.CloneSync)
		w.must(err)
	}
}

func (w *world) wantFixture(b *boot) {
	w.t.Helper()
	if all, _ := b.Topology().Permissions(); len(all) != 2 || all[0] != billing && all[1] != billing {
		w.t.Errorf("the permissions are %+v", all)
	}
	w.eventually("the exclusive queue is swept", time.Minute, func() error {
		if b.vhost.FindQueue("private") != nil {
			return fmt.Errorf("%v is still there", b.vhost.FindQueue("private"))
		}
		return nil
	})
	got := w.drain(b, "orders")
	if len(got) != 15 || !got[0].Redelivered {
		w.t.Fatalf("orders has %d messages, want 15 that start with a redelivery", len(got))
	}
	for i, want := range labels(1, 15) {
		if got[i].label != want {
			w.t.Errorf("message %d of orders is %v", i, got[i].label)
		}
	}
	b.publish("amq.topic", "a.b", 100, labels(2, 1)...)()
	w.wantContents(b, "late", labels(1, 2))
}

func TestFixtureOpensWhole(t *testing.T) {
	if *regenerate {
		withWorld(t, 1, 3, writeFixture)
	}
	t.Run("the member that was behind", func(t *testing.T) {
		withWorld(t, 1, 3, func(w *world) {
			w.loadFixture()
			w.startAll()
			w.wantEqualReplicas()
			w.stop(w.hosts[0])
			w.wantFixture(w.hosts[2].current.Load())
		})
	})
	t.Run("a detached member", func(t *testing.T) {
		withWorld(t, 1, 3, func(w *world) {
			w.loadFixture()
			w.single(w.hosts[0], w.wantFixture)
		})
	})
}
