package logins

import (
	"net"
	"net/http"
	"strconv"
	"strings"
)

// cookieName has the port in it, as a browser shares cookies among a host's
// ports, where two nodes would log each other's users out.
func cookieName(r *http.Request) string {
	const name = "leveret_session"
	_, port, _ := net.SplitHostPort(r.Host)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return name
	}
	return name + "_" + port
}

// Token returns the one in the request's cookie, or the empty string.
func Token(r *http.Request) string {
	if cookie, err := r.Cookie(cookieName(r)); err == nil {
		return cookie.Value
	}
	return ""
}

// Cookie gives the request's browser a token for the paths under prefix. The empty token takes it away.
func Cookie(r *http.Request, prefix, token string) *http.Cookie {
	cookie := &http.Cookie{
		Name: cookieName(r), Value: token, Path: prefix + "/", MaxAge: int(lifetime.Seconds()), HttpOnly: true, SameSite: http.SameSiteStrictMode,
		// Behind a proxy that ends TLS, only the page's origin shows it.
		Secure: r.TLS != nil || strings.HasPrefix(r.Header.Get("Origin"), "https://"),
	}
	if token == "" {
		cookie.MaxAge = -1
	}
	return cookie
}
