package queue

// Demand reports whether the queue is empty while a consumer has room for a
// message. changed is closed when the answer changes, or the queue stops.
// Consumers of negative priority do not count: federation links have that, and
// queues that federate from each other would pass messages to and fro.
func (q *Queue) Demand() (now bool, changed <-chan struct{}, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.stopped() {
		return false, nil, ErrDeleted
	}
	q.signalDemand()
	if q.demandChanged == nil {
		q.hadDemand = q.hasDemand()
		q.demandChanged = make(chan struct{})
	}
	return q.hadDemand, q.demandChanged, nil
}

func (q *Queue) hasDemand() bool {
	if q.ready > 0 {
		return false
	}
	for _, t := range q.tiers {
		if t.priority < 0 {
			break
		}
		// One at its prefetch leaves the rotation only when it refuses an offer.
		for c := t.turn; c != nil; c = c.next {
			if c.credit.Covers(0) {
				return true
			}
			if c.next == t.turn {
				break
			}
		}
	}
	return false
}

func (q *Queue) signalDemand() {
	if q.demandChanged != nil && (q.stopped() || q.hasDemand() != q.hadDemand) {
		close(q.demandChanged)
		q.demandChanged = nil
	}
}
