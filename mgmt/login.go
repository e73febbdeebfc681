package mgmt

import (
	"cmp"
	"net/http"
	"net/netip"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/logins"
	"github.com/leveret/leveret/mgmt/internal/peers"
)

func (a *api) loginRoutes() []route {
	return []route{
		{pattern: "POST /api/login", role: anyone, handle: a.logIn},
		{pattern: "POST /api/logout", role: anyone, handle: a.logOut},
	}
}

func (a *api) logIn(r *request) (int, any) {
	var body struct{ Username, Password *string }
	if err := r.decode(&body); err != nil || body.Username == nil || body.Password == nil {
		return badRequest(cmp.Or(err, form.Missing("username and password")))
	}
	switch r.user = a.authenticate(r.Request, *body.Username, *body.Password); {
	case r.user == nil:
		return http.StatusUnauthorized, problem{"login_failed", "Wrong user name or password, or this user may log in only from the node's own host"}
	case !r.user.Is(auth.Management):
		return http.StatusUnauthorized, problem{"login_failed", "This user has no management tag"}
	}
	a.sessions.End(logins.Token(r.Request))
	a.setCookie(r, a.sessions.Start(logins.Login{User: r.user.Name, Credential: r.user.Credential}, time.Now()))
	return whoAmI(r)
}

func (a *api) logOut(r *request) (int, any) {
	a.sessions.End(logins.Token(r.Request))
	a.setCookie(r, "")
	return noContent(r)
}

func (a *api) setCookie(r *request, token string) {
	r.answer.Set("Set-Cookie", logins.Cookie(r.Request, a.PathPrefix, token).String())
	r.answer.Set("Cache-Control", "no-store")
}

func fromPage(r *http.Request) bool { return r.Header.Get("X-Leveret-UI") != "" }

// identify returns nil if the request has no valid login.
func (a *api) identify(r *http.Request) *auth.User {
	if a.trusted {
		return &auth.User{Name: localOperator, Tags: []string{auth.Administrator}}
	}
	if a.forPeers {
		name, _ := peers.Sender(r)
		return a.Topology.User(name)
	}
	// A password that a browser remembers would outlast a logout.
	if name, password, given := r.BasicAuth(); given && !fromPage(r) {
		return a.authenticate(r, name, password)
	}
	login, found := a.sessions.Use(logins.Token(r), time.Now())
	if !found {
		return nil
	}
	user, err := a.Topology.Admit(login.User, peer(r))
	if err != nil || user.Credential != login.Credential {
		return nil
	}
	return user
}

// askForLogin leaves out the challenge where it would make a browser show its own dialog.
func askForLogin(r *request) (int, any) {
	if fromPage(r.Request) || logins.Token(r.Request) != "" {
		return http.StatusUnauthorized, problem{"login_required", "There is no session, or it has ended"}
	}
	r.answer.Set("WWW-Authenticate", `Basic realm="Leveret"`)
	return http.StatusUnauthorized, problem{"not_authorized", "Not_Authorized"}
}

// peer is invalid, and so not loopback, for an address that is not IP.
func peer(r *http.Request) netip.Addr {
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	return from.Addr()
}

// maxLoggedName is the longest that a user's name can be.
const maxLoggedName = 255

// authenticate returns nil if it fails.
func (a *api) authenticate(r *http.Request, name, password string) *auth.User {
	user, err := a.Topology.Authenticate(name, password, peer(r))
	if a.Topology.HTTPLogins.Note(err); err != nil {
		a.Log.Warn().Str("peer", r.RemoteAddr).Str("user", name[:min(len(name), maxLoggedName)]).Err(err).Msg("HTTP login refused")
	}
	return user
}
