package session_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
)

// tokens is a login backend whose users are in no table. Their logins last an hour.
type tokens struct{ now func() time.Time }

func (tokens) Name() string { return "tokens" }

func (b tokens) LogIn(_ context.Context, c auth.Credentials) (*auth.Principal, error) {
	name, valid := strings.CutPrefix(c.Password, "token of ")
	if !valid {
		return nil, auth.ErrBadCredentials
	}
	return b.Redeem(name)
}

func (b tokens) Redeem(name string) (*auth.Principal, error) {
	ticket := auth.Ticket{Backend: b.Name(), Data: name}
	return &auth.Principal{Name: name, Ticket: ticket, Expiry: b.now().Add(time.Hour), Rights: auth.Unrestricted(name).Rights}, nil
}

func startHubWithTokens(t *testing.T) *node {
	n := startHub(t, testUnacked)
	n.Logins.Backends = append(n.Logins.Backends, tokens{n.clock.Now})
	return n
}

func TestAUserInNoTableWorksUntilTheLoginRunsOut(t *testing.T) {
	n := startHubWithTokens(t)
	c, err := n.logIn("", "token of ann", "::1")
	n.must(err)
	c.declare("q")
	c.publish("q", "a")
	n.wantCounts("q", 1, 0)
	if user := n.Connections()[0].User(); user != "ann" {
		t.Errorf("it is listed as %q", user)
	}
	n.clock.Advance(time.Hour)
	if why := c.awaitEnd(); !strings.Contains(why.Error(), "has expired") {
		t.Errorf("it ended with %v", why)
	}
}

func TestDeletingAUserSparesAnotherBackendsOfThatName(t *testing.T) {
	n := startHubWithTokens(t)
	stored := n.guest()
	namesake, err := n.logIn("", "token of guest", "::1")
	n.must(err)
	_, err = n.Topology.Do("", topology.DeleteUser{Name: auth.Guest})
	n.must(err)
	if why := stored.awaitEnd(); !strings.Contains(why.Error(), "user 'guest' is deleted") {
		t.Errorf("it ended with %v", why)
	}
	n.must(namesake.RunPosts())
}

func TestTheChainsRulesHoldForEveryBackend(t *testing.T) {
	n := startHubWithTokens(t)
	n.Logins.LoopbackUsers = []string{auth.Guest}
	for _, tc := range []struct {
		user, password, from string
		want                 error
	}{
		{auth.Guest, auth.Guest, "192.0.2.1", auth.ErrNotLoopback},
		{"", "token of guest", "192.0.2.1", auth.ErrNotLoopback},
		{"", "token of ann", "192.0.2.1", nil},
		{"ann", "no token", "::1", auth.ErrBadCredentials},
	} {
		if _, err := n.logIn(tc.user, tc.password, tc.from); !errors.Is(err, tc.want) {
			t.Errorf("%+v: got %v", tc, err)
		}
	}
	if got, want := n.Attempts.Counts(), []auth.AttemptCount{{Protocol: "lines", Succeeded: 1, Failed: 3}}; !slices.Equal(got, want) {
		t.Errorf("the attempts are %v, want %v", got, want)
	}
}

func TestATicketIsRedeemedByItsOwnBackend(t *testing.T) {
	n := startHubWithTokens(t)
	for ticket, known := range map[auth.Ticket]bool{
		{Backend: "tokens", Data: "ann"}:                  true,
		{Backend: auth.InternalBackend, Data: auth.Guest}: true,
		{Backend: auth.InternalBackend, Data: "ann"}:      false,
		{Backend: "ldap", Data: auth.Guest}:               false,
	} {
		if p, err := n.Logins.Redeem(ticket); (err == nil) != known || known && p.Ticket != ticket {
			t.Errorf("%v gives %v, %v", ticket, p, err)
		}
	}
}

func TestGuessingIsNoQuickerWhileTheNodeStops(t *testing.T) {
	n := startHub(t, testUnacked)
	n.Stop()
	for _, password := range []string{"wrong", auth.Guest} {
		if _, err := n.Logins.LogIn(n.Stopping(), auth.Credentials{User: auth.Guest, Password: password}); err == nil {
			t.Errorf("%q let the client in without the wait that follows a wrong password", password)
		}
	}
}
