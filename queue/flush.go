package queue

// flushAllowance is what a queue that is about to go may add to a disk that is short.
const flushAllowance = 16 << 20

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
	began := q.now()
	wasHeldBack := q.heldBack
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

// urgent reports whether letters may go on to a disk that is short: see FlushDeadLetters.
func (q *Queue) urgent() bool { return q.flushes > 0 && q.flushLeft > 0 }

// lettersMove reports whether something is under way that will take the letters further.
func (q *Queue) lettersMove() bool {
	if len(q.dying) == 0 && !q.hasColdDead() || q.tooManyUntaken() {
		return false
	}
	return q.readComing() || q.deadLettering || q.gateTurn == awaitsTurn || q.purging || q.scheduled || len(q.committing) > 0
}
