package topology

import (
	"testing"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/transfer"
)

// route adds a message for the default exchange to a batch.
func (n *node) route(batch *publish.Batch, key string, c record.Content) {
	n.t.Helper()
	c.RoutingKey = []byte(key)
	c.Properties = []byte{0, 0}
	c.TTL = record.Never
	_, err := batch.Add(n.VHost, nil, []publish.Message{{Content: c}})
	n.must(err)
}

type deafReplier struct{}

func (deafReplier) Reply(record.Message) {}

// A commit goes on when its connection has ended, and the publisher's pins with it.
func TestSpilledReplyKeepsItsLargeBody(t *testing.T) {
	n := startNode(t)
	address := n.ReplyPrefix() + "asker"
	n.AddReplier(address, deafReplier{})
	body := n.store.PutBlob([]byte("the answer"))
	var batch publish.Batch
	n.route(&batch, address, record.Content{Blob: body})
	var named []record.Blob
	batch.Spill(func(part publish.Part) { named = append(named, part.Bodies...) })
	n.store.Unpin(body)
	if len(named) != 1 || named[0] != body || n.store.PinnedBlobs() != 1 {
		t.Errorf("the parts name %v and %d blobs are pinned, want %v for both", named, n.store.PinnedBlobs(), body)
	}
}

// No limit counts such publishes, so a transaction can have any number of them.
func TestSpillKeepsNothingOfUnroutedMessages(t *testing.T) {
	n := startNode(t)
	n.do(declare("q"))
	var batch publish.Batch
	for _, body := range []string{"a", "b", "c"} {
		for range 1000 {
			n.route(&batch, "nowhere", record.Content{})
		}
		n.route(&batch, "q", record.Content{Body: []byte(body)})
	}
	var loaded publish.Batch
	batch.Spill(func(part publish.Part) {
		if len(part.Data) > 200 {
			t.Errorf("three small messages take %d bytes", len(part.Data))
		}
		n.must(loaded.Load(n.VHost, part.Data, false))
	})
	loaded.Deliver(nil)
	n.wantBodies("q", "abc")
}

func TestDiskAlarmJudgesEachMessageOfAMove(t *testing.T) {
	n := startNode(t)
	n.do(declare("from"), declare("first"), declare("second"))
	for _, b := range [][2]string{{"one", "first"}, {"both", "first"}, {"both", "second"}} {
		n.do(vhost.Bind{Binding: vhost.Binding{Source: "amq.direct", Key: b[0], Destination: b[1]}})
	}
	n.do(vhost.Bind{Binding: vhost.Binding{Source: "amq.fanout", Destination: "from"}})
	var batch publish.Batch
	for i, key := range []string{"one", "both", "one", "both"} {
		c := record.Content{Exchange: []byte("amq.fanout"), RoutingKey: []byte(key), Properties: []byte{0, 0}, Body: []byte{'a' + byte(i)}, TTL: record.Never}
		_, err := batch.Add(n.VHost, nil, []publish.Message{{Content: c}})
		n.must(err)
	}
	batch.Deliver(nil)

	n.Budget().SetDisk(queue.DiskShort, 1<<20)
	from := n.queue("from")
	first, end, _ := from.Span()
	chosen, _ := from.Browse(first, end, 1<<20)
	_, _, err := transfer.Order{Way: transfer.ToExchange, Name: "amq.direct"}.Do(nil, from, chosen)
	n.must(err)
	n.wantBodies("first", "ac")
	n.wantBodies("second", "")
	n.wantBodies("from", "bd")
}
