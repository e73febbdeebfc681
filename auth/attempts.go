package auth

import (
	"cmp"
	"slices"
	"sync"
)

// Attempts counts the logins of each protocol. The zero Attempts is ready.
type Attempts struct {
	mu     sync.Mutex
	counts []AttemptCount // in order of protocol
}

// AttemptCount is the logins of one protocol.
type AttemptCount struct {
	Protocol          string
	Succeeded, Failed int64
}

// Expect lists a protocol before its first login.
func (a *Attempts) Expect(protocol string) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.countOf(protocol)
}

// Note counts a login that ended in err.
func (a *Attempts) Note(protocol string, err error) {
	a.mu.Lock()
	defer a.mu.Unlock()
	count := a.countOf(protocol)
	if err == nil {
		count.Succeeded++
	} else {
		count.Failed++
	}
}

// countOf needs a.mu held.
func (a *Attempts) countOf(protocol string) *AttemptCount {
	i, found := slices.BinarySearchFunc(a.counts, protocol, func(c AttemptCount, name string) int { return cmp.Compare(c.Protocol, name) })
	if !found {
		a.counts = slices.Insert(a.counts, i, AttemptCount{Protocol: protocol})
	}
	return &a.counts[i]
}

// Counts returns them in order of protocol.
func (a *Attempts) Counts() []AttemptCount {
	a.mu.Lock()
	defer a.mu.Unlock()
	return slices.Clone(a.counts)
}

// Reset starts the counts again.
func (a *Attempts) Reset() {
	a.mu.Lock()
	defer a.mu.Unlock()
	for i, c := range a.counts {
		a.counts[i] = AttemptCount{Protocol: c.Protocol}
	}
}
