package cluster

import (
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

// slowCommand has each host take the given time over a command, as it would over a large import.
// It returns what waits for the answer.
func (w *world) slowCommand(by *boot, takes func(*host) time.Duration) (answer func() error) {
	_, err := by.Topology().Do("", topology.PutVHost{Name: "doomed"})
	w.must(err)
	for _, h := range w.hosts {
		took := takes(h)
		h.current.Load().Topology().OnRevocation(func(topology.Revocation) { time.Sleep(took) })
	}
	answered := make(chan error, 1)
	go func() {
		_, err := by.Topology().Do("", topology.DeleteVHost{Name: "doomed"})
		answered <- err
	}()
	return func() error { return <-answered }
}

func TestOtherVHostsConfirmWhileASlowCommandIsApplied(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		w.declare(b, "q")
		w.awaitHealth()
		const takes = 20 * time.Second
		end := time.Now().Add(takes + 2*leaseTime)
		answer := w.slowCommand(b, func(*host) time.Duration { return takes })
		for i := 0; time.Now().Before(end); i++ {
			h := w.hosts[i%len(w.hosts)]
			start := time.Now()
			confirmed := h.current.Load().publish("", "q", 100, label{1, uint32(i)})()
			if took := time.Since(start); len(confirmed) != 1 || took > 200*time.Millisecond {
				w.t.Fatalf("%s confirms %d messages after %v, with %v to go", h.address, len(confirmed), took, time.Until(end))
			}
			time.Sleep(100 * time.Millisecond)
		}
		w.must(answer())
	})
}

// Whichever node is slow, the leader too, it must not confirm by a topology that lacks a binding which was answered.
func TestANodeThatIsSlowToApplyMissesNoAnsweredBinding(t *testing.T) {
	t.Parallel()
	for slowHost := range 3 {
		t.Run(fmt.Sprint(slowHost), func(t *testing.T) {
			withCluster(t, 3, func(w *world) {
				slow := w.hosts[slowHost]
				b := w.hosts[(slowHost+1)%3].current.Load()
				w.declare(b, "q")
				w.awaitHealth()
				answer := w.slowCommand(b, func(h *host) time.Duration {
					if h == slow {
						return 7 * time.Second
					}
					return 0
				})
				time.Sleep(time.Second)
				_, err := b.vhost.Do(vhost.Bind{Binding: vhost.Binding{Source: "amq.fanout", Destination: "q"}})
				w.must(err)

				var confirmed []label
				for i, end := 0, time.Now().Add(8*time.Second); time.Now().Before(end); i++ {
					confirmed = append(confirmed, slow.current.Load().publish("amq.fanout", "", 100, label{1, uint32(i)})()...)
					time.Sleep(200 * time.Millisecond)
				}
				if len(confirmed) == 0 {
					w.t.Error("the slow node never confirms again")
				}
				w.must(answer())
				w.wantContents(b, "q", confirmed)
			})
		})
	}
}

func TestCommandsThatWaitBehindASlowOneSurviveAPowerCut(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		answer := w.slowCommand(b, func(*host) time.Duration { return 3 * time.Second })
		time.Sleep(time.Second)
		var declaring sync.WaitGroup
		declaring.Go(func() { _, _ = b.vhost.Do(vhost.DeclareQueue{Name: "behind", Durable: true}) })
		time.Sleep(time.Second)
		w.cutPower(w.hosts...)
		_ = answer()
		declaring.Wait()

		w.startAll()
		for _, h := range w.hosts {
			b := h.current.Load()
			if b.vhost.FindQueue("behind") == nil || b.Topology().VHost("doomed") != nil {
				w.t.Errorf("%s lacks a command that was committed", h.address)
			}
		}
	})
}

func TestANewQueueDoesNotWaitForTheElectionsOfAnImport(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		b := w.any(w.random)
		w.network.change(func() { w.network.maxDelay = time.Millisecond })
		const count = 1500
		var commands []topology.Command
		for i := range count {
			declare := vhost.DeclareQueue{Name: fmt.Sprint("q", i), Durable: true}
			commands = append(commands, topology.InVHost{VHost: "/", Command: declare})
		}
		w.must(b.Topology().DoAll("", commands...))
		w.declare(b, "late")
		w.send(b, "late", labels(0, 1)...)
		led := 0
		for _, q := range b.survey() {
			if q.leader != 0 {
				led++
			}
		}
		if led > count/2 {
			w.t.Errorf("%d of %d imported queues had leaders first", led, count)
		}
		w.awaitHealth()
	})
}
