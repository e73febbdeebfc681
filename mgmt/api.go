// Package mgmt is the HTTP side of a node. Its routes under /api follow
// RabbitMQ's management API, and call the same operations as AMQP does.
package mgmt

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/netip"
	"net/url"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost"
)

const maxRequestBytes = 1 << 20

// Node is the broker that the API manages.
type Node interface {
	Authenticate(user, password string, from netip.Addr) error
	// VHost returns nil if there is none of that name.
	VHost(name string) *vhost.VHost
}

type api struct {
	node Node
	log  zerolog.Logger
}

// handler answers with a status and, unless it is nil, a JSON body.
type handler func(*http.Request) (status int, body any)

// NewHandler returns the node's HTTP routes. alarm says what is short, if anything.
func NewHandler(node Node, alarm func() string, log zerolog.Logger) http.Handler {
	a := &api{node, log}
	mux := http.NewServeMux()
	mux.Handle("GET /healthz", a.serve(healthy))
	mux.Handle("GET /api/health/checks/alarms", a.serve(a.loggedIn(func(r *http.Request) (int, any) {
		if reason := alarm(); reason != "" {
			return http.StatusServiceUnavailable, map[string]string{"status": "failed", "reason": reason}
		}
		return healthy(r)
	})))
	for path, operator := range map[string]bool{"/api/policies": false, "/api/operator-policies": true} {
		p := policyRoutes{node, operator}
		mux.Handle("GET "+path+"/{vhost}/{name}", a.serve(a.loggedIn(p.get)))
		mux.Handle("PUT "+path+"/{vhost}/{name}", a.serve(a.loggedIn(p.put)))
		mux.Handle("DELETE "+path+"/{vhost}/{name}", a.serve(a.loggedIn(p.delete)))
	}
	// The mux takes a segment of just "%2F" for a slash, and that is the default
	// vhost. So it is given the path still escaped, and pathValue unescapes.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		escaped := r.Clone(r.Context())
		escaped.URL.Path, escaped.URL.RawPath = r.URL.EscapedPath(), ""
		mux.ServeHTTP(w, escaped)
	})
}

func pathValue(r *http.Request, name string) string {
	value, _ := url.PathUnescape(r.PathValue(name)) // EscapedPath is always valid
	return value
}

func healthy(*http.Request) (int, any) { return http.StatusOK, map[string]string{"status": "ok"} }

func (a *api) serve(h handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxRequestBytes)
		status, body := h(r)
		if status == http.StatusUnauthorized {
			w.Header().Set("WWW-Authenticate", `Basic realm="Leveret"`)
		}
		if body == nil {
			w.WriteHeader(status)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.WriteHeader(status)
		if err := json.NewEncoder(w).Encode(body); err != nil {
			a.log.Debug().Err(err).Msg("cannot answer an HTTP request")
		}
	}
}

func (a *api) loggedIn(h handler) handler {
	return func(r *http.Request) (int, any) {
		user, password, given := r.BasicAuth()
		// An address that is not IP parses as invalid, and so is not loopback.
		from, _ := netip.ParseAddrPort(r.RemoteAddr)
		if err := a.node.Authenticate(user, password, from.Addr()); err != nil {
			if given {
				a.log.Warn().Str("peer", r.RemoteAddr).Str("user", user).Err(err).Msg("HTTP login refused")
			}
			return http.StatusUnauthorized, problem{"not_authorized", "Not_Authorized"}
		}
		return h(r)
	}
}

type problem struct {
	Error  string `json:"error"`
	Reason string `json:"reason"`
}

func notFound() (int, any) { return http.StatusNotFound, problem{"Object Not Found", "Not Found"} }

func badRequest(err error) (int, any) {
	reason := err.Error()
	if coded := (*amqp.Error)(nil); errors.As(err, &coded) {
		reason = coded.Detail
	}
	return http.StatusBadRequest, problem{"bad_request", reason}
}
