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
			continue
		}
		r := q.admit(m, now, receipt, len(messages)-i)
		q.noteLastKey(r, false)
		q.activity.Published++
	}
	q.offerNew(now)
	q.advance()
	return result, nil
}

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
	q.paceForExpiry(now)
	result.Congested = q.congestion()
	return result, nil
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

// lasts reports whether m is to survive a restart in this queue.
func (q *Queue) lasts(m record.Message) bool {
	return q.durable && (m.Persistent() || q.settings.Quorum || q.settings.KeepsAll)
}

// admit adds a published message to its lane, and has receipt wait for it if it lasts. coming is as for add.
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
	due := deadline(&e)
	size := len(m) + entryOverhead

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

// startRun closes the lane's last run, and begins an empty one that first is about to join.
func (q *Queue) startRun(l *lane, first record.Entry, capacity int) *run {
	if n := len(l.runs); n > 0 {
		l.runs[n-1].open = false
	}
	r := newRun(l, first)
	r.open = true
	r.entries = make([]record.Entry, 0, capacity)
	r.slots = make([]record.Slot, 0, capacity)
	r.blob = first.Message.Blob()
	if r.blob.ID != 0 {
		q.env.Store.Pin(r.blob)
	}
	l.runs.add(r)
	l.resident.add(r)
	if !l.id.Transient {
		q.write(r)
	}
	return r
}
