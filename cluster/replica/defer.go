package replica

import (
	"time"

	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// A committed entry is safe in the log, so its records need not be replayed at
// once. A queue's are deferred, and then replayed together, less those that later
// ones undo. So a message that is consumed soon is written once, in the log, and a
// commit costs a replica one write. The log is kept until its entries are replayed.
const (
	deferDelay = 500 * time.Millisecond
	// maxReplay is the size at which deferred records are replayed, so that no write grows large.
	maxReplay = 3 << 20
	// eagerTime is how long a leader defers nothing after its queue has waited to read the store.
	eagerTime = time.Second
)

type deferState struct {
	deferred      record.Merger
	deferredBytes int // of its entries, in allDeferredBytes
	isInDeferLine bool
	// replayIsDue has the next write replay all that is applied.
	replayIsDue bool
	eagerUntil  time.Time
}

// deferral is a place in the line of the groups that have deferred records.
type deferral struct {
	group *group
	since time.Time
}

// deferRecords takes those of a committed entry.
func (g *group) deferRecords(records []byte) {
	g.log.must(g.deferred.Add(records))
	g.deferredBytes += len(records)
	g.allDeferredBytes += len(records)
	if !g.isInDeferLine {
		g.isInDeferLine = true
		g.deferLine = append(g.deferLine, deferral{group: g, since: time.Now()})
	}
	isEager := !g.eagerUntil.IsZero() && time.Now().Before(g.eagerUntil)
	if isEager || g.deferred.Size() >= maxReplay {
		g.replaySoon()
	}
}

// replaySoon has the group's next write replay what is deferred, and starts that write. The topology defers nothing.
func (g *group) replaySoon() {
	if g.isTopology() || g.log.inStore.Index == g.log.applied.Index {
		return
	}
	g.replayIsDue = true
	g.allDeferredBytes -= g.deferredBytes
	g.deferredBytes = 0
	g.touch()
}

// replayOldest does so while the node has deferred too much, or for too long.
func (r *Replicas) replayOldest(now time.Time) {
	for len(r.deferLine) > 0 {
		oldest := r.deferLine[0]
		if r.allDeferredBytes <= r.MaxDeferredBytes && now.Sub(oldest.since) < deferDelay {
			return
		}
		r.deferLine[0] = deferral{}
		r.deferLine = r.deferLine[1:]
		oldest.group.isInDeferLine = false
		oldest.group.replaySoon()
	}
}

// takeDeferred returns the batches that bring the store up to all that is applied.
func (g *group) takeDeferred() (batches [][]byte) {
	batches = g.deferred.Batches()
	g.deferred = record.Merger{}
	g.allDeferredBytes -= g.deferredBytes
	g.deferredBytes = 0
	g.replayIsDue = false
	g.log.inStore = g.log.applied
	return batches
}

func replay(w persist.ReplicaWriter, group uint64, batches [][]byte) error {
	for _, records := range batches {
		if damage := w.Replay(group, records); damage != nil {
			return damage
		}
	}
	return nil
}

// AwaitReplay returns when the store has all that the Term has committed, or the
// Term has ended. The caller must hold no lock that resigning needs.
func (t *Term) AwaitReplay() {
	t.mu.Lock()
	if t.replayed >= t.committed || t.hasEnded {
		t.mu.Unlock()
		return
	}
	wanted := t.committed
	t.mu.Unlock()

	t.replicas.postTo(t.Group, func(g *group) {
		g.eagerUntil = time.Now().Add(eagerTime)
		g.replaySoon()
	})

	t.mu.Lock()
	defer t.mu.Unlock()
	for t.replayed < wanted && !t.hasEnded {
		t.moved.Wait()
	}
}

// noteReplayed says that the store has the entries through an index.
func (t *Term) noteReplayed(index uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.replayed = index
	t.moved.Broadcast()
}
