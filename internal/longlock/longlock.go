// Package longlock has a mutex for those who may wait for the disk while they hold it.
// A test's simulated clock stands still while anyone waits for a sync.Mutex, so
// a simulated disk would never answer. Waiting for this one lets it go on.
package longlock

import "sync"

// Mutex is unlocked as its zero value.
type Mutex struct {
	mu       sync.Mutex
	unlocked sync.Cond
	isLocked bool
}

// Lock waits until the mutex is free.
func (m *Mutex) Lock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	for m.isLocked {
		if m.unlocked.L == nil {
			m.unlocked.L = &m.mu
		}
		m.unlocked.Wait()
	}
	m.isLocked = true
}

// Unlock frees it.
func (m *Mutex) Unlock() {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.isLocked = false
	m.unlocked.Signal()
}
