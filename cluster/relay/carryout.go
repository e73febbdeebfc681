package relay

import (
	"context"
	"slices"
	"time"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/vhost/backend"
)

// This file is what a leader does with each op. All of it runs in tasks.
const (
	// congestionPatience is bounded, as a queue may be waiting for its own dead letters.
	congestionPatience = 100 * time.Millisecond

	// A look at the queue's head is put off so long, and so often at most, while an offer is open.
	putOffTime = 2 * time.Millisecond
	maxPutOffs = 50
)

// receive takes a frame whose bodies are pinned.
func (l *leader) receive(from mesh.NodeID, f *requests) {
	switch {
	case l.isCondemned():
		l.turnAway(from, f, f.ops)
		l.unpinBodies(f.ops)
	case l.recovering:
		l.deferFrame(from, f)
	default:
		if f.inventory != nil {
			l.attach(map[mesh.NodeID]*requests{from: f}, nil)
		}
		l.carryOut(from, f)
	}
}

// carryOut runs a frame's ops in order, and unpins their bodies.
func (l *leader) carryOut(from mesh.NodeID, f *requests) {
	defer l.unpinBodies(f.ops)
	o := l.origins[from]
	if o == nil || o.attachment != f.attachment {
		return
	}
	l.forgetAnswers(o, f.firstUnanswered)

	for ops := f.ops; len(ops) > 0 && !l.hasEnded(); {
		if l.isCondemned() {
			l.turnAway(from, f, ops)
			return
		}
		next := ops[0]
		switch next.class() {
		case writeClass:
			ops = l.carryOutWrites(o, ops)
		case callClass:
			ops = ops[1:]
			if expectsDeletion := l.carryOutCall(o, next); expectsDeletion {
				l.standStill(from, f, ops)
				return
			}
		case noticeClass:
			ops = ops[1:]
			o.takeNotice(next)
		}
	}
}

func (l *leader) forgetAnswers(o *origin, firstUnanswered uint64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	o.Answers = slices.DeleteFunc(o.Answers, func(a answer) bool { return a.Number < firstUnanswered })
}

// carryOutWrites puts the writes with which ops begin into one commit, and returns the ops that are left.
func (l *leader) carryOutWrites(o *origin, ops []op) []op {
	var congested <-chan struct{}
	isAwaited := false
	l.inOneCommit(func() {
		for len(ops) > 0 && ops[0].class() == writeClass && congested == nil {
			congested = l.carryOutWrite(o, ops[0])
			if _, isSettlement := ops[0].(*settleOp); !isSettlement {
				isAwaited = true
			}
			ops = ops[1:]
		}
	})
	if isAwaited {
		l.journal.Hurry()
	}
	if congested != nil {
		select {
		case <-congested:
		case <-time.After(congestionPatience):
		case <-l.ended:
		}
	}
	return ops
}

// carryOutWrite passes over a write that this leader or an earlier one has
// carried out. Either way, the next commit tells the proxy that it is done.
func (l *leader) carryOutWrite(o *origin, w op) (congested <-chan struct{}) {
	number := w.head().number
	isNew := number > o.LastWrite
	var a answer
	if isNew {
		a, congested = l.apply(o, w)
	}

	l.mu.Lock()
	if isNew {
		o.LastWrite = number
		l.followPieces(o, w)
	}
	if !a.isEmpty() {
		a.Number = number
		o.Answers = append(o.Answers, a)
	}
	l.scheduleOrigin(o)
	l.mu.Unlock()

	if keys, ok := w.(*recordKeysOp); ok {
		l.endTurn(o, keys.lookUp)
	}
	return congested
}

// apply makes a write's change to the queue. A syncOp and a pieceOp make none.
func (l *leader) apply(o *origin, w op) (a answer, congested <-chan struct{}) {
	switch w := w.(type) {
	case *publishOp:
		return l.publish(o, w)
	case *settleOp:
		l.settle(o, w.deliveries, w.outcome)
	case *purgeOp:
		count, _ := l.local.Purge() // a queue that fails has a leader that has ended
		a = countAnswer(count)
	case *recordKeysOp:
		l.local.Filter().Record(w.outcome)
		l.reportLater()
	}
	return a, nil
}

func (l *leader) publish(o *origin, p *publishOp) (a answer, congested <-chan struct{}) {
	if p.hasBlob() && !l.hasBody(o, p.blob) {
		return answer{Error: errBodyIncomplete}, nil
	}
	if l.isSealed() {
		return answer{Error: errSealed}, nil
	}
	if l.isReplicated() {
		_, size := backend.FitOneStep(p.messages)
		l.term.NotePublish(size)
	}
	appended, err := l.local.Append(p.messages, backend.Arrival{As: p.admission, InUnit: true})
	a = publishAnswer(appended)
	if err != nil && !l.hasEnded() { // after the end nothing is committed or answered
		a.Error = withReplyCode(err)
	}
	return a, appended.Congested
}

// carryOutCall reports whether the queue must now stand still: see standStill.
func (l *leader) carryOutCall(o *origin, c op) (expectsDeletion bool) {
	to := caller{origin: o, attachment: o.attachment, number: c.head().number}
	switch c := c.(type) {
	case *subscribeOp:
		l.subscribeNew(to, c)
	case *cancelOp:
		l.reply(to, yesOrNoAnswer(l.cancel(o, c)), nil)
	case *isActiveOp:
		l.reply(to, yesOrNoAnswer(o.isActive(c.consumer)), nil)
	case *getOp:
		l.whenNoOfferIsOpen(to, maxPutOffs, func() { l.get(to, c.noAck) })
	case *declareOp:
		l.whenNoOfferIsOpen(to, maxPutOffs, func() { l.declare(to) })
	case *oldestOp:
		l.reply(to, timeAnswer(l.local.Oldest()), nil)
	case *lookUpKeysOp:
		l.awaitTurn(to, c.keys)
	case *awaitDemandOp:
		l.relay.spawn(func() { l.awaitDemand(to, c) })
	case *flushOp:
		l.relay.spawn(func() { l.flush(to) })
	case *deletableOp:
		return l.checkDeletable(to, c.condition)
	case *condemnOp:
		l.condemn(to, c)
	}
	return false
}

// whenNoOfferIsOpen puts off a look at the queue's head while a message may be
// about to come back there. The client waits for the answer, so no order is lost.
func (l *leader) whenNoOfferIsOpen(to caller, putOffsLeft int, look func()) {
	if putOffsLeft == 0 || !l.hasOpenOffer() {
		look()
		return
	}
	l.postAfter(putOffTime, func() {
		if to.isAttached() && !l.isCondemned() {
			l.whenNoOfferIsOpen(to, putOffsLeft-1, look)
		}
	})
}

func (l *leader) get(to caller, noAck bool) {
	d, left, err := l.local.Get(noAck)
	if d.Message == nil {
		l.reply(to, countAnswer(left), err)
		return
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	l.setEngaged(to.origin, true)
	l.deliver(to.origin, nil, &d, to.event(countAnswer(left)))
}

func (l *leader) declare(to caller) {
	status := l.local.Declared()
	l.reply(to, answer{Status: &status}, nil)
}

// awaitDemand runs beside the tasks, as it waits.
func (l *leader) awaitDemand(to caller, o *awaitDemandOp) {
	hasDemand, _ := l.local.AwaitDemand(context.Background(), o.hadDemand, o.patience) // a queue that fails has a leader that has ended
	l.reply(to, yesOrNoAnswer(hasDemand), nil)
}

// flush runs beside the tasks, as the dead letters may come back to this leader.
func (l *leader) flush(to caller) {
	heldBack, _ := l.local.FlushDeadLetters() // only a proxy's can fail
	l.reply(to, yesOrNoAnswer(heldBack), nil)
}
