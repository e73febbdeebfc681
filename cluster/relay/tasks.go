package relay

import (
	"slices"
	"sync"
)

// taskQueue runs tasks one at a time and in order, on a goroutine that lasts while there are any.
type taskQueue struct {
	spawn func(func())

	mu      sync.Mutex
	waiting []func()
	running bool
	paused  bool
	closed  bool
}

func (q *taskQueue) post(task func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.waiting = append(q.waiting, task)
		q.start()
	}
}

// postFirst lets the running task have others follow it, ahead of all that wait.
func (q *taskQueue) postFirst(tasks ...func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if !q.closed {
		q.waiting = slices.Concat(tasks, q.waiting)
	}
}

// pause lets no further task begin until resume.
func (q *taskQueue) pause() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = !q.closed
}

func (q *taskQueue) resume() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.paused = false
	q.start()
}

// close drops the tasks that wait, and takes no more. It reports whether the queue was open.
func (q *taskQueue) close() (wasOpen bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.closed {
		return false
	}
	q.closed = true
	q.paused = false
	q.waiting = nil
	return true
}

// postLast gives a closed queue one more task, which follows any that is still running.
func (q *taskQueue) postLast(task func()) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.waiting = append(q.waiting, task)
	q.start()
}

// start needs q.mu.
func (q *taskQueue) start() {
	if !q.running && !q.paused && len(q.waiting) > 0 {
		q.running = true
		q.spawn(q.run)
	}
}

func (q *taskQueue) run() {
	for task := q.next(); task != nil; task = q.next() {
		task()
	}
}

// next returns nil when the goroutine is to end.
func (q *taskQueue) next() func() {
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.paused || len(q.waiting) == 0 {
		q.running = false
		return nil
	}
	task := q.waiting[0]
	q.waiting[0] = nil
	q.waiting = q.waiting[1:]
	return task
}
