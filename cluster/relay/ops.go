package relay

import (
	"context"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/queue/dedup"
	"github.com/leveret/leveret/vhost"
)

const (
	// congestionPatience is bounded, as a queue may be waiting for its own dead letters.
	congestionPatience     = 100 * time.Millisecond
	putOffTime, maxPutOffs = 2 * time.Millisecond, 50
)

func (h *host) carryOut(from mesh.NodeID, f *requests) {
	defer h.unpinBodies(f)
	h.mu.Lock()
	o := h.origins[from]
	if o == nil || o.session != f.Session {
		h.mu.Unlock()
		return
	}
	o.Results = slices.DeleteFunc(o.Results, func(r result) bool { return r.Number < f.Floor })
	h.mu.Unlock()
	for i := 0; i < len(f.Ops) && !h.isOver(); {
		if h.isCondemned() {
			h.turnAway(from, f, f.Ops[i:])
			return
		}
		if !f.Ops[i].Kind.lasting() {
			h.callWhenSure(o, f.Ops[i], maxPutOffs)
			i++
			continue
		}
		var congested <-chan struct{}
		hurries := false
		h.unit(func() {
			for ; i < len(f.Ops) && f.Ops[i].Kind.lasting() && congested == nil; i++ {
				congested, hurries = h.lasting(o, f.Ops[i]), hurries || f.Ops[i].Kind != settleOp
			}
		})
		if hurries {
			h.journal.Hurry()
		}
		if congested != nil {
			h.wait(congested, congestionPatience)
		}
	}
}

func (h *host) wait(done <-chan struct{}, limit time.Duration) {
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case <-done:
	case <-timer.C:
	case <-h.ended:
	}
}

// lasting only answers an op that has been carried out before.
func (h *host) lasting(o *origin, op *op) (congested <-chan struct{}) {
	r := result{Number: op.Number}
	fresh := op.Number > o.Last
	if op.Kind == tellOp {
		defer h.endTurns(o, op.Subject)
	}
	switch {
	case !fresh:
	case op.Kind == publishOp && !h.hasBody(o, op):
		r.Refusal = errTorn
	case op.Kind == publishOp && h.isSealed():
		r.Refusal = errSealed
	case op.Kind == publishOp:
		appended, err := h.local.Admit(op.Messages, vhost.Admission(op.Value))
		if err != nil && !h.isOver() { // otherwise nothing of this is committed or answered
			r.Refusal = refusal(err)
		}
		r.Refused, r.Yes, congested = appended.Refused, appended.Diverted, appended.Congested
	case op.Kind == settleOp:
		h.settle(o, op.Refs, queue.Outcome(op.Value))
	case op.Kind == purgeOp:
		r.Value, _ = h.local.Purge()
	case op.Kind == tellOp && op.Keys != nil:
		h.local.Filter().Record(*op.Keys)
		h.local.Changed()
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	if fresh && op.Kind == pieceOp {
		h.takePiece(o, op)
	} else if fresh && op.Kind == publishOp {
		o.expectBlob(0)
	}
	o.Last = max(o.Last, op.Number)
	if r.Refused != nil || r.Value != 0 || r.Refusal != nil {
		o.Results = append(o.Results, r)
	}
	h.changed(o)
	return congested
}

func (h *host) reply(o *origin, session uint64, r result, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if r.Refusal = refusal(h.local.Explain(err)); o.session == session {
		h.send(o, event{Reply: &r}, true)
	}
}

// callWhenSure puts off a look at the queue's head while an offer is open. Its caller waits, so no order is lost.
func (h *host) callWhenSure(o *origin, op *op, putOffs int) {
	if op.Kind != getOp && op.Kind != declareOp || putOffs == 0 || !h.hasOpenOffer() {
		h.call(o, op)
		return
	}
	session := o.session
	time.AfterFunc(putOffTime, func() {
		h.post(func() {
			if o.session == session && !h.isCondemned() {
				h.callWhenSure(o, op, putOffs-1)
			}
		})
	})
}

func (h *host) call(o *origin, op *op) {
	r, session, p := result{Number: op.Number}, o.session, o.proxies[op.Subject]
	var err error
	switch op.Kind {
	case subscribeOp:
		h.subscribeAnew(o, op)
		return
	case getOp:
		h.get(o, op)
		return
	case flushOp:
		h.relay.spawn(func() { // its dead letters may come back to this host
			r.Yes, _ = h.local.FlushDeadLetters()
			h.reply(o, session, r, nil)
		})
		return
	case demandOp:
		h.relay.spawn(func() {
			r.Yes, _ = h.local.AwaitDemand(context.Background(), op.Yes, time.Duration(op.Value)) // a queue that fails has a host that is over
			h.reply(o, session, r, nil)
		})
		return
	case askOp:
		if h.asking = append(h.asking, asker{o, op}); len(h.asking) == 1 {
			h.giveTurn()
		}
		return
	case cancelOp:
		r.Yes = h.cancel(o, p, op.Yes)
	case declareOp:
		r.Status = new(h.local.Declared())
	case oldestOp:
		r.Value = h.local.Oldest()
	case activeOp:
		if p != nil {
			r.Yes, _ = p.subscription.Active()
		}
	case deletableOp, condemnOp:
		h.checkDeletable(o, op)
		return
	default:
		if p != nil {
			p.notice(op)
		}
		return
	}
	h.reply(o, session, r, err)
}

func (p *proxy) notice(op *op) {
	switch op.Kind {
	case takenOp:
		p.taken(int(op.Value))
	case pauseOp:
		p.pause()
	case resumeOp:
		p.update(func() { p.paused, p.epoch = false, op.Value })
	}
}

func (h *host) subscribeAnew(o *origin, op *op) {
	if op.Consume == nil {
		return
	}
	p, err := h.subscribe(o, subscription{ID: op.Subject, Consume: *op.Consume})
	h.lastStamp = max(h.lastStamp+1, time.Now().UnixMicro())
	r := result{Number: op.Number, Value: h.lastStamp}
	if err != nil {
		h.reply(o, o.session, r, err)
		return
	}
	if reader, ok := p.subscription.(interface{ Start() record.Seq }); ok {
		r.Start = reader.Start()
	}
	h.mu.Lock()
	h.noteEngagement(o, false)
	h.send(o, event{Reply: &r}, r.Start == 0) // a stream's end may not be committed yet
	h.mu.Unlock()
	p.start()
}

func (h *host) cancel(o *origin, p *proxy, mayAutoDelete bool) (last bool) {
	if p == nil {
		status, _ := h.local.Peek()
		return status.Consumers == 0
	}
	p.pause()
	last = p.subscription.Cancel()
	if last && mayAutoDelete {
		h.noteDesertion(o)
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	delete(o.proxies, p.id)
	h.noteEngagement(o, false)
	return last
}

func (h *host) get(o *origin, op *op) {
	d, left, err := h.local.Get(op.Value != 0)
	r := result{Number: op.Number, Value: left}
	if d.Message == nil {
		h.reply(o, o.session, r, err)
		return
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.noteEngagement(o, true)
	h.deliver(o, nil, &d, event{Reply: &r})
}

// asker is a publisher that wants the turn at an exchange's keys.
type asker struct {
	origin *origin
	op     *op
}

func (h *host) giveTurn() {
	a := h.asking[0]
	var standing dedup.Standing
	if a.op.Keys != nil {
		standing = h.local.Filter().Stand(a.op.Keys.Keys)
	}
	// A repeat is confirmed on this answer, so the key that it repeats must be committed first.
	hasRepeats := slices.ContainsFunc(standing.Numbers, func(number uint64) bool { return number != 0 })
	h.mu.Lock()
	defer h.mu.Unlock()
	h.send(a.origin, event{Reply: &result{Number: a.op.Number, Standing: &standing}}, !hasRepeats)
}

// endTurns is for one ask of a node, or with 0 for all.
func (h *host) endTurns(o *origin, ask uint64) {
	if len(h.asking) == 0 {
		return
	}
	first := h.asking[0]
	h.asking = slices.DeleteFunc(h.asking, func(a asker) bool { return a.origin == o && (ask == 0 || a.op.Number == ask) })
	if len(h.asking) > 0 && h.asking[0] != first {
		h.giveTurn()
	}
}
