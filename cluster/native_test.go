package cluster

import (
	"testing"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost/publish"
)

func TestANativeFormSurvivesTheLossOfItsLeader(t *testing.T) {
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		b := others[0].current.Load()
		sent := record.Content{
			RoutingKey: []byte("q"), Properties: []byte{0, 0}, Body: []byte("body"), TTL: record.Never, Persistent: true,
			Protocol: 7, Native: []byte("sections"),
		}
		var batch publish.Batch
		_, err := batch.Add(b.vhost, nil, []publish.Message{{Content: sent}})
		w.must(err)
		confirm := new(receipt)
		batch.Deliver(confirm)
		confirm.Wait()
		w.kill(leader)

		d, _, err := b.vhost.FindQueue("q").Get(true)
		w.must(err)
		if string(d.Message) != string(sent.Append(nil)) {
			w.t.Errorf("the new leader has %q", d.Message)
		}
	})
}
