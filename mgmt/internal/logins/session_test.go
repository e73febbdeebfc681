package logins

import (
	"strconv"
	"testing"
	"time"
)

var start = time.Unix(1_800_000_000, 0)

func TestSessionsExpire(t *testing.T) {
	var s Store
	idle, busy := s.Start(Login{User: "ann"}, start), s.Start(Login{User: "ann"}, start)
	if _, ok := s.Use(idle, start.Add(idleLimit)); ok {
		t.Error("an idle session outlasted its limit")
	}
	for age := time.Duration(0); age <= Lifetime; age += idleLimit / 2 {
		if _, ok := s.Use(busy, start.Add(age)); ok != (age < Lifetime) {
			t.Errorf("after %v, a session in use is valid: %t", age, ok)
		}
	}
}

func TestSessionsAreBounded(t *testing.T) {
	var s Store
	now := start
	next := func() time.Time { now = now.Add(time.Millisecond); return now }
	other, stale, used := s.Start(Login{User: "bob"}, next()), s.Start(Login{User: "ann"}, next()), s.Start(Login{User: "ann"}, next())
	for range 3 * maxPerUser {
		s.Use(used, next())
		s.Start(Login{User: "ann"}, next())
	}
	for token, want := range map[string]bool{other: true, stale: false, used: true} {
		if login, ok := s.Use(token, now); ok != want {
			t.Errorf("the session of %q is valid: %t, want %t", login.User, ok, want)
		}
	}
	if len(s.sessions) != maxPerUser+1 {
		t.Errorf("two users have %d sessions, want %d", len(s.sessions), maxPerUser+1)
	}
	for i := range maxSessions {
		s.Start(Login{User: strconv.Itoa(i)}, next())
	}
	if len(s.sessions) != maxSessions {
		t.Errorf("there are %d sessions, want %d", len(s.sessions), maxSessions)
	}
}
