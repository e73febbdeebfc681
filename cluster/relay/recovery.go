package relay

import (
	"maps"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
)

// A new leader's queue has every unsettled message as ready, though clients may
// hold some. So it recovers first: it defers all frames until the nodes that were
// engaged have attached. Then nothing is delivered twice, and the same consumer
// is the active one. All of this file runs in tasks.
const (
	// recoveryLimit is how long a new leader waits for those nodes.
	recoveryLimit = 3 * time.Second
	// lossGrace is how long a node whose peer connection is down keeps its consumers and messages.
	lossGrace = time.Second
)

type deferredFrame struct {
	from  mesh.NodeID
	frame *requests
}

// nodesToAwait returns the engaged ones that are up.
func (l *leader) nodesToAwait(origins map[mesh.NodeID]*origin) (nodes []mesh.NodeID) {
	if l.isCondemned() {
		return nil
	}
	for node, o := range origins {
		if o.Engaged && l.relay.Mesh.Up(node) {
			nodes = append(nodes, node)
		}
	}
	return nodes
}

func (l *leader) startRecovery() {
	l.recovering = true
	if len(l.awaited) == 0 {
		l.finishRecovery()
	} else {
		l.postAfter(recoveryLimit, l.finishRecovery)
	}
}

func (l *leader) deferFrame(from mesh.NodeID, f *requests) {
	l.deferred = append(l.deferred, deferredFrame{from: from, frame: f})
	if f.inventory != nil {
		l.stopAwaiting(from)
	}
}

func (l *leader) stopAwaiting(node mesh.NodeID) {
	l.mu.Lock()
	l.awaited = slices.DeleteFunc(l.awaited, func(other mesh.NodeID) bool { return other == node })
	l.mu.Unlock()
	if len(l.awaited) == 0 {
		l.finishRecovery()
	}
}

// finishRecovery takes all inventories at once, starts the queue, and has the deferred frames run next.
func (l *leader) finishRecovery() {
	if !l.recovering {
		return
	}
	l.recovering = false
	l.mu.Lock()
	l.awaited = nil
	l.mu.Unlock()

	latest := map[mesh.NodeID]*requests{}
	var tasks []func()
	for _, d := range l.deferred {
		if d.frame.inventory != nil {
			latest[d.from] = d.frame
		}
		tasks = append(tasks, func() { l.carryOut(d.from, d.frame) })
	}
	l.deferred = nil

	l.attach(latest, slices.Collect(maps.Keys(l.origins)))
	l.local.Start()
	l.tasks.postFirst(tasks...)
}

// peerLost stops the deliveries to a node. Unless that attaches again soon, it then takes back all that the node has.
func (l *leader) peerLost(node mesh.NodeID) {
	if l.recovering {
		l.dropDeferred(node)
		l.stopAwaiting(node)
		return
	}
	o := l.origins[node]
	if o == nil {
		return
	}
	l.mu.Lock()
	o.attachment = notAttached
	o.losses++
	l.mu.Unlock()
	l.endAllTurns(o)

	thisLoss := o.losses
	l.postAfter(lossGrace, func() {
		if o.attachment == notAttached && o.losses == thisLoss {
			l.attach(nil, []mesh.NodeID{node})
		}
	})
}

func (l *leader) dropDeferred(node mesh.NodeID) {
	var kept []deferredFrame
	for _, d := range l.deferred {
		if d.from == node {
			l.unpinBodies(d.frame.ops)
		} else {
			kept = append(kept, d)
		}
	}
	l.deferred = kept
}
