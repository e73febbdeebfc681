package cluster

import (
	"testing"
	"time"

	"github.com/leveret/leveret/persist"
)

// The follower gets two entries, their commit and the news of its leader's end
// at once, and its disk is still busy with them when its turn to campaign comes.
func TestAFollowerCampaignsDuringAWrite(t *testing.T) {
	t.Parallel()
	for follower := range 2 {
		withWorld(t, *firstSeed, 3, func(w *world) {
			w.startAll()
			q := w.declare(w.any(w.random), "q")
			leader, others := w.around("q")
			b, slow := leader.current.Load(), others[follower]
			store := slow.current.Load().store
			w.send(b, "q", labels(0, 1)...)
			time.Sleep(time.Second)

			before := string(store.Logs()[q.ID()])
			confirmed := b.publish("", "q", 100, labels(1, 1)...)
			for string(store.Logs()[q.ID()]) == before {
				time.Sleep(10 * time.Microsecond)
			}
			w.network.cut(leader.address, slow.address)
			confirmed()
			time.Sleep(10 * time.Millisecond)
			w.send(b, "q", labels(2, 1)...)
			time.Sleep(10 * time.Millisecond)

			store.WriteLater(func(persist.ReplicaWriter) {}, func() { time.Sleep(150 * time.Millisecond) })
			w.network.heal()
			w.stopAbruptly(leader)
			w.wantContents(slow.current.Load(), "q", labels(0, 3))
		})
	}
}

// stopAbruptly is a kill after which all that the node had sent still arrives.
func (w *world) stopAbruptly(h *host) {
	h.life.endpoint.Exit()
	w.cutPower(h)
}
