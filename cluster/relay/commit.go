package relay

import (
	"slices"

	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/wire"
	"github.com/leveret/leveret/persist/record"
)

// A leader is a source of its queue's journal. It adds its origins to a commit,
// and at that commit's end answers their writes and lets their events go.

// scheduleOrigin has the next commit store an origin, and then tell its proxy how far that is. It needs l.mu.
func (l *leader) scheduleOrigin(o *origin) {
	o.isUnstored = true
	l.schedule()
}

// schedule needs l.mu.
func (l *leader) schedule() {
	if !l.isScheduled {
		l.isScheduled = true
		l.journal.Schedule(l)
	}
}

// commitAnswer answers a node's writes.
type commitAnswer struct {
	to    mesh.NodeID
	frame events
}

// Collect implements record.Source. The journal calls it as a commit begins.
func (l *leader) Collect(w record.Writer, _ int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.isScheduled = false
	l.isHurried = false
	if l.isReplicated() {
		l.hurryIfUncovered()
	} else {
		l.coverEvents() // they wait only for pieces, which are collected here
	}
	l.collectPieces(w)
	for _, o := range l.origins {
		if !o.isUnstored {
			continue
		}
		o.isUnstored = false
		if l.isReplicated() {
			w.Put(l.table(record.Origins), l.originKey(o.node), wire.Encode(o.storedOrigin))
		}
		if o.attachment != notAttached && o.LastWrite > 0 {
			frame := events{Queue: l.queue.ID(), Attachment: o.attachment, Committed: o.LastWrite, Answers: slices.Clone(o.Answers)}
			l.answers = append(l.answers, commitAnswer{to: o.node, frame: frame})
		}
	}
}

// Committed implements record.Source. After the term's end the journal calls it too, though it has stored nothing.
func (l *leader) Committed() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if !l.hasEnded() {
		for i := range l.answers {
			l.relay.sendEvents(l.answers[i].to, &l.answers[i].frame)
		}
	}
	l.answers = nil
	for _, o := range l.origins {
		l.freeCovered(o)
	}
	l.pieces.committing = nil
}
