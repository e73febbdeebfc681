package queue

// maxUnwrittenBytes is how far publishers may be ahead of the disk.
const maxUnwrittenBytes = 4 << 20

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

// congestion returns nil, or else a channel that relieve closes.
func (q *Queue) congestion() <-chan struct{} {
	if !q.congested() {
		return nil
	}
	if q.relief == nil {
		q.relief = make(chan struct{})
	}
	return q.relief
}

func (q *Queue) relieve() {
	if q.relief != nil && !q.congested() {
		close(q.relief)
		q.relief = nil
	}
}

// Publishers yield to expiry: they wait for one read for each lateMillis that
// it is behind. The most is a bound, as after a long stop it is minutes behind.
const (
	lateMillis = 100
	maxPace    = 16
)

// paceForExpiry has publishers wait for some reads, if those for expiry are late.
func (q *Queue) paceForExpiry(now int64) {
	late := q.dueLane(now - lateMillis)
	if late != nil && q.pace == 0 && q.readComing() {
		q.pace = uint8(min((now-late.nextDue.At)/lateMillis, maxPace))
	}
}
