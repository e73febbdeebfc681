package cluster

import (
	"fmt"
	"testing"
	"time"
)

func (w *world) awaitLeader(b *boot, name string, want *host) {
	w.t.Helper()
	w.eventually("the leader moves", 20*time.Second, func() error {
		if leads := b.Locate(b.vhost.FindQueue(name)).LeaderName; leads != want.address {
			return fmt.Errorf("%q leads, not %s", leads, want.address)
		}
		return nil
	})
}

func TestALeaderMovesThoughTheRequestIsLost(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		b, heir := others[0].current.Load(), others[w.random.IntN(2)]
		w.isolate(leader)
		w.must(b.Lead(b.vhost.FindQueue("q"), heir.address))
		w.awaitLeader(b, "q", heir)
	})
}

func TestLeadersEvenOutThoughRequestsAreLost(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		first, b := w.hosts[0], w.hosts[1].current.Load()
		for i := range 9 {
			q := w.declare(b, fmt.Sprint("q", i))
			w.awaitHealth()
			w.must(b.Lead(q, first.address))
			w.awaitLeader(b, q.Name(), first)
		}
		w.awaitHealth()
		w.network.cut(b.options.Listen, first.address)
		if started := b.RebalanceLeaders(); started != 6 {
			w.t.Fatalf("%d hand-overs were started, want 6", started)
		}
		time.Sleep(100 * time.Millisecond)
		w.network.reset(b.options.Listen)
		w.network.heal()
		time.Sleep(10 * time.Second)
		leads := map[string]int{}
		for _, q := range b.survey() {
			leads[b.Locate(b.vhost.FindQueue(q.queue.Name())).LeaderName]++
		}
		for _, h := range w.hosts {
			if leads[h.address] != 3 {
				w.t.Fatalf("the nodes lead %v, want 3 each", leads)
			}
		}
	})
}

// A request that has been met must not undo what happens later.
func TestALeaderIsMovedOnlyOnce(t *testing.T) {
	t.Parallel()
	withCluster(t, 3, func(w *world) {
		w.declare(w.any(w.random), "q")
		leader, others := w.around("q")
		for i, heir := range []*host{others[0], leader} {
			b := others[i].current.Load()
			w.must(b.Lead(b.vhost.FindQueue("q"), heir.address))
			w.awaitLeader(b, "q", heir)
			time.Sleep(time.Second)
		}
		for range 20 {
			if leads, _ := w.around("q"); leads != leader {
				w.t.Fatalf("%s leads, want %s", leads.address, leader.address)
			}
			time.Sleep(500 * time.Millisecond)
		}
	})
}
