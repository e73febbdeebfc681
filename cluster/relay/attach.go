package relay

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/queue"
)

const (
	// recoveryLimit is how long a new leader waits for live nodes to say what their clients hold.
	recoveryLimit = 3 * time.Second
	// grace is how long a node whose link is down keeps its consumers and messages.
	grace = time.Second
)

// startRecovery holds all requests back until the awaited nodes have attached,
// so that nothing is delivered twice and the same consumer is the active one.
func (h *host) startRecovery() {
	h.recovering = true
	if !h.recoverIfComplete() {
		time.AfterFunc(recoveryLimit, func() { h.post(h.recover) })
	}
}

func (h *host) stopAwaiting(node mesh.NodeID) {
	h.mu.Lock()
	h.awaited = slices.DeleteFunc(h.awaited, func(other mesh.NodeID) bool { return other == node })
	h.mu.Unlock()
	h.recoverIfComplete()
}

func (h *host) recoverIfComplete() bool {
	if len(h.awaited) == 0 {
		h.recover()
	}
	return !h.recovering
}

func (h *host) recover() {
	if !h.recovering {
		return
	}
	deferred, latest := h.deferred, map[mesh.NodeID]*requests{}
	h.recovering, h.deferred = false, nil
	for _, f := range deferred {
		if f.Attachment != nil {
			latest[f.from] = f.requests
		}
	}
	h.mu.Lock()
	h.awaited = nil
	everyone := slices.Collect(maps.Keys(h.origins))
	h.mu.Unlock()
	h.attach(latest, everyone)
	h.local.Start()
	for _, f := range deferred {
		h.carryOut(f.from, f.requests)
	}
}

func (h *host) receive(from mesh.NodeID, f *requests) {
	if h.isCondemned() {
		h.turnAway(from, f, f.Ops)
		h.unpinBodies(f)
		return
	}
	if h.recovering {
		if h.deferred = append(h.deferred, deferredFrame{from, f}); f.Attachment != nil {
			h.stopAwaiting(from)
		}
		return
	}
	if f.Attachment != nil {
		h.attach(map[mesh.NodeID]*requests{from: f}, nil)
	}
	h.carryOut(from, f)
}

// lose takes its turn behind the frames that came before the link went down.
func (h *host) lose(node mesh.NodeID) {
	h.post(func() {
		if h.recovering {
			h.dropDeferred(node)
			h.stopAwaiting(node)
			return
		}
		h.mu.Lock()
		o := h.origins[node]
		if o == nil {
			h.mu.Unlock()
			return
		}
		o.session, o.lost = 0, o.lost+1
		lost := o.lost
		h.mu.Unlock()
		h.endTurns(o, 0)
		time.AfterFunc(grace, func() {
			h.post(func() {
				if o.session == 0 && o.lost == lost {
					h.attach(nil, []mesh.NodeID{node})
				}
			})
		})
	})
}

// dropDeferred forgets the frames of a node that wait for the recovery to end.
func (h *host) dropDeferred(node mesh.NodeID) {
	h.deferred = slices.DeleteFunc(h.deferred, func(f deferredFrame) bool {
		if f.from == node {
			h.unpinBodies(f.requests)
		}
		return f.from == node
	})
}

// newcomer is a consumer that a host learns of from an attachment.
type newcomer struct {
	subscription
	origin *origin
	holds  []ref
}

// attach makes the host agree with what nodes say that they have. Those of
// absent that say nothing have nothing.
func (h *host) attach(frames map[mesh.NodeID]*requests, absent []mesh.NodeID) {
	var origins []*origin
	var newcomers []*newcomer
	var claims []claim
	var hadConsumers []*origin
	for _, node := range slices.Compact(slices.Sorted(slices.Values(append(slices.Collect(maps.Keys(frames)), absent...)))) {
		h.mu.Lock()
		if h.origins[node] == nil {
			h.origins[node] = newOrigin(node)
		}
		o := h.origins[node]
		h.mu.Unlock()
		f := cmp.Or(frames[node], &requests{Attachment: &attachment{Boot: o.Boot}})
		if f.Attachment.Boot < o.Boot {
			continue
		}
		origins = append(origins, o)
		if o.Consuming {
			hadConsumers = append(hadConsumers, o)
		}
		added, unheld := h.reconcile(o, f)
		newcomers, claims = append(newcomers, added...), append(claims, unheld...)
	}
	h.claim(claims)
	slices.SortFunc(newcomers, func(a, b *newcomer) int {
		return cmp.Or(min(len(b.holds), 1)-min(len(a.holds), 1), cmp.Compare(a.Stamp, b.Stamp))
	})
	for _, c := range newcomers {
		h.resubscribe(c)
	}
	h.noteDesertion(hadConsumers...)
	for _, o := range origins {
		h.mu.Lock()
		h.countHolds(o)
		h.noteEngagement(o, false)
		proxies := slices.Collect(maps.Values(o.proxies))
		h.mu.Unlock()
		for _, p := range proxies {
			p.start()
		}
	}
}

type claim struct {
	origin *origin
	holding
}

// reconcile takes back what the node no longer has, and returns what the host does not know of.
func (h *host) reconcile(o *origin, f *requests) (newcomers []*newcomer, claims []claim) {
	a, outcome := f.Attachment, queue.Unseen
	h.endTurns(o, 0)
	h.mu.Lock()
	if a.Boot != o.Boot || f.Session == 0 {
		outcome = queue.Restore
		h.dropArrival(o)
	}
	if a.Boot != o.Boot {
		o.Boot, o.Last, o.Results = a.Boot, 0, nil
	}
	h.dropOutbox(o.outbox)
	oldHolds, oldProxies := o.holds, o.proxies
	o.session, o.outbox, o.holds, o.proxies = f.Session, nil, map[ref]hold{}, map[uint64]*proxy{}
	byID := map[uint64]*newcomer{}
	for _, p := range oldProxies {
		p.started = false
		p.forgetUntaken(len(p.untaken))
	}
	for _, s := range a.Consumers {
		// A stream's reader must go back to where its node stands.
		if p := oldProxies[s.ID]; p != nil && !h.local.IsStream() && outcome == queue.Unseen {
			delete(oldProxies, s.ID)
			o.proxies[s.ID] = p
			p.epoch, p.paused, p.held = s.Epoch, s.Paused, 0
		} else {
			byID[s.ID] = &newcomer{subscription: s, origin: o}
		}
	}
	for _, held := range a.Holds {
		r := ref{Consumer: held.Consumer, Seq: held.Place.Seq}
		switch old, known := oldHolds[r]; {
		case held.Until != 0 && held.Until <= o.Last:
		case known && !h.local.IsStream() && outcome == queue.Unseen:
			delete(oldHolds, r)
			if o.holds[r] = old; old.proxy != nil {
				old.proxy.held++
			}
		default:
			if claims = append(claims, claim{o, held}); byID[r.Consumer] != nil {
				byID[r.Consumer].holds = append(byID[r.Consumer].holds, r)
			}
		}
	}
	h.mu.Unlock()
	var handles []queue.Handle
	for _, old := range oldHolds {
		handles = append(handles, old.handle)
	}
	if len(handles) > 0 {
		h.local.Settle(handles, outcome)
	}
	for _, p := range oldProxies {
		p.subscription.Cancel()
	}
	return slices.Collect(maps.Values(byID)), claims
}

// claim passes over a message that has gone to another consumer since. Settling it will do nothing.
func (h *host) claim(claims []claim) {
	places := make([]queue.Place, len(claims))
	for i, c := range claims {
		places[i] = c.Place.plain()
	}
	if len(places) == 0 {
		return
	}
	handles := h.local.Claim(places)
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, handle := range handles {
		if c := claims[i]; handle.Holder != nil {
			c.origin.holds[ref{Consumer: c.Consumer, Seq: c.Place.Seq}] = hold{handle: handle}
		}
	}
}

func (h *host) resubscribe(c *newcomer) {
	o := c.origin
	p, err := h.subscribe(o, c.subscription)
	h.mu.Lock()
	if h.lastStamp = max(h.lastStamp, c.Stamp); err != nil {
		h.send(o, event{Consumer: c.ID}, true) // another has taken the queue for itself meanwhile
		h.mu.Unlock()
		return
	}
	slices.SortFunc(c.holds, func(a, b ref) int { return cmp.Compare(a.Seq, b.Seq) })
	refs := slices.DeleteFunc(slices.Compact(c.holds), func(r ref) bool { return o.holds[r].handle.Holder == nil })
	handles := make([]queue.Handle, len(refs))
	for i, r := range refs {
		handles[i] = o.holds[r].handle
	}
	h.mu.Unlock()
	p.subscription.Assume(handles)
	h.mu.Lock()
	defer h.mu.Unlock()
	for i, r := range refs {
		o.holds[r] = hold{handles[i], p}
	}
	p.held = len(refs)
}
