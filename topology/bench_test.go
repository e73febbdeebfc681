package topology

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/vhost"
)

// On a cluster's member, the lease is not renewed for this long.
func BenchmarkDeleteAQueueWithManyBindings(b *testing.B) {
	const bindings = 300_000
	n := &node{t: b, disk: vfs.NewMem()}
	n.open()
	defer n.close()
	for b.Loop() {
		b.StopTimer()
		commands := []Command{InVHost{"/", declare("q")}}
		for i := range bindings {
			commands = append(commands, InVHost{"/", vhost.Bind{Binding: vhost.Binding{Source: "amq.topic", Destination: "q", Key: fmt.Sprint("a.b.", i)}}})
		}
		n.must(n.topology.DoAll("", commands...))
		b.StartTimer()
		n.do(vhost.DeleteQueue{Name: "q"})
	}
}
