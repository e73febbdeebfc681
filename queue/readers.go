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
	if r.waiting = append(r.waiting, q); r.running < maxReaders {
		r.running++
		go r.readLoop()
	}
}

func (r *readers) readLoop() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for len(r.waiting) > 0 {
		q := r.waiting[0]
		r.waiting[0], r.waiting = nil, r.waiting[1:]
		r.mu.Unlock()
		q.takeTurn()
		r.mu.Lock()
	}
	r.running--
}
