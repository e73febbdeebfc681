package mgmt

import (
	"encoding/json"
	"net/http"
	"net/netip"
	"strings"

	"github.com/leveret/leveret/internal/auth"
)

// usualBodyBytes bounds a request unless its route says otherwise.
const usualBodyBytes = 1 << 20

type api struct {
	Node
	trusted bool // there is no login, and every request is an administrator's
}

// route is one method and path, and who may use it.
type route struct {
	pattern string
	// role is the one that the user needs; anyone needs no login.
	role      string
	handle    handler
	largeBody bool
}

const anyone = ""

// handler answers with a status and, unless it is nil, a JSON body. A body
// that is an http.Handler writes the answer itself.
type handler func(*request) (status int, body any)

func (a *api) routes() (all []route) {
	for _, group := range [][]route{a.healthRoutes(), a.policyRoutes(), a.definitionRoutes()} {
		all = append(all, group...)
	}
	return all
}

// NewHandler returns the node's HTTP routes.
func NewHandler(node Node) http.Handler { return (&api{Node: node}).handler() }

// NewTrustedHandler returns the same routes with no login, no permissions and
// no path prefix, for a socket that only the node's owner can reach.
func NewTrustedHandler(node Node) http.Handler {
	node.PathPrefix = ""
	return (&api{Node: node, trusted: true}).handler()
}

func (a *api) handler() http.Handler {
	mux := http.NewServeMux()
	for _, r := range a.routes() {
		mux.Handle(r.pattern, a.serve(r))
	}
	// The mux takes a segment of just "%2F" for a slash, and that is the default
	// vhost. So it is given the path still escaped, and request.path unescapes.
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		escaped := r.Clone(r.Context())
		escaped.URL.Path, escaped.URL.RawPath = strings.TrimPrefix(r.URL.EscapedPath(), a.PathPrefix), ""
		mux.ServeHTTP(w, escaped)
	})
}

func (a *api) serve(route route) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		limit := int64(usualBodyBytes)
		if route.largeBody {
			limit = a.MaxBodyBytes
		}
		r.Body = http.MaxBytesReader(w, r.Body, limit)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		status, body := a.answer(route, &request{Request: r, api: a, answer: w.Header()})
		switch body := body.(type) {
		case nil:
			w.WriteHeader(status)
		case http.Handler:
			body.ServeHTTP(w, r)
		default:
			w.Header().Set("Content-Type", "application/json")
			w.WriteHeader(status)
			if err := json.NewEncoder(w).Encode(body); err != nil {
				a.Log.Debug().Err(err).Msg("cannot answer an HTTP request")
			}
		}
	}
}

func (a *api) answer(route route, r *request) (int, any) {
	if route.role == anyone {
		return route.handle(r)
	}
	if r.user = a.login(r.Request); r.user == nil {
		r.answer.Set("WWW-Authenticate", `Basic realm="Leveret"`)
		return notAuthorized("Not_Authorized")
	}
	if !r.user.Is(route.role) {
		return notAuthorized("Not " + route.role + " user")
	}
	return route.handle(r)
}

// login returns nil if it fails.
func (a *api) login(r *http.Request) *auth.User {
	if a.trusted {
		return &auth.User{Name: localOperator, Tags: []string{auth.Administrator}}
	}
	name, password, given := r.BasicAuth()
	if !given {
		return nil
	}
	// An address that is not IP parses as invalid, and so is not loopback.
	from, _ := netip.ParseAddrPort(r.RemoteAddr)
	user, err := a.Topology.Authenticate(name, password, from.Addr())
	if err != nil {
		a.Log.Warn().Str("peer", r.RemoteAddr).Str("user", name).Err(err).Msg("HTTP login refused")
	}
	return user
}
