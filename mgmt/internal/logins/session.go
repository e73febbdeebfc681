// Package logins remembers which browsers have logged in. It keeps them in
// memory, and leaves it to the caller to ask whether a user is still welcome.
package logins

import (
	"crypto/rand"
	"crypto/sha256"
	"sync"
	"time"

	"github.com/leveret/leveret/auth"
)

const (
	// lifetime is the longest that a session lasts.
	lifetime  = 8 * time.Hour
	idleLimit = time.Hour

	maxPerUser, maxSessions = 32, 4096
)

type session struct {
	principal     *auth.Principal
	started, used time.Time
}

func (s *session) expired(now time.Time) bool {
	return now.Sub(s.started) >= lifetime || now.Sub(s.used) >= idleLimit
}

// digest stands in for a token, so that neither a look-up's timing nor a heap dump gives one away.
type digest = [sha256.Size]byte

func digestOf(token string) digest { return sha256.Sum256([]byte(token)) }

// Store holds a bounded number of sessions. The zero Store is ready.
type Store struct {
	mu       sync.Mutex
	sessions map[digest]*session
}

// Start returns the token of a new session.
func (s *Store) Start(principal *auth.Principal, now time.Time) (token string) {
	token = rand.Text()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.sessions == nil {
		s.sessions = map[digest]*session{}
	}
	s.trim(maxPerUser-1, func(other *session) bool { return other.principal.Name == principal.Name })
	s.trim(maxSessions-1, func(*session) bool { return true })
	s.sessions[digestOf(token)] = &session{principal, now, now}
	return token
}

// trim ends the one unused for longest, if more than limit are chosen.
func (s *Store) trim(limit int, chosen func(*session) bool) {
	var stalest digest
	var since time.Time
	count := 0
	for key, other := range s.sessions {
		if !chosen(other) {
			continue
		}
		count++
		if count == 1 || other.used.Before(since) {
			stalest = key
			since = other.used
		}
	}
	if count > limit {
		delete(s.sessions, stalest)
	}
}

// Use returns the principal of a session that has not ended, or nil.
func (s *Store) Use(token string, now time.Time) *auth.Principal {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.sessions[digestOf(token)]
	if found == nil || found.expired(now) {
		return nil
	}
	found.used = now
	return found.principal
}

// End does nothing if there is no such session.
func (s *Store) End(token string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.sessions, digestOf(token))
}
