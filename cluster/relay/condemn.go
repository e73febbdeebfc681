package relay

import (
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// A deletion with a condition, such as if-empty, is decided by the queue, as only its
// leader can judge the condition, and carried out by the topology. In between the queue
// is condemned: that verdict is committed in its own log, and is final. It takes no more
// ops, which wait until it is gone, and whoever leads it sees that it goes.
//
// An exchange's storage is only sealed, as the exchange may be bound again: it refuses
// messages for the round of the verdict (see vhost.Queue.Round), and goes on with all else.

// deletionDelay leaves the deletion to the node that asked, which knows the user.
const deletionDelay = time.Second

var errSealed = &amqp.Error{Code: amqp.NotFound, Detail: "the exchange is being deleted"}

type verdict struct {
	met   queue.Condition // 0 while there is no verdict
	round int64
}

func (p *proxy) FlushDeadLetters() (heldBack bool, _ error) {
	a, err := p.submit(&flushOp{}).wait()
	return a.isYes(), err
}

// Deletable condemns a queue that meets the condition, if there is one.
func (p *proxy) Deletable(only queue.Condition) (int64, error) {
	var check op = &condemnOp{condition: only, round: p.queue.Round()}
	if only == 0 || p.relay.atFirstLevel() {
		check = &deletableOp{condition: only}
	}
	a, err := p.submit(check).wait()
	return a.count(), err
}

// checkDeletable reports whether the queue has met a condition, which only the first level asks this way.
func (l *leader) checkDeletable(to caller, only queue.Condition) (hasMet bool) {
	count, err := l.local.Deletable(only)
	l.reply(to, countAnswer(count), err)
	return err == nil && only != 0
}

// condemn answers that the queue meets the condition only once that verdict is committed.
func (l *leader) condemn(to caller, o *condemnOp) {
	count, err := l.local.Deletable(o.condition)
	if err != nil || o.condition == 0 {
		l.reply(to, countAnswer(count), err)
		return
	}
	l.verdict = verdict{met: o.condition, round: max(l.verdict.round, o.round)}
	if l.isReplicated() {
		l.storeVerdict()
	}
	reply := to.event(countAnswer(count))
	l.mu.Lock()
	if l.isReplicated() {
		l.sendAfterCommit(to.origin, reply)
	} else {
		l.send(to.origin, reply)
	}
	l.mu.Unlock()
	l.deleteLater()
}

// isCondemned is for a task.
func (l *leader) isCondemned() bool { return l.verdict.met != 0 && !l.queue.IsStorage() }

// isSealed is for a task.
func (l *leader) isSealed() bool {
	return l.verdict.met != 0 && l.queue.IsStorage() && l.verdict.round >= l.queue.Round()
}

// The verdict is stored in the table of origins, under an id that no node has,
// with the condition in the place of the last write and the round in that of the boot.
const verdictKey mesh.NodeID = 0

func (l *leader) storeVerdict() {
	stored := wire.Encode(storedOrigin{LastWrite: uint64(l.verdict.met), Boot: uint64(l.verdict.round)})
	l.journal.Schedule(writeOnce(func(w record.Writer) {
		w.Put(l.table(record.Origins), l.originKey(verdictKey), stored)
	}))
}

// storedVerdict returns that of an earlier leader, if there is one.
func storedVerdict(origins map[mesh.NodeID]*origin) verdict {
	stored := origins[verdictKey]
	if stored == nil {
		return verdict{}
	}
	return verdict{met: queue.Condition(stored.LastWrite), round: int64(stored.Boot)}
}

// deleteLater is for a task.
func (l *leader) deleteLater() {
	v := l.verdict
	ask := func() (answered bool) { return l.queue.FinishDeletion(v.met, v.round) }
	drop := func() { l.local.Insist(ask) }
	time.AfterFunc(deletionDelay, func() { l.afterVerdict(drop) })
}

// afterVerdict runs f beside the tasks, unless the term ends before the verdict is committed.
func (l *leader) afterVerdict(f func()) {
	l.relay.spawn(func() {
		if !l.hasEnded() {
			record.Sync(l.journal)
		}
		if !l.hasEnded() {
			f()
		}
	})
}

// turnAway leaves a condemned queue's ops unanswered, to end with its deletion.
// Only a declaration is answered, as its client must not be told that the queue is there.
func (l *leader) turnAway(from mesh.NodeID, f *requests, ops []op) {
	for _, o := range ops {
		declare, ok := o.(*declareOp)
		if !ok {
			continue
		}
		reply := condemnedAnswer(l.verdict.met)
		reply.Number = declare.number
		frame := &events{Queue: f.queue, Attachment: f.attachment, Events: []event{{Reply: &reply}}}
		l.afterVerdict(func() { l.relay.sendEvents(from, frame) })
	}
}
