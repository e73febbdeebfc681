package vhost_test

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/vhost/publish"
)

// The queues keep nothing, so this is the cost of routing a batch of 64 and handing it over.
func BenchmarkRouteAndDeliver(b *testing.B) {
	for _, keys := range []int{1, 4} {
		b.Run(fmt.Sprint("keys=", keys), func(b *testing.B) {
			n := &node{t: b, disk: vfs.NewMem()}
			n.open()
			defer n.shut()
			for i := range keys {
				name := fmt.Sprint("q", i)
				n.do(declare(name, "x-max-length", 0), bind("amq.direct", name, name))
			}
			messages := make([]publish.Message, 64)
			for i := range messages {
				messages[i].Content = content("amq.direct", fmt.Sprint("q", i%keys), "a body")
				messages[i].Persistent = false
			}
			var batch publish.Batch
			b.ReportAllocs()
			for b.Loop() {
				if _, err := batch.Add(n.VHost, nil, messages); err != nil {
					b.Fatal(err)
				}
				batch.Deliver(nil)
			}
		})
	}
}
