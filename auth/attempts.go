package auth

import "sync/atomic"

// Attempts counts logins.
type Attempts struct{ Succeeded, Failed atomic.Int64 }

// Note counts a login that ended in err.
func (a *Attempts) Note(err error) {
	if err == nil {
		a.Succeeded.Add(1)
	} else {
		a.Failed.Add(1)
	}
}

// Reset starts the counts again.
func (a *Attempts) Reset() {
	a.Succeeded.Store(0)
	a.Failed.Store(0)
}
