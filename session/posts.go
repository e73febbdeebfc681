package session

import (
	"sync"
	"sync/atomic"
	"time"
)

// probeInterval is how often a client is probed during a long wait. Nothing is
// read from it then, so only a failed write can show that it has gone.
const probeInterval = time.Second

// posts is what other goroutines want the reader to do.
type posts struct {
	any     atomic.Bool
	arrived chan struct{} // is given a value with each post, if it has none

	mu      sync.Mutex
	waiting []func() error
}

// Post has the reader run f between two of the client's requests. An error from
// f ends the session. Post does not block, and any goroutine may call it, under any lock.
func (s *Session) Post(f func() error) {
	p := &s.posts
	p.mu.Lock()
	p.waiting = append(p.waiting, f)
	p.any.Store(true)
	p.mu.Unlock()
	select {
	case p.arrived <- struct{}{}:
	default:
	}
	s.wire.Wake()
}

// RunPosts runs what has been posted. An error ends the session.
func (s *Session) RunPosts() error {
	p := &s.posts
	if !p.any.Load() {
		return nil
	}
	p.mu.Lock()
	waiting := p.waiting
	p.waiting = nil
	p.any.Store(false)
	p.mu.Unlock()
	for _, f := range waiting {
		if err := f(); err != nil {
			return err
		}
	}
	return nil
}

// awaitProbing is await for what may take long.
func (s *Session) awaitProbing(done <-chan struct{}) error {
	probe := time.NewTicker(probeInterval)
	defer probe.Stop()
	return s.await(done, probe.C)
}

// await runs what is posted while it waits for done.
func (s *Session) await(done <-chan struct{}, probe <-chan time.Time) error {
	for {
		if err := s.RunPosts(); err != nil {
			return err
		}
		if err := s.wire.Failure(); err != nil {
			return err
		}
		select {
		case <-done:
			return nil
		case <-s.posts.arrived:
		case <-probe:
			s.wire.Probe()
		}
	}
}
