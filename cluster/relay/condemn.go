package relay

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// A deletion with a condition is decided by the queue, as only its leader can
// judge the condition, and carried out by the topology. In between the queue is
// condemned: that is committed in its own log, and is final. It takes no more
// requests, which wait until it is gone, and whoever leads it sees that it goes.
//
// An exchange's storage is only sealed, as the exchange may be bound again: it refuses
// messages for the round of the verdict (see vhost.Queue.Round), and goes on with all else.

const (
	// dropDelay leaves the deletion to the node that asked, which knows the user.
	dropDelay = time.Second
	// condemnedNode is no node's id. An entry for it in a queue's table of origins says that the queue is condemned,
	// and has the condition that it met as its Last, and the round as its Boot.
	condemnedNode mesh.NodeID = 0
	// firstLevelPause is all that the first level has: the queue stands still
	// for so long after the check, and the deletion is expected by then.
	firstLevelPause = 3 * time.Second
)

var errSealed = &amqp.Error{Code: amqp.NotFound, Detail: "the exchange is being deleted"}

func (s *standIn) FlushDeadLetters() (heldBack bool, _ error) {
	r, err := s.call(&op{Kind: flushOp})
	return r.Yes, err
}

// Deletable condemns a queue that meets the condition, if there is one.
func (s *standIn) Deletable(only queue.Condition) (int64, error) {
	kind := deletableOp
	if only != 0 && s.relay.Mesh.Level() >= mesh.SecondLevel {
		kind = condemnOp
	}
	r, err := s.call(&op{Kind: kind, Value: uint64(only), Subject: uint64(s.queue.Round())})
	return r.Value, err
}

// checkDeletable answers a deletableOp or a condemnOp.
func (h *host) checkDeletable(o *origin, op *op) {
	only := queue.Condition(op.Value)
	count, err := h.local.Deletable(only)
	r := result{Number: op.Number, Value: count}
	switch {
	case err != nil || only == 0:
		h.reply(o, o.session, r, err)
	case op.Kind == deletableOp:
		h.reply(o, o.session, r, nil)
		h.wait(nil, firstLevelPause)
	default:
		h.condemnedRound = max(h.condemnedRound, int64(op.Subject))
		h.condemn(o, r, only)
	}
}

// condemn stores the verdict, and sends the answer once that is committed.
func (h *host) condemn(o *origin, r result, met queue.Condition) {
	h.condemnedFor = met
	verdict := storedOrigin{Last: uint64(met), Boot: uint64(h.condemnedRound)}
	if h.tenure != nil {
		h.journal.Schedule(writeOnce(func(w record.Writer) {
			w.Put(h.table(record.Origins), h.originKey(condemnedNode), wire.Encode(verdict))
		}))
	}
	h.mu.Lock()
	nothingToCommit := h.tenure == nil
	h.send(o, event{Reply: &r}, nothingToCommit)
	h.mu.Unlock()
	h.dropLater()
}

func (h *host) dropLater() {
	met := h.condemnedFor
	round := h.condemnedRound
	drop := func() { h.local.Drop(met, round) }
	time.AfterFunc(dropDelay, func() { h.onceCondemned(drop) })
}

func (h *host) isCondemned() bool { return h.condemnedFor != 0 && !h.queue.IsStorage() }

func (h *host) isSealed() bool {
	return h.condemnedFor != 0 && h.queue.IsStorage() && h.condemnedRound >= h.queue.Round()
}

// onceCondemned runs f aside, unless the tenure ends before the verdict is committed.
func (h *host) onceCondemned(f func()) {
	h.relay.spawn(func() {
		if !h.isOver() {
			record.Sync(h.journal)
		}
		if !h.isOver() {
			f()
		}
	})
}

// turnAway leaves a condemned queue's requests unanswered, to end with its deletion.
// A declaration gets Yes, for condemned, and the condition, as its client must not be told that the queue is there.
func (h *host) turnAway(from mesh.NodeID, f *requests, ops []*op) {
	for _, o := range ops {
		if o.Kind == declareOp {
			verdict := result{Number: o.Number, Yes: true, Value: int64(h.condemnedFor)}
			answer := &events{Queue: f.Queue, Session: f.Session, Events: []event{{Reply: &verdict}}}
			h.onceCondemned(func() { h.relay.sendEvents(from, answer) })
		}
	}
}
