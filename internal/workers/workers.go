// Package workers runs short tasks on goroutines that have run others. A new
// goroutine must grow its stack several times, which can cost more than its task.
package workers

import (
	"sync/atomic"
	"time"
)

const (
	maxIdle = 256
	// linger is how long a worker waits for another task.
	linger = time.Second
)

// Pool has no goroutine while it is not used. It is safe for concurrent use.
type Pool struct {
	tasks   chan func()
	idle    atomic.Int32
	closing <-chan struct{}
}

// New returns a pool whose workers linger no more once closing is closed.
func New(closing <-chan struct{}) *Pool { return &Pool{tasks: make(chan func()), closing: closing} }

// Go is the go statement: it never waits, and the task may.
func (p *Pool) Go(task func()) {
	select {
	case p.tasks <- task:
	default:
		go p.work(task)
	}
}

func (p *Pool) work(task func()) {
	patience := time.NewTimer(linger)
	defer patience.Stop()
	for task != nil {
		task()
		patience.Reset(linger)
		task = p.await(patience.C)
	}
}

// await returns nil if the worker is to end.
func (p *Pool) await(giveUp <-chan time.Time) (task func()) {
	defer p.idle.Add(-1)
	if p.idle.Add(1) > maxIdle {
		return nil
	}
	select {
	case task = <-p.tasks:
	case <-giveUp:
	case <-p.closing:
	}
	return task
}
