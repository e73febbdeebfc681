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
	// Once so many dead letters are untaken, later ones wait behind them, and can be shelved.
	maxUntakenLetters = 8192
	// Those are offered again after a second, and later the more
	// there are, so that offering them takes a small share of the time.
	retryMillis           = 1000
	untakenPerRetryMillis = 10
	// congestionPatience is bounded because queues may dead-letter to each other.
	congestionPatience = 100 * time.Millisecond
	// A queue whose letters find no room sits out ever more of the monitor's looks.
	maxRestLooks = 8
	// flushAllowance is what a queue that is about to go may add to a disk that is short.
	flushAllowance = 16 << 20
)

// A dead message stays stored, and undeliverable, until the commit that puts
// it in its next queues.
type deathState struct {
	dying        []slotRef // in order of death; the first inFlight are with the Owner
	untaken      []slotRef // kept, as no target would take them
	retryAt      int64
	offeredCount uint64 // how many have left dying for good or for untaken
	flushLeft    int32  // of the flushAllowance
	flushes      uint16 // FlushDeadLetters calls under way
	inFlight     uint16

	deadLettering bool
	turn          turnState
	heldBack      bool // the disk has had no room for the letters
	resting       bool // until the monitor has looked again
	restLooks     uint8
	unsorted      bool // letters have been read back into dying
	mayShelve     bool // something has changed since shelveLetters last looked
}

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

	// The Owner sets these. Taken says that a target has the message, and Kept that it must wait for one.
	// Later says that the step, or the disk, had no room for it; the Owner
	// then takes none of those after it either.
	Taken, Kept, Later bool
	Cost               int
	// Finish, if the Owner sets it, is called after the unit and before any more letters are offered.
	Finish func()

	handle  slotRef
	arrived int64
	// parks says that it is parked if no target takes it, which needs the format raised.
	parks, formatRaised bool
}

func (q *Queue) kill(r *run, i int, reason record.State) {
	if !q.settings.DeadLetters {
		q.leave(r, i, Exit{Reason: reasonOf(reason)})
		return
	}
	q.sendOff(r, i, reason)
}

func (q *Queue) sendOff(r *run, i int, reason record.State) {
	q.setState(r, i, reason)
	q.noteDeath(slotRef{r, i})
}

func (q *Queue) noteDeath(h slotRef) {
	if h.state() == record.Retrying {
		w := q.openWaiting()
		w.unread = append(w.unread, h)
		return
	}
	q.dying = append(q.dying, h)
	if len(q.dying)%q.env.Budget.keptLetters == 0 {
		q.mayShelve = true // a transient run has no commit coming to say so
	}
}

// owesLetters reports whether a dead message has yet to be offered, or must reach a target and has not.
func (q *Queue) owesLetters() bool {
	if len(q.dying) > 0 || q.hasColdDead() {
		return true
	}
	return q.settings.AtLeastOnce && q.dead > 0
}

// tooManyUntaken is false of due messages, which releasesRefused bounds.
func (q *Queue) tooManyUntaken() bool {
	return len(q.untaken) >= q.env.Budget.untakenLetters && q.untaken[0].state() != record.Released
}

// lettersWait reports whether the dying are held up, by the disk or by those that are untaken.
func (q *Queue) lettersWait() bool { return q.heldBack || q.tooManyUntaken() }

// deathsBehind reports whether enough letters wait that no more should be looked for.
func (q *Queue) deathsBehind() bool {
	waiting := len(q.dying) - int(q.inFlight)
	switch {
	case q.waiting.unreadCount() > maxDying:
		return true
	case waiting == 0 || q.olderLettersOnDisk(q.dying[q.inFlight]):
		return false
	case q.lettersWait() || waiting > maxDying:
		return true
	case waiting >= q.env.Budget.keptLetters && q.hasColdDead():
		return true
	}
	// deadBytes cannot tell the dying from the untaken, who hold no one up.
	return len(q.untaken) == 0 && q.deadBytes > maxDyingBytes
}

func (q *Queue) startDeadLettering() {
	q.postponeRetries()
	if q.deadLettering {
		return
	}
	if len(q.untaken) > 0 && (len(q.dying) == 0 || q.tooManyUntaken()) && q.retryAt <= q.lastNow {
		q.retryAt = q.lastNow + retryMillis + int64(len(q.untaken)/untakenPerRetryMillis)
		q.dying = append(q.untaken, q.dying...)
		q.untaken = nil
	}
	if len(q.dying) == 0 {
		if !q.hasColdDead() {
			q.heldBack, q.resting = false, false
		}
		q.returnTurn()
		return
	}
	q.sortLetters()
	if q.resting && !q.urgent() || q.tooManyUntaken() || q.olderLettersOnDisk(q.dying[0]) {
		q.returnTurn()
		return
	}
	if q.isDamaged() && q.dying[0].run.entries == nil {
		q.returnTurn() // nothing is read until the queue is mended, which may take long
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
		q.turn = noTurn
		go q.deadLetter(letters)
	}
}

func (q *Queue) postponeRetries() {
	for w := q.waiting; w.unreadCount() > 0; {
		h := w.unread[0]
		if h.run.entries == nil {
			q.want(h.run.lane, h.run.first)
			return
		}
		w.unread[0] = slotRef{}
		w.unread = w.unread[1:]
		q.retryLater(h.run, h.index)
	}
}

// takeGateTurn asks for a full step, as the letters' cost is not known until
// they are routed. A queue in line has no goroutine, and holds no message.
func (q *Queue) takeGateTurn() bool {
	if q.env.Replicated {
		return true
	}
	if g := &q.env.Budget.gate; q.turn == noTurn {
		q.turn = awaitsTurn
		if g.enter(applicant{g.step, func() { go q.update(q.receiveTurn) }}) {
			q.turn = hasTurn
		}
	}
	return q.turn == hasTurn
}

func (q *Queue) receiveTurn() {
	q.turn = hasTurn
	if q.stopped() {
		q.returnTurn()
	}
	q.madeProgress()
}

func (q *Queue) returnTurn() {
	if q.turn == hasTurn {
		q.turn = noTurn
		q.env.Budget.gate.leave(q.env.Budget.gate.step)
	}
}

func (q *Queue) urgent() bool { return q.flushes > 0 && q.flushLeft > 0 }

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
			Message: m, Reason: h.state(), Urgent: q.urgent(),
			handle: h, arrived: h.run.entries[h.index].Arrived, parks: q.parksAfter(h.state()),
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

// deadLetter runs on a goroutine of its own, and has the queue's turn at the gate.
func (q *Queue) deadLetter(letters []Letter) {
	var congested []<-chan struct{}
	q.env.Journal.Atomically(func() {
		congested = q.owner.DeadLetter(letters)
		q.prepareParking(letters[:countOffered(letters)])
		cost := 0
		for i := range letters {
			cost += letters[i].Cost
		}
		q.env.Budget.SpendDisk(cost)
		q.update(func() { q.settleLetters(letters, cost) })
		if g := &q.env.Budget.gate; !q.env.Replicated {
			g.leave(g.step - cost)
			Turn{g, cost}.EndInUnit(q.env.Journal)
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

// countOffered returns how many of the letters, from the first, the Owner had room for.
func countOffered(letters []Letter) int {
	if i := slices.IndexFunc(letters, func(l Letter) bool { return l.Later }); i >= 0 {
		return i
	}
	return len(letters)
}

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
	taken := countOffered(letters)
	clear(q.dying[:taken])
	q.dying = q.dying[taken:]
	q.offeredCount += uint64(taken)
	for _, letter := range letters[:taken] {
		if letter.parks {
			q.parkLetter(&letter)
		} else if letter.Kept {
			q.keepUntaken(letter.handle)
		} else {
			q.leave(letter.handle.run, letter.handle.index, letter.exit(q.settings.DeadLetters))
		}
	}
	q.noteRoom(taken, cost, letters[0].Urgent)
}

func (q *Queue) keepUntaken(h slotRef) {
	if len(q.untaken) == 0 {
		q.retryAt = max(q.retryAt, q.now()+retryMillis)
	}
	q.untaken = append(q.untaken, h)
	q.mayShelve = true
}

// noteRoom decides how to go on after a step. Only the disk keeps a step from taking a first letter.
func (q *Queue) noteRoom(taken, cost int, urgent bool) {
	if taken == 0 {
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

// FlushDeadLetters waits until the messages that have died so far have been
// offered to their targets. While the disk is short it sends only some, and
// reports that the rest are held back. It must not be called inside Journal.Atomically.
func (q *Queue) FlushDeadLetters() (heldBack bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.flushes++
	defer func() { q.flushes-- }()
	q.flushLeft = flushAllowance
	q.advance()
	goesOn := func() bool { return q.flushLeft > 0 && !q.stopped() }
	// Behind letters that the disk holds back, messages on disk that have expired still count as ready.
	began, wasHeldBack := q.now(), q.heldBack
	hasExpired := func() bool { return wasHeldBack && q.mayHaveExpired(began) }
	for hasExpired() && goesOn() && (q.lettersMove() || q.readComing() || q.deadLettering) {
		q.awaitProgress()
	}
	target := q.offeredCount + uint64(len(q.dying)) + uint64(q.coldDead())
	for q.offeredCount < target && goesOn() && q.lettersMove() {
		q.awaitProgress()
	}
	return q.flushLeft == 0 && !q.deleted && (q.offeredCount < target || hasExpired())
}

// lettersMove reports whether something is under way that will take the letters further.
func (q *Queue) lettersMove() bool {
	if len(q.dying) == 0 && !q.hasColdDead() || q.tooManyUntaken() {
		return false
	}
	return q.readComing() || q.deadLettering || q.turn == awaitsTurn || q.purging || q.scheduled || len(q.committing) > 0
}
