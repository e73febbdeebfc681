package queue

import "github.com/leveret/leveret/persist/record"

const (
	// Beyond these, no more deaths are looked for until letters have left.
	maxDying      = 8192
	maxDyingBytes = 8 << 20
	// Once so many dead letters are untaken, later ones wait behind them, and can be shelved.
	maxUntakenLetters = 8192
)

// A dead message stays stored, and undeliverable, until the commit that puts
// it in its next queues.
type deathState struct {
	dying        []slotRef // in order of death; the first inFlight are with the Parent
	untaken      []slotRef // kept, as no target would take them
	retryAt      int64     // when those are offered again
	offeredCount uint64    // how many have left dying for good or for untaken
	flushLeft    int32     // of the flushAllowance
	flushes      uint16    // FlushDeadLetters calls under way
	inFlight     uint16

	deadLettering bool // its goroutine runs
	gateTurn      turnState
	heldBack      bool  // the disk has had no room for the letters
	resting       bool  // until the monitor has looked again
	restLooks     uint8 // how many looks the last rest was for
	unsorted      bool  // letters have been read back into dying
	mayShelve     bool  // something has changed since shelveLetters last looked
}

// kill is a message's death. Without a dead-letter exchange it leaves at once.
func (q *Queue) kill(r *run, i int, reason record.State) {
	if !q.settings.DeadLetters {
		q.leave(r, i, Exit{Reason: reasonOf(reason)})
		return
	}
	q.sendOff(r, i, reason)
}

// sendOff gives a message a state in which it waits to leave its lane.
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
