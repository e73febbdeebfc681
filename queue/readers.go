package queue

import "sync"

const maxReaders = 4

// readers runs the queues' reads in order of asking, a few at a time. A
// goroutine for each queue that waits for the disk would cost more memory than
// its messages.
type readers struct {
	mu      sync.Mutex
	waiting []*Queue
	running int
}

func (r *readers) add(q *Queue) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = append(r.waiting, q)
	if r.running < maxReaders {
		r.running++
		go r.readLoop()
	}
}

func (r *readers) readLoop() {
	for q := r.next(); q != nil; q = r.next() {
		q.takeReadTurn()
	}
}

// next returns nil if no queue waits, and the caller then counts as ended.
func (r *readers) next() *Queue {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) == 0 {
		r.running--
		return nil
	}
	q := r.waiting[0]
	r.waiting[0] = nil
	r.waiting = r.waiting[1:]
	return q
}
