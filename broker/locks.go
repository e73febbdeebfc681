package broker

import "sync"

// These are held while a node waits for its peers or its clients. A mutex
// would do, but testing/synctest stops its clock while anyone waits for one.

// longLock is a mutex.
type longLock chan struct{}

func newLongLock() longLock { return make(longLock, 1) }
func (l longLock) Lock()    { l <- struct{}{} }
func (l longLock) Unlock()  { <-l }

// requests counts the HTTP requests under way.
type requests struct {
	mu      sync.Mutex
	closed  bool
	running sync.WaitGroup
}

// begin reports false after close. Otherwise end must follow.
func (r *requests) begin() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.closed {
		r.running.Add(1)
	}
	return !r.closed
}

func (r *requests) end() { r.running.Done() }

// close waits for those under way.
func (r *requests) close() {
	r.mu.Lock()
	r.closed = true
	r.mu.Unlock()
	r.running.Wait()
}
