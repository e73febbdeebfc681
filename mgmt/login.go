package mgmt

import (
	"net/http"
	"net/netip"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/logins"
	"github.com/leveret/leveret/mgmt/internal/peers"
)

// httpLogins is the protocol under which the API's logins are counted.
const httpLogins = "http"

func (a *api) loginRoutes() []route {
	return []route{
		{pattern: "POST /api/login", role: anyone, handle: a.logIn},
		{pattern: "POST /api/logout", role: anyone, handle: a.logOut},
	}
}

func (a *api) logIn(r *request) (int, any) {
	var body struct{ Username, Password *string }
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Username == nil || body.Password == nil {
		return badRequest(form.Missing("username and password"))
	}
	principal := a.authenticate(r.Request, *body.Username, *body.Password)
	if principal == nil {
		return http.StatusUnauthorized, problem{"login_failed", "Wrong user name or password, or this user may log in only from the node's own host"}
	}
	r.actAs(principal)
	if !r.user.Is(auth.Management) {
		return http.StatusUnauthorized, problem{"login_failed", "This user has no management tag"}
	}
	a.sessions.End(logins.Token(r.Request))
	a.setCookie(r, a.sessions.Start(r.principal, time.Now()))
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

// fromPage reports whether the UI has made the request.
func fromPage(r *http.Request) bool { return r.Header.Get("X-Leveret-UI") != "" }

// localOperator is whoever can reach the trusted handler. The name is RabbitMQ's, in events, for its command line.
var localOperator = auth.Unrestricted("rmq-cli", auth.Administrator, auth.Impersonator)

func (r *request) actAs(p *auth.Principal) {
	r.principal = p
	r.user = p.Account()
}

// identify returns nil if the request has no valid login.
func (a *api) identify(r *http.Request) *auth.Principal {
	if a.trusted {
		return localOperator
	}
	if a.forPeers {
		ticket, _ := peers.Sender(r)
		principal, _ := a.Hub.Logins.Redeem(ticket)
		return principal
	}
	// A password that a browser remembers would outlast a logout.
	if name, password, given := r.BasicAuth(); given && !fromPage(r) {
		return a.authenticate(r, name, password)
	}
	now := time.Now()
	principal := a.sessions.Use(logins.Token(r), now)
	if principal == nil || principal.IsWithdrawn() || principal.HasExpired(now) || !a.Hub.Logins.AllowsFrom(principal, peer(r)) {
		return nil
	}
	return principal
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
func (a *api) authenticate(r *http.Request, name, password string) *auth.Principal {
	principal, err := a.Hub.Logins.LogIn(a.Hub.Stopping(), auth.Credentials{User: name, Password: password, From: peer(r)})
	a.Hub.Attempts.Note(httpLogins, err)
	if err != nil {
		a.Log.Warn().Str("peer", r.RemoteAddr).Str("user", name[:min(len(name), maxLoggedName)]).Err(err).Msg("HTTP login refused")
	}
	return principal
}
