package topology

import (
	"fmt"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
)

// settle lets all happen that can, on the simulated clock.
func settle() {
	time.Sleep(time.Second)
	synctest.Wait()
}

// in returns the node as a client of another vhost, which it makes, sees it.
func (n *node) in(name string) *node {
	n.must(n.topology.DoAll("", PutVHost{Name: name}))
	other := *n
	other.VHost = n.topology.VHost(name)
	return &other
}

func (n *node) wantReady(queue string, want int64) {
	n.t.Helper()
	if got := n.queue(queue).Status().Ready; got != want {
		n.t.Errorf("%s of %s has %d messages ready, want %d", queue, n.Name(), got, want)
	}
}

// routeWide binds so many queues to amq.fanout that one message is a wide step, and routes one.
func (n *node) routeWide() (batch *publish.Batch) {
	for i := range 100 {
		name := fmt.Sprint("wide", i)
		n.do(declare(name), vhost.Bind{Binding: vhost.Binding{Source: "amq.fanout", Destination: name}})
	}
	batch = new(publish.Batch)
	n.route(batch, "", record.Content{Exchange: []byte("amq.fanout"), Persistent: true, Body: make([]byte, 2000)})
	return batch
}

func TestAHeldVHostLeavesTheGateToOthers(t *testing.T) {
	const waiters = 10 // more than the gate has room for
	dying := func(name string) vhost.Command {
		return declare(name, "x-message-ttl", 0, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "dead")
	}
	for kind, ask := range map[string]func(n *node, queue string){
		"dead letters": func(n *node, queue string) { n.publish(queue, 1) },
		"units": func(n *node, _ string) {
			go publish.InTurn(n.VHost, n.Budget().FullStep(), func() { n.publish("dead", 1) })
		},
	} {
		t.Run(kind, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				n := startNode(t)
				n.do(declare("dead"), dying("q"))
				held := n.in("held")
				held.do(declare("dead"))
				for i := range waiters {
					held.do(dying(fmt.Sprint(i)))
				}
				held.Journal().Hold()
				for i := range waiters {
					ask(held, fmt.Sprint(i))
				}
				settle()
				n.publish("q", 1)
				settle()
				n.wantReady("dead", 1)
				held.wantReady("dead", 0)
				held.Journal().Release()
				settle()
				held.wantReady("dead", waiters)
			})
		})
	}
}

func TestAWidePublishWaitsForAHeldVHost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startNode(t)
		batch := n.routeWide()
		n.Journal().Hold()
		go batch.Deliver(nil)
		settle()
		n.wantReady("wide0", 0)
		n.Journal().Release()
		settle()
		n.wantReady("wide0", 1)
		n.wantReady("wide99", 1)
	})
}

func TestAConfirmWaitsForTheDeletionThatMadeItsMessageUnroutable(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		n := startTrappedNode(t)
		n.VHost = n.topology.VHost(large)
		trap := &n.atLargeCommit
		trap.caught = make(chan struct{})
		trap.release = make(chan struct{})
		trap.isSet.Store(true)
		deleted := make(chan error)
		go func() { deleted <- doInLarge(n.topology, vhost.DeleteQueue{Name: "q"}) }()
		<-trap.caught

		var batch publish.Batch
		n.route(&batch, "q", record.Content{Persistent: true})
		var isConfirmed atomic.Bool
		go func() {
			var confirmed confirmation
			batch.Deliver(&confirmed)
			confirmed.Wait()
			isConfirmed.Store(true)
		}()
		settle()
		if isConfirmed.Load() {
			t.Error("the message is confirmed before the deletion is stored")
		}
		close(trap.release)
		n.must(<-deleted)
		settle()
		if !isConfirmed.Load() {
			t.Error("the message is not confirmed after the deletion")
		}
	})
}
