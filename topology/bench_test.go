package topology

import (
	"fmt"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/vhost"
)

// bindMany gives a queue 200,000 bindings.
func (n *node) bindMany() {
	commands := []Command{InVHost{"/", declare("q")}}
	for i := range 200_000 {
		commands = append(commands, InVHost{"/", vhost.Bind{Binding: vhost.Binding{Source: "amq.topic", Destination: "q", Key: fmt.Sprint("a.b.", i)}}})
	}
	n.must(n.topology.DoAll("", commands...))
}

// On a cluster's member, the lease is not renewed for this long.
func BenchmarkDeleteAQueueWithManyBindings(b *testing.B) {
	n := &node{t: b, disk: vfs.NewMem()}
	n.open()
	defer n.close()
	for b.Loop() {
		b.StopTimer()
		n.bindMany()
		b.StartTimer()
		n.do(vhost.DeleteQueue{Name: "q"})
	}
}

func BenchmarkLoadManyBindings(b *testing.B) {
	n := &node{t: b, disk: vfs.NewMem()}
	n.open()
	defer n.close()
	n.bindMany()
	b.ReportAllocs()
	for b.Loop() {
		n.restart()
	}
}
