package link

import (
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

func TestAnOperatorsChangeOutlastsARivalOne(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	store, err := persist.Open(persist.Options{Dir: "data", FS: vfs.NewMem()})
	check(err)
	top, err := topology.Open(topology.Options{
		Queues: &queue.Env{Journal: store, Store: store, Clock: clock.System{}, Budget: queue.NewBudget(1 << 20)},
		Stored: store.Definitions, DefaultQueueType: setting.Classic,
	})
	check(err)
	t.Cleanup(func() {
		top.Close()
		check(store.Close())
	})
	check(top.DoAll("", topology.PutVHost{Name: "/"}))
	notes := &notebook{options: &Options{Topology: top, RaiseFormat: func() {}}, changed: func() {}}
	id := ID{Kind: Shovel, VHost: "/", Name: "s"}
	addBuffer := func(n *bufferNote) { n.Buffers = append(n.Buffers, Buffer{}) }
	check(notes.changeBuffers(id, addBuffer))

	rivals := 2
	check(notes.insistOnChange(id, func(n *bufferNote) {
		if rivals > 0 {
			rivals--
			check(notes.changeBuffers(id, addBuffer))
		}
		n.Purged = true
	}))
	if got := notes.buffers(id); !got.Purged || len(got.Buffers) != 3 {
		t.Errorf("the note is %+v, want it purged with three buffers", got)
	}
}
