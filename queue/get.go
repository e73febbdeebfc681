package queue

// getter is a call of Get that waits for dispatch to answer it.
type getter struct {
	noAck, relayed bool
	answer         chan getResult // has room, so an answer never blocks
	next           *getter
}

type getResult struct {
	delivery Delivery
	left     int64
	err      error
}

// Get takes the first ready message and says how many are left, waiting for
// the disk if it must. The Message is nil if there is none. If it has a blob,
// that is pinned for the caller.
func (q *Queue) Get(noAck bool) (d Delivery, left int64, err error) { return q.get(noAck, false) }

// GetRelayed is Get, but holds the message even with noAck.
func (q *Queue) GetRelayed(noAck bool) (d Delivery, left int64, err error) { return q.get(noAck, true) }

// get takes the lock.
func (q *Queue) get(noAck, relayed bool) (d Delivery, left int64, err error) {
	g := &getter{noAck: noAck, relayed: relayed, answer: make(chan getResult, 1)}
	q.update(func() { q.addGetter(g) })
	result := <-g.answer
	return result.delivery, result.left, result.err
}

func (q *Queue) addGetter(g *getter) {
	if q.stopped() {
		g.answer <- getResult{err: ErrDeleted}
		return
	}
	q.unusedSince = q.now()
	q.wasPolled = true
	last := &q.getters
	for *last != nil {
		last = &(*last).next
	}
	*last = g
}

// serveGetter gives a message to the first getter.
func (q *Queue) serveGetter(r *run, i int) {
	g := q.getters
	q.getters = g.next
	var d Delivery
	q.describe(&d, nil, r, i)
	if r.blob.ID != 0 {
		q.env.Store.Pin(r.blob)
	}
	if g.noAck {
		q.activity.GotNoAck++
	} else {
		q.activity.Got++
	}
	q.delivered(r, i, g.noAck && !g.relayed)
	g.answer <- getResult{delivery: d, left: q.ready}
}

// answerEmpty tells all getters that the queue is empty.
func (q *Queue) answerEmpty() {
	for g := q.getters; g != nil; g = g.next {
		q.activity.GotEmpty++
		g.answer <- getResult{}
	}
	q.getters = nil
}
