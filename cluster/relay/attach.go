package relay

import (
	"cmp"
	"maps"
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/queue"
)

// An inventory is the truth about a node. What the leader has beyond it, it
// takes back. What it lacks, it claims from the queue and subscribes again. All
// of this file runs in tasks.

// missing is what inventories have and the leader lacks.
type missing struct {
	consumers []*missingConsumer
	holds     []missingHold
}

type missingConsumer struct {
	consumerState
	origin *origin
	holds  []deliveryID // those of the missing holds that are its own
}

type missingHold struct {
	heldMessage
	origin *origin
}

// surplus is what the leader had of a node, and its inventory has not confirmed.
type surplus struct {
	consumers map[uint64]*remoteConsumer
	holds     map[deliveryID]hold
}

// attach makes the leader agree with the inventories in some nodes' frames. A
// node among others that has no frame is given up: it has nothing.
func (l *leader) attach(frames map[mesh.NodeID]*requests, others []mesh.NodeID) {
	nodes := slices.AppendSeq(slices.Clone(others), maps.Keys(frames))
	slices.Sort(nodes)

	var lacks missing
	var origins, hadConsumers []*origin
	for _, node := range slices.Compact(nodes) {
		o := l.originOf(node)
		f := frames[node]
		if f == nil {
			f = &requests{attachment: notAttached, inventory: &inventory{Boot: o.Boot}}
		}
		if f.inventory.Boot < o.Boot {
			continue // it is from a process that has ended
		}
		origins = append(origins, o)
		if o.Consuming {
			hadConsumers = append(hadConsumers, o)
		}
		l.reconcile(o, f.attachment, f.inventory, &lacks)
	}

	l.claim(lacks.holds)
	slices.SortFunc(lacks.consumers, bySeniority)
	for _, c := range lacks.consumers {
		l.resubscribe(c)
	}
	l.checkAbandonment(hadConsumers...)
	for _, o := range origins {
		l.startConsumers(o)
	}
}

func (l *leader) originOf(node mesh.NodeID) *origin {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.origins[node] == nil {
		l.origins[node] = newOrigin(node)
	}
	return l.origins[node]
}

// bySeniority puts consumers that hold messages first, and then the older. So the single active one stays so.
func bySeniority(a, b *missingConsumer) int {
	switch {
	case len(a.holds) > 0 && len(b.holds) == 0:
		return -1
	case len(a.holds) == 0 && len(b.holds) > 0:
		return +1
	}
	return cmp.Compare(a.Stamp, b.Stamp)
}

// reconcile takes back what a node no longer has, and adds to lacks what the leader does not know of.
func (l *leader) reconcile(o *origin, attachment uint64, inv *inventory, lacks *missing) {
	l.endAllTurns(o)
	// The clients of such a node may have seen what it does not list. Otherwise none has.
	isRestartedOrGone := inv.Boot != o.Boot || attachment == notAttached
	outcome := queue.Unseen
	if isRestartedOrGone {
		outcome = queue.Restore
	}
	// A stream's reader is made anew, as it must go back to where its node stands.
	mayKeep := !isRestartedOrGone && !l.local.IsStream()

	l.mu.Lock()
	if isRestartedOrGone {
		l.dropArriving(o)
	}
	old := l.resetOrigin(o, attachment, inv.Boot)
	var keepable surplus
	if mayKeep {
		keepable = old
	}
	o.restore(inv, keepable, lacks)
	l.mu.Unlock()

	var handles []queue.Handle
	for _, h := range old.holds {
		handles = append(handles, h.handle)
	}
	if len(handles) > 0 {
		l.local.Settle(handles, outcome)
	}
	for _, c := range old.consumers {
		c.subscription.Cancel()
	}
}

// resetOrigin begins an attachment with nothing, and returns what the last one had. It needs l.mu.
func (l *leader) resetOrigin(o *origin, attachment, boot uint64) surplus {
	if boot != o.Boot { // the numbers of its ops start again
		o.Boot = boot
		o.LastWrite = 0
		o.Answers = nil
	}
	o.attachment = attachment
	l.emptyOutbox(o)

	old := surplus{consumers: o.consumers, holds: o.holds}
	o.consumers = map[uint64]*remoteConsumer{}
	o.holds = map[deliveryID]hold{}
	for _, c := range old.consumers {
		c.started = false
		c.forgetUntaken(len(c.untaken))
	}
	return old
}

// restore moves what the inventory lists from old back to the origin, or else adds it to lacks. It needs the leader's lock.
func (o *origin) restore(inv *inventory, old surplus, lacks *missing) {
	missingByID := map[uint64]*missingConsumer{}
	for _, state := range inv.Consumers {
		c := old.consumers[state.ID]
		if c == nil {
			lacked := &missingConsumer{consumerState: state, origin: o}
			missingByID[state.ID] = lacked
			lacks.consumers = append(lacks.consumers, lacked)
			continue
		}
		delete(old.consumers, state.ID)
		o.consumers[state.ID] = c
		c.epoch = state.Epoch
		c.paused = state.Paused
		c.credit.Granted = state.Granted
		c.credit.Held = 0
	}

	for _, held := range inv.Holds {
		isSettled := held.SettledBy != 0 && held.SettledBy <= o.LastWrite
		if isSettled {
			continue
		}
		id := held.id()
		h, isKnown := old.holds[id]
		if !isKnown {
			lacks.holds = append(lacks.holds, missingHold{heldMessage: held, origin: o})
			if c := missingByID[id.Consumer]; c != nil {
				c.holds = append(c.holds, id)
			}
			continue
		}
		delete(old.holds, id)
		o.holds[id] = h
		if h.consumer != nil {
			h.consumer.credit.Held++
		}
	}
}

// claim takes held messages out of those that are ready. It passes over one that
// has gone to another consumer since, so settling that will do nothing.
func (l *leader) claim(holds []missingHold) {
	if len(holds) == 0 {
		return
	}
	places := make([]queue.Place, len(holds))
	for i, h := range holds {
		places[i] = h.Place.unpack()
	}
	handles := l.local.Claim(places)

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, handle := range handles {
		if isClaimed := handle.Holder != nil; isClaimed {
			holds[i].origin.holds[holds[i].id()] = hold{handle: handle}
		}
	}
}

// resubscribe also makes the consumer the holder of what was claimed for it.
func (l *leader) resubscribe(lacked *missingConsumer) {
	o := lacked.origin
	l.lastStamp = max(l.lastStamp, lacked.Stamp)
	c, err := l.subscribe(o, lacked.consumerState)
	if err != nil { // an exclusive consumer has taken the queue meanwhile
		l.mu.Lock()
		defer l.mu.Unlock()
		l.send(o, event{Consumer: lacked.ID}) // which cancels it
		return
	}

	claimed, handles := l.claimedFor(lacked)
	c.subscription.Assume(handles)

	l.mu.Lock()
	defer l.mu.Unlock()
	for i, id := range claimed {
		o.holds[id] = hold{handle: handles[i], consumer: c}
	}
	c.credit.Held = len(claimed)
}

// claimedFor returns those of a consumer's holds that the queue has granted, in the queue's order.
func (l *leader) claimedFor(c *missingConsumer) (claimed []deliveryID, handles []queue.Handle) {
	slices.SortFunc(c.holds, func(a, b deliveryID) int { return cmp.Compare(a.Seq, b.Seq) })
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, id := range slices.Compact(c.holds) {
		if h := c.origin.holds[id]; h.handle.Holder != nil {
			claimed = append(claimed, id)
			handles = append(handles, h.handle)
		}
	}
	return claimed, handles
}

func (l *leader) startConsumers(o *origin) {
	l.mu.Lock()
	l.chargeHolds(o)
	l.updateEngaged(o)
	l.mu.Unlock()
	for _, c := range o.consumers {
		c.start()
	}
}
