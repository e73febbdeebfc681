package queue

import (
	"slices"
	"time"

	"github.com/leveret/leveret/persist/record"
)

const (
	letterBatchBytes = 1 << 20
	// Untaken letters are offered again after a second, and later the more
	// there are, so that offering them takes a small share of the time.
	retryMillis           = 1000
	untakenPerRetryMillis = 10
	// congestionPatience is bounded because queues may dead-letter to each other.
	congestionPatience = 100 * time.Millisecond
	// A queue whose letters find no room sits out ever more of the monitor's looks.
	maxRestLooks = 8
)

// turnState is where a queue stands at the node's gate.
type turnState uint8

const (
	noTurn turnState = iota
	awaitsTurn
	hasTurn
)

// Letter is a dead message on its way out.
type Letter struct {
	Message record.Message
	Reason  record.State
	// Urgent says that its queue is about to be deleted.
	Urgent bool

	// The Parent sets these. Taken says that a target has the message, and Kept that it must wait for one.
	// Later says that the step, or the disk, had no room for it; the Parent
	// then takes none of those after it either.
	Taken, Kept, Later bool
	Cost               int
	// Finish, if the Parent sets it, is called after the unit and before any more letters are offered.
	Finish func()

	handle  slotRef
	arrived int64
	// parks says at first that it is parked if no target takes it, and after prepareParking
	// that it is to be. That needs the format raised.
	parks, formatRaised bool
}

// startDeadLettering hands the next letters to the Parent, unless something holds them up.
func (q *Queue) startDeadLettering() {
	q.postponeRetries()
	if q.deadLettering {
		return
	}
	q.retryUntaken()
	if len(q.dying) == 0 {
		if !q.hasColdDead() {
			q.heldBack = false
			q.resting = false
		}
		q.returnGateTurn()
		return
	}
	q.sortLetters()
	if q.firstLetterMustWait() {
		q.returnGateTurn()
		return
	}
	if !q.takeGateTurn() {
		return
	}
	// Without letters it keeps its turn while they are read, or they might be evicted again.
	letters := q.nextLetters()
	if len(letters) > 0 {
		q.deadLettering = true
		q.inFlight = uint16(len(letters))
		q.gateTurn = noTurn // the goroutine has it now
		go q.deadLetter(letters)
	}
}

// retryUntaken puts the untaken back in front of the dying, if their time has come.
func (q *Queue) retryUntaken() {
	if len(q.untaken) == 0 || q.retryAt > q.lastNow {
		return
	}
	if len(q.dying) > 0 && !q.tooManyUntaken() {
		return // letters that have not been offered yet go first
	}
	q.retryAt = q.lastNow + retryMillis + int64(len(q.untaken)/untakenPerRetryMillis)
	q.dying = append(q.untaken, q.dying...)
	q.untaken = nil
}

func (q *Queue) firstLetterMustWait() bool {
	first := q.dying[0]
	// Nothing is read until the queue is mended, which may take long.
	unreadable := q.isDamaged() && first.run.entries == nil
	return q.resting && !q.urgent() || q.tooManyUntaken() || q.olderLettersOnDisk(first) || unreadable
}

// takeGateTurn asks for a full step, as the letters' cost is not known until
// they are routed. A queue in line has no goroutine, and holds no message.
func (q *Queue) takeGateTurn() bool {
	if q.env.Replicated {
		return true
	}
	if q.gateTurn == noTurn {
		g := &q.env.Budget.gate
		q.gateTurn = awaitsTurn
		admitted := g.enter(applicant{account: &q.env.turns, cost: g.step, admit: func() { go q.update(q.receiveGateTurn) }})
		if admitted {
			q.gateTurn = hasTurn
		}
	}
	return q.gateTurn == hasTurn
}

func (q *Queue) receiveGateTurn() {
	q.gateTurn = hasTurn
	if q.stopped() {
		q.returnGateTurn()
	}
	q.madeProgress()
}

func (q *Queue) returnGateTurn() {
	if q.gateTurn == hasTurn {
		q.gateTurn = noTurn
		q.env.leaveGate(q.env.Budget.FullStep())
	}
}

// nextLetters returns the first of the dying, as far as they are in memory.
func (q *Queue) nextLetters() (letters []Letter) {
	size := 0
	for _, h := range q.dying {
		if size >= letterBatchBytes || q.olderLettersOnDisk(h) {
			break
		}
		if h.run.entries == nil {
			q.want(h.run.lane, h.run.first)
			break
		}
		m := h.run.entries[h.index].Message
		if q.mayHaveLeft(h) {
			m = m.AsRepeat()
		}
		if h.run.blob.ID != 0 {
			q.env.Store.Pin(h.run.blob) // the queue may be deleted meanwhile
		}
		letters = append(letters, Letter{
			Message: m,
			Reason:  h.state(),
			Urgent:  q.urgent(),
			handle:  h,
			arrived: h.run.entries[h.index].Arrived,
			parks:   q.parksAfter(h.state()),
		})
		size += len(m) + entryOverhead
	}
	return letters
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
		return e.Seq < h.run.lane.marks.repeats
	}
	return true
}

// deadLetter runs on a goroutine of its own, with no lock held, and has the queue's turn at the gate.
func (q *Queue) deadLetter(letters []Letter) {
	var congested []<-chan struct{}
	q.env.handOver(func() {
		congested = q.parent.DeadLetter(letters)
		q.prepareParking(letters[:countOffered(letters)])
		cost := 0
		for i := range letters {
			cost += letters[i].Cost
		}
		q.env.Budget.SpendDisk(cost)
		q.update(func() { q.settleLetters(letters, cost) })
		if !q.env.Replicated {
			// The turn was for a full step, and only its real cost waits for the commit.
			q.env.leaveGate(q.env.Budget.FullStep() - cost)
			Turn{env: q.env, cost: cost}.EndInUnit(q.env.Journal)
		}
	})
	for i := range letters {
		if finish := letters[i].Finish; finish != nil {
			finish()
		}
	}
	awaitRelief(congested)
	q.update(func() {
		q.deadLettering = false
		q.madeProgress()
	})
}

// awaitRelief gives the letters' targets a moment to catch up.
func awaitRelief(congested []<-chan struct{}) {
	if len(congested) == 0 {
		return
	}
	timeout := time.NewTimer(congestionPatience)
	defer timeout.Stop()
	for _, relief := range congested {
		select {
		case <-relief:
		case <-timeout.C:
			return
		}
	}
}

// countOffered returns how many of the letters, from the first, the Parent had room for.
func countOffered(letters []Letter) int {
	if i := slices.IndexFunc(letters, func(l Letter) bool { return l.Later }); i >= 0 {
		return i
	}
	return len(letters)
}

// settleLetters does what the Parent has said of each.
func (q *Queue) settleLetters(letters []Letter, cost int) {
	q.inFlight = 0
	for _, letter := range letters {
		if blob := letter.handle.run.blob; blob.ID != 0 {
			q.env.Store.Unpin(blob)
		}
	}
	if q.deleted {
		return
	}
	offered := countOffered(letters)
	clear(q.dying[:offered])
	q.dying = q.dying[offered:]
	q.offeredCount += uint64(offered)
	for _, letter := range letters[:offered] {
		switch {
		case letter.parks:
			q.parkLetter(&letter)
		case letter.Kept:
			q.keepUntaken(letter.handle)
		default:
			q.leave(letter.handle.run, letter.handle.index, letter.exit(q.settings.DeadLetters))
		}
	}
	q.noteRoom(offered, cost, letters[0].Urgent)
}

func (q *Queue) keepUntaken(h slotRef) {
	if len(q.untaken) == 0 {
		q.retryAt = max(q.retryAt, q.now()+retryMillis)
	}
	q.untaken = append(q.untaken, h)
	q.mayShelve = true
}

// noteRoom decides how to go on after a step. Only the disk keeps a step from taking a first letter.
func (q *Queue) noteRoom(offered, cost int, urgent bool) {
	if offered == 0 {
		q.restLooks = min(max(2*q.restLooks, 1), maxRestLooks)
		q.resting = q.env.Budget.rest(q, int(q.restLooks))
		q.heldBack = true
		q.mayShelve = true
		if urgent {
			q.flushLeft = 0
		}
		return
	}
	q.restLooks = 0
	if disk, _ := q.env.Budget.Disk(); disk == DiskAmple {
		q.heldBack = false
	} else if urgent {
		q.flushLeft -= int32(min(cost, int(q.flushLeft)))
	}
}
