package queue

import "github.com/leveret/leveret/persist/record"

// Receipt tracks a batch of publishes. Each Hold is followed by one Release,
// outside the queue's lock, once the messages that it stood for are synced or
// their disposal is.
type Receipt interface {
	Hold()
	Release()
}

// Appended is what became of a batch.
type Appended struct {
	Refused []int // the indexes of the messages that a length limit turned away
	// Diverted says that the queue dead-letters those.
	Diverted bool
	// Congested, if not nil, closes when the queue has caught up with its
	// writes. The publisher should wait for it before it sends more.
	Congested <-chan struct{}
}

// Append adds messages to the queue's tail and keeps them, but not the slice.
// receipt may be nil.
func (q *Queue) Append(messages []record.Message, receipt Receipt) (Appended, error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.append(messages, receipt, admission{})
}

// Offer is Append for messages that stay elsewhere if they are refused. Whatever the
// overflow, it refuses those that find no room, and those that would expire at once.
// replays says that they are this queue's own parked ones.
func (q *Queue) Offer(messages []record.Message, replays bool) (result Appended, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.deleted {
		return result, ErrDeleted
	}
	now := q.now()
	var spared, sparedBytes int64
	if !q.settings.countsParked(replays) {
		spared, sparedBytes = q.waiting.parked()
	}
	for i, m := range messages {
		expiresAtOnce := min(m.TTL(), q.settings.MessageTTL) == 0
		if expiresAtOnce || q.lacksRoom(1-spared, int64(m.BodySize())-sparedBytes, now) {
			result.Refused = append(result.Refused, i)
			continue
		}
		r := q.admit(m, now, nil, len(messages)-i)
		q.noteLastKey(r, false)
		q.activity.Published++
	}
	q.advance()
	result.Congested = q.congestion()
	return result, nil
}

// Grant returns what AppendUnique would, and adds nothing. AppendGranted must follow
// for the messages that are not refused.
func (q *Queue) Grant(messages []record.Message) (Appended, error) {
	return q.withOriginals(messages, func(originals *lookup) (Appended, error) {
		return q.grant(messages, originals)
	})
}

// grant needs the lock.
func (q *Queue) grant(messages []record.Message, originals *lookup) (result Appended, err error) {
	if q.deleted {
		return result, ErrDeleted
	}
	if q.settings.Overflow == DropHead {
		return result, nil
	}
	now := q.now()
	var count, bytes int64
	grantedKeys := map[string]bool{}
	for i, m := range messages {
		var key []byte
		if originals != nil {
			key = originals.keys[i]
		}
		if key != nil && (grantedKeys[string(key)] || originals.judge(i).isRepeat) {
			continue // a repeat needs no room
		}
		if q.lacksRoom(count+1, bytes+int64(m.BodySize()), now) {
			result.Refused = append(result.Refused, i)
			result.Diverted = q.divertsRefused()
			continue
		}
		count++
		bytes += int64(m.BodySize())
		grantedKeys[string(key)] = true
	}
	q.advance()
	return result, nil
}

// AppendGranted is AppendUnique, but refuses nothing, even if others have filled the queue since Grant.
func (q *Queue) AppendGranted(messages []record.Message, receipt Receipt) (Appended, error) {
	return q.withOriginals(messages, func(originals *lookup) (Appended, error) {
		return q.append(messages, receipt, admission{granted: true, originals: originals})
	})
}

// admission says how append judges a batch.
type admission struct {
	granted   bool    // a length limit refuses none
	originals *lookup // nil unless repeats are dropped
}

func (q *Queue) divertsRefused() bool {
	return q.settings.Overflow == RejectAndDeadLetter && q.settings.DeadLetters
}

// Fill is Append for a backlog that must keep its order and lose nothing.
// Whatever the overflow, it refuses the first message that finds no room, and all after it.
func (q *Queue) Fill(messages []record.Message, receipt Receipt) (result Appended, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped() {
		return result, ErrDeleted
	}
	now := q.now()
	for i, m := range messages {
		if len(result.Refused) > 0 || q.refuses(m, now) {
			result.Refused = append(result.Refused, i)
		} else {
			r := q.admit(m, now, receipt, len(messages)-i)
			q.noteLastKey(r, false)
			q.activity.Published++
		}
	}
	q.offerNew(now)
	q.advance()
	return result, nil
}

// append needs the lock.
func (q *Queue) append(messages []record.Message, receipt Receipt, as admission) (Appended, error) {
	if q.deleted { // a closed queue still takes the last dead letters of the others
		return Appended{}, ErrDeleted
	}
	var result Appended
	now := q.now()
	for i, m := range messages {
		if i > 0 && m.Priority() != messages[i-1].Priority() {
			q.catchUp(now)
		}
		takesMainEntry := false
		if as.originals != nil {
			v := as.originals.judge(i)
			if v.isRepeat {
				q.dropRepeat(m, v, receipt)
				continue
			}
			takesMainEntry = v.mainIsFree
		}
		if q.settings.Overflow != DropHead && !as.granted && q.refuses(m, now) {
			result.Refused = append(result.Refused, i)
			if q.divertsRefused() {
				r := q.admit(m, now, nil, 1)
				q.activity.Bring(1)
				q.kill(r, len(r.slots)-1, record.Overflowed)
				result.Diverted = true
			}
			continue
		}
		r := q.admit(m, now, receipt, len(messages)-i)
		if q.settings.KnowsKeys { // spares other queues the call
			q.noteLastKey(r, takesMainEntry)
		}
		q.activity.Published++
	}
	q.offerNew(now)
	q.advance()
	if l := q.dueLane(now - lateMillis); l != nil && q.pace == 0 && q.readComing() {
		q.pace = uint8(min((now-l.nextDue.At)/lateMillis, maxPace))
	}
	result.Congested = q.congestion()
	return result, nil
}

func (q *Queue) congestion() <-chan struct{} {
	if !q.congested() {
		return nil
	}
	if q.relief == nil {
		q.relief = make(chan struct{})
	}
	return q.relief
}

// catchUp comes between priorities, so that being in one batch lets no message overtake another.
func (q *Queue) catchUp(now int64) {
	q.offerNew(now)
	q.expire(now)
	q.trimOverflow()
}

// offerNew dispatches as of a millisecond ago, when a TTL of 0 in this batch
// had not run out. A trim that is pending is left until after expiry.
func (q *Queue) offerNew(now int64) {
	if !q.overflowed {
		q.dispatch(now - 1)
	}
}

// refuses reports whether m finds no room, even after all that can leave has left.
func (q *Queue) refuses(m record.Message, now int64) bool {
	return q.lacksRoom(1, int64(m.BodySize()), now)
}

func (q *Queue) lacksRoom(more, moreBytes, now int64) bool {
	full := func() bool {
		waiting := q.waiting.total()
		count, bytes := q.ready+waiting.Count()+more, q.readyBytes+waiting.Bytes+moreBytes
		if q.settings.AtLeastOnce {
			count += q.dead + q.coldDead()
			bytes += q.deadBytes + q.shelvedBytes()
		}
		return count > q.settings.MaxLength || bytes > q.settings.MaxBytes
	}
	if !full() {
		return false
	}
	q.offerNew(now)
	q.expire(now)
	return full()
}

func (q *Queue) lasts(m record.Message) bool {
	return q.durable && (m.Persistent() || q.settings.Quorum || q.settings.KeepsAll)
}

func (q *Queue) admit(m record.Message, now int64, receipt Receipt, coming int) *run {
	lasts := q.lasts(m)
	r := q.add(q.laneFor(m.Priority(), record.Published, !lasts), m, now, coming)
	if lasts {
		r.receipts = hold(r.receipts, receipt)
	}
	return r
}

// hold adds a receipt, which may be nil, unless it is the last one there.
func hold(receipts []Receipt, receipt Receipt) []Receipt {
	if receipt == nil || len(receipts) > 0 && receipts[len(receipts)-1] == receipt {
		return receipts
	}
	receipt.Hold()
	return append(receipts, receipt)
}

// add puts m at the tail of a lane. Up to coming messages are likely to follow.
func (q *Queue) add(l *lane, m record.Message, now int64, coming int) *run {
	e := record.Entry{Seq: q.nextSeq, Arrived: now, Message: m}
	q.nextSeq++
	due, size := deadline(&e), len(m)+entryOverhead

	var r *run
	if n := len(l.runs); n > 0 && l.runs[n-1].takes(m, due) {
		r = l.runs[n-1]
	} else {
		if due != record.Never {
			coming = min(coming, maxScatteredRunSize/size+1)
		}
		r = q.startRun(l, e, min(coming, maxRunSize/size+1))
	}
	r.last = e.Seq
	r.entries = append(r.entries, e)
	r.slots = append(r.slots, record.Slot{BodySize: uint32(m.BodySize())})
	q.count(r, &r.slots[len(r.slots)-1], +1)
	r.size += size
	q.window += size
	q.resident += size
	if r.unwritten {
		q.unwrittenBytes += size
	}
	r.latest = max(r.latest, due)
	r.earliest = min(r.earliest, due)
	if due < r.due {
		q.setDue(r, due)
	}
	return r
}

func (q *Queue) startRun(l *lane, first record.Entry, capacity int) *run {
	if n := len(l.runs); n > 0 {
		l.runs[n-1].open = false
	}
	r := newRun(l, first)
	r.open = true
	r.entries, r.slots = make([]record.Entry, 0, capacity), make([]record.Slot, 0, capacity)
	if r.blob = first.Message.Blob(); r.blob.ID != 0 {
		q.env.Store.Pin(r.blob)
	}
	l.runs.add(r)
	l.resident.add(r)
	if !l.id.Transient {
		q.write(r)
	}
	return r
}

// recheckLimits is for when something other than a publish may have overfilled the queue.
func (q *Queue) recheckLimits() {
	if q.overflowed = true; q.trimAfter == 0 {
		q.trimAfter = q.now()
	}
}

// trimOverflow drops from the head until the queue is within its limits.
func (q *Queue) trimOverflow() {
	q.overflowed = false
	for q.settings.Overflow == DropHead && (q.ready > q.settings.MaxLength || q.readyBytes > q.settings.MaxBytes) {
		if q.trimAfter != 0 && q.expiryPending(q.trimAfter) {
			q.overflowed = true
			return
		}
		r, i := q.next()
		if r == nil {
			q.overflowed = true
			return
		}
		q.kill(r, i, record.Overflowed)
	}
	q.trimAfter = 0
}

// congested reports whether publishers are outrunning the disk, expiry or the dead-lettering.
func (q *Queue) congested() bool {
	if q.stopped() {
		return false
	}
	if q.keys.congested() {
		return true
	}
	if q.unwrittenBytes > maxUnwrittenBytes || q.unwrittenBytes > 0 && q.env.Budget.pressed.Load() {
		return true
	}
	// For letters that the disk holds back, publishers wait at the alarm, which tells them why.
	// Those behind the untaken are only a backlog on disk.
	return q.pace > 0 || !q.lettersWait() && q.deathsBehind()
}

func (q *Queue) relieve() {
	if q.relief != nil && !q.congested() {
		close(q.relief)
		q.relief = nil
	}
}
