package logins

import (
	"strconv"
	"testing"
	"time"

	"github.com/leveret/leveret/auth"
)

var start = time.Unix(1_800_000_000, 0)

func TestSessionsExpire(t *testing.T) {
	var s Store
	idle, busy := s.Start(&auth.Principal{Name: "ann"}, start), s.Start(&auth.Principal{Name: "ann"}, start)
	if ok := s.Use(idle, start.Add(idleLimit)) != nil; ok {
		t.Error("an idle session outlasted its limit")
	}
	for age := time.Duration(0); age <= lifetime; age += idleLimit / 2 {
		if ok := s.Use(busy, start.Add(age)) != nil; ok != (age < lifetime) {
			t.Errorf("after %v, a session in use is valid: %t", age, ok)
		}
	}
}

func TestSessionsAreBounded(t *testing.T) {
	var s Store
	now := start
	next := func() time.Time { now = now.Add(time.Millisecond); return now }
	other, stale, used := s.Start(&auth.Principal{Name: "bob"}, next()), s.Start(&auth.Principal{Name: "ann"}, next()), s.Start(&auth.Principal{Name: "ann"}, next())
	for range 3 * maxPerUser {
		s.Use(used, next())
		s.Start(&auth.Principal{Name: "ann"}, next())
	}
	for token, want := range map[string]bool{other: true, stale: false, used: true} {
		if ok := s.Use(token, now) != nil; ok != want {
			t.Errorf("the session of %q is valid: %t, want %t", token, ok, want)
		}
	}
	if len(s.sessions) != maxPerUser+1 {
		t.Errorf("two users have %d sessions, want %d", len(s.sessions), maxPerUser+1)
	}
	for i := range maxSessions {
		s.Start(&auth.Principal{Name: strconv.Itoa(i)}, next())
	}
	if len(s.sessions) != maxSessions {
		t.Errorf("there are %d sessions, want %d", len(s.sessions), maxSessions)
	}
}
