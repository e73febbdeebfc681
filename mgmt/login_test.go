package mgmt

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
)

// fromBrowser sends a request as the web pages do, after any changes.
func (n *testNode) fromBrowser(cookie *http.Cookie, method, path, body string, changes ...func(*http.Request)) *httptest.ResponseRecorder {
	r, w := newRequest("", method, path, body), httptest.NewRecorder()
	r.Header.Set("X-Leveret-UI", "1")
	r.Header.Set("Sec-Fetch-Site", "same-origin")
	if cookie != nil {
		r.AddCookie(cookie)
	}
	for _, change := range changes {
		change(r)
	}
	n.handler.ServeHTTP(w, r)
	return w
}

func loginBody(user, password string) string {
	return fmt.Sprintf(`{"username":%q,"password":%q}`, user, password)
}

func (n *testNode) logIn(user string, changes ...func(*http.Request)) *http.Cookie {
	n.t.Helper()
	w := n.fromBrowser(nil, "POST", n.PathPrefix+"/api/login", loginBody(user, password), changes...)
	cookies := w.Result().Cookies()
	if w.Code != 200 || len(cookies) != 1 || !strings.Contains(w.Body.String(), `"name":"`+user+`"`) {
		n.t.Fatalf("login: status %d, cookies %v: %s", w.Code, cookies, w.Body)
	}
	return cookies[0]
}

func wantNoDialog(t *testing.T, when string, w *httptest.ResponseRecorder, kind string) {
	t.Helper()
	if w.Code != 401 || w.Header().Get("WWW-Authenticate") != "" || w.Header().Get("Set-Cookie") != "" || !strings.Contains(w.Body.String(), `"error":"`+kind+`"`) {
		t.Errorf("%s: status %d, headers %v: %s", when, w.Code, w.Header(), w.Body)
	}
}

func TestSessionCookie(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	if c := n.logIn(admin); !c.HttpOnly || c.SameSite != http.SameSiteStrictMode || c.Secure || c.Path != "/" || c.MaxAge != 8*60*60 {
		t.Errorf("the cookie is %v", c)
	}
	for way, change := range map[string]func(*http.Request){
		"TLS":     func(r *http.Request) { r.TLS = &tls.ConnectionState{} },
		"a proxy": func(r *http.Request) { r.Header.Set("Origin", "https://example.com") },
	} {
		if c := n.logIn(admin, change); !c.Secure {
			t.Errorf("with %s the cookie is %v", way, c)
		}
	}
	n.PathPrefix = "/mq"
	n.handler = NewHandler(n.Node)
	if c := n.logIn(admin, func(r *http.Request) { r.Host = "[::1]:15673" }); c.Path != "/mq/" || c.Name != "leveret_session_15673" {
		t.Errorf("with a prefix and a port the cookie is %v", c)
	}
}

func TestWhatEndsASession(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	same, other := auth.NewPassword(auth.SHA256, password), auth.NewPassword(auth.SHA256, "other")
	ann := topology.PutUser{Name: "ann", Password: &same, Tags: &[]string{auth.Monitoring}}
	for what, end := range map[string]func(*http.Cookie){
		"a logout":                            func(c *http.Cookie) { n.fromBrowser(c, "POST", "/api/logout", "") },
		"another login":                       func(c *http.Cookie) { n.fromBrowser(c, "POST", "/api/login", loginBody(admin, password)) },
		"a new password":                      func(*http.Cookie) { n.do(topology.PutUser{Name: "ann", Password: &other}) },
		"a deletion":                          func(*http.Cookie) { n.do(topology.DeleteUser{Name: "ann"}) },
		"a password changed and changed back": func(*http.Cookie) { n.do(topology.PutUser{Name: "ann", Password: &other}, ann) },
		"a user deleted and restored":         func(*http.Cookie) { n.do(topology.DeleteUser{Name: "ann"}, ann) },
	} {
		n.do(ann)
		cookie := n.logIn("ann")
		n.do(ann) // which changes nothing
		if w := n.fromBrowser(cookie, "GET", "/api/nodes", ""); w.Code != 200 {
			t.Errorf("before %s: status %d", what, w.Code)
		}
		end(cookie)
		wantNoDialog(t, "after "+what, n.fromBrowser(cookie, "GET", "/api/nodes", ""), "login_required")
	}

	n.do(ann)
	cookie := n.logIn("ann")
	n.do(topology.PutUser{Name: "ann", Tags: &[]string{auth.Management}})
	wantNoDialog(t, "after losing a tag", n.fromBrowser(cookie, "GET", "/api/nodes", ""), "not_authorised")
	if cleared := n.fromBrowser(cookie, "POST", "/api/logout", "").Result().Cookies(); len(cleared) != 1 || cleared[0].MaxAge >= 0 {
		t.Errorf("a logout sets %v", cleared)
	}
}

func TestRefusedLoginsShowNoDialog(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.addUser("app", "home")
	wantNoDialog(t, "no session", n.fromBrowser(nil, "GET", "/api/whoami", ""), "login_required")
	remembered := func(r *http.Request) { r.SetBasicAuth(admin, password) }
	wantNoDialog(t, "a remembered password", n.fromBrowser(nil, "GET", "/api/whoami", "", remembered), "login_required")
	link := func(r *http.Request) { r.Header.Del("X-Leveret-UI") }
	wantNoDialog(t, "a stale cookie", n.fromBrowser(&http.Cookie{Name: "leveret_session", Value: "old"}, "GET", "/api/whoami", "", link), "login_required")
	wantNoDialog(t, "no tag", n.fromBrowser(nil, "POST", "/api/login", loginBody("app", password)), "login_failed")

	start := time.Now()
	wantNoDialog(t, "a wrong password", n.fromBrowser(nil, "POST", "/api/login", loginBody(admin, "guess")), "login_failed")
	if took := time.Since(start); took < 100*time.Millisecond || n.Hub.Attempts.Counts()[1].Failed != 1 {
		t.Errorf("a wrong password took %v, and %d failures were counted", took, n.Hub.Attempts.Counts()[1].Failed)
	}
	n.want(400, "POST", "/api/login", `{"username":"app"}`)
	if w := n.send("", "GET", "/api/whoami", ""); w.Code != 401 || w.Header().Get("WWW-Authenticate") == "" {
		t.Errorf("a tool gets status %d and %v", w.Code, w.Header())
	}
}

func TestSessionsRefuseOtherSites(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	cookie := n.logIn(admin)
	for _, site := range [][2]string{{"Sec-Fetch-Site", "cross-site"}, {"Sec-Fetch-Site", "same-site"}, {"Origin", "http://example.com:81"}} {
		elsewhere := func(r *http.Request) {
			r.Header.Del("Sec-Fetch-Site")
			r.Header.Set(site[0], site[1])
		}
		for _, path := range []string{"/api/login", "/api/logout", "/api/definitions"} {
			if w := n.fromBrowser(cookie, "POST", path, loginBody(admin, password), elsewhere); w.Code != 403 {
				t.Errorf("POST %s with %q: status %d", path, site, w.Code)
			}
		}
	}
	if w := n.fromBrowser(cookie, "PUT", "/api/queues/home/q", "{}"); w.Code != 201 {
		t.Errorf("from the node's own page: status %d", w.Code)
	}
}
