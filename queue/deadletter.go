package queue

import (
	"slices"
	"time"

	"github.com/leveret/leveret/persist/record"
)

const (
	letterBatchBytes = 1 << 20
	maxDying         = 8192
	maxDyingBytes    = 8 << 20
	// Parked messages are offered again after a second, and later the more
	// there are, so that offering them takes a small share of the time.
	retryMillis          = 1000
	parkedPerRetryMillis = 10
	// congestionPatience is bounded because queues may dead-letter to each other.
	congestionPatience = 100 * time.Millisecond
)

// A dead message stays stored, and undeliverable, until the commit that puts
// it in its next queues.
type deathState struct {
	dying         []slotRef // in order of death
	parked        []slotRef // kept, as no target would take them
	retryAt       int64
	deadLettering bool
	offeredCount  uint64 // how many have left dying for good or for parked
	inFlight      int
}

// Letter is a dead message on its way out.
type Letter struct {
	Message record.Message
	Reason  record.State
	// Kept is for the Owner to set, if the message must wait for a target.
	Kept   bool
	handle slotRef
}

func (q *Queue) kill(r *run, i int, reason record.State) {
	if !q.settings.DeadLetters {
		q.setState(r, i, record.Settled)
		return
	}
	q.sendOff(r, i, reason)
}

func (q *Queue) sendOff(r *run, i int, reason record.State) {
	q.setState(r, i, reason)
	q.dying = append(q.dying, slotRef{r, i})
}

// owesLetters reports whether a dead message that must reach a target has yet to.
func (q *Queue) owesLetters() bool {
	return q.settings.AtLeastOnce && (q.dead > 0 || q.hasColdDead())
}

func (q *Queue) hasColdDead() bool {
	return slices.ContainsFunc(q.lanes, func(l *lane) bool { return l.cold.Dead > 0 })
}

func (q *Queue) deathsBehind() bool {
	// deadBytes cannot tell the dying from the parked, who hold no one up.
	return len(q.dying) > maxDying || len(q.dying) > 0 && len(q.parked) == 0 && q.deadBytes > maxDyingBytes
}

func (q *Queue) startDeadLettering() {
	if q.deadLettering {
		return
	}
	if len(q.parked) > 0 && len(q.dying) == 0 && q.retryAt <= q.lastNow {
		q.retryAt = q.lastNow + retryMillis + int64(len(q.parked)/parkedPerRetryMillis)
		q.dying, q.parked = q.parked, nil
	}
	for len(q.dying) > 0 && q.dying[0].state() == record.Retrying && q.dying[0].run.entries != nil {
		h := q.dying[0]
		q.dying[0], q.dying, q.offeredCount = slotRef{}, q.dying[1:], q.offeredCount+1
		q.retryLater(h.run, h.index)
		q.madeProgress()
	}
	var letters []Letter
	for size := 0; len(letters) < len(q.dying) && size < letterBatchBytes; {
		h := q.dying[len(letters)]
		if h.run.entries == nil {
			q.want(h.run.lane, h.run.first)
			break
		}
		if h.state() == record.Retrying {
			break
		}
		m := h.run.entries[h.index].Message
		if q.mayHaveLeft(h) {
			m = m.AsRepeat()
		}
		if h.run.blob.ID != 0 {
			q.env.Store.Pin(h.run.blob) // the queue may be deleted meanwhile
		}
		letters = append(letters, Letter{Message: m, Reason: h.state(), handle: h})
		size += len(m) + entryOverhead
	}
	if len(letters) > 0 {
		clear(q.dying[:len(letters)])
		q.dying, q.deadLettering, q.inFlight = q.dying[len(letters):], true, len(letters)
		go q.deadLetter(letters)
	}
}

// mayHaveLeft reports whether a message could have died the same way before the
// queue was opened. A target delivers it without waiting for the move's commit.
func (q *Queue) mayHaveLeft(h slotRef) bool {
	e := &h.run.entries[h.index]
	if e.Seq >= q.firstNew {
		return false
	}
	switch h.state() {
	case record.Expired:
		return q.endOfLife(e) <= q.openedAt
	case record.Rejected, record.OverDelivered:
		return e.Seq < h.run.lane.marks.atOpen
	}
	return true
}

func (q *Queue) deadLetter(letters []Letter) {
	var congested []<-chan struct{}
	q.env.Journal.Atomically(func() {
		congested = q.owner.DeadLetter(letters)
		q.update(func() { q.settleLetters(letters) })
	})
	if len(congested) > 0 {
		timeout := time.NewTimer(congestionPatience)
		defer timeout.Stop()
		for waiting := true; waiting && len(congested) > 0; congested = congested[1:] {
			select {
			case <-congested[0]:
			case <-timeout.C:
				waiting = false
			}
		}
	}
	q.update(func() {
		q.deadLettering = false
		q.madeProgress()
	})
}

func (q *Queue) settleLetters(letters []Letter) {
	q.offeredCount, q.inFlight = q.offeredCount+uint64(len(letters)), 0
	for _, letter := range letters {
		h := letter.handle
		if h.run.blob.ID != 0 {
			q.env.Store.Unpin(h.run.blob)
		}
		switch {
		case q.deleted:
		case letter.Kept:
			if len(q.parked) == 0 {
				q.retryAt = max(q.retryAt, q.now()+retryMillis)
			}
			q.parked = append(q.parked, h)
		default:
			q.setState(h.run, h.index, record.Settled)
		}
	}
}

// FlushDeadLetters waits until the messages that have died so far have been
// offered to their targets. It must not be called inside Journal.Atomically.
func (q *Queue) FlushDeadLetters() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.advance()
	target := q.offeredCount + uint64(q.inFlight+len(q.dying))
	for q.offeredCount < target && (q.readComing() || q.deadLettering || q.purging) && !q.deleted && !q.closed {
		q.awaitProgress()
	}
}
