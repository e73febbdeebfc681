package mgmt

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/peers"
	"github.com/leveret/leveret/mgmt/internal/view"
)

func (a *api) handler() http.Handler {
	for _, r := range a.routes() {
		a.router.Add(r.pattern, r)
	}
	// A browser sends a login that it has cached with any site's form.
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(a.dispatch))
}

func (a *api) dispatch(w http.ResponseWriter, r *http.Request) {
	path := a.routePath(r)
	inAPI := strings.HasPrefix(path, "/api/")
	route, found, allowed := a.router.Find(r, path)
	isUnknown := len(allowed) == 0
	if isUnknown {
		allowed = []string{http.MethodHead, http.MethodGet}
	}
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-cache")
	w.Header().Set("Allow", strings.Join(append(allowed, http.MethodOptions), ", "))
	switch {
	case found && inAPI && !acceptsJSON(r.Header.Get("Accept")):
		w.WriteHeader(http.StatusNotAcceptable)
	case found:
		a.serve(route, w, r)
	// Within the API, RabbitMQ answers 405 to a change at an unknown path.
	case isUnknown && !inAPI, slices.Contains(allowed, r.Method):
		a.serve(unknownPath, w, r)
	case r.Method != http.MethodOptions:
		w.WriteHeader(http.StatusMethodNotAllowed)
	}
}

// routePath is escaped, and has no prefix.
func (a *api) routePath(r *http.Request) string {
	if a.forPeers {
		return r.URL.EscapedPath()
	}
	return strings.TrimPrefix(r.URL.EscapedPath(), a.PathPrefix)
}

var unknownPath = route{role: anyone, handle: func(*request) (int, any) { return notFound() }}

func acceptsJSON(accept string) bool {
	return accept == "" || strings.Contains(accept, "json") || strings.Contains(accept, "/*")
}

// serve checks the login, runs the handler and writes its answer.
func (a *api) serve(route route, w http.ResponseWriter, r *http.Request) {
	r.Body = http.MaxBytesReader(w, r.Body, a.bodyLimit(route))
	asked := &request{Request: r, api: a, answer: w.Header(), writer: w}
	defer asked.returnMemory()
	status, body := a.answer(route, asked)
	w = asked.writer
	var err error
	switch body := body.(type) {
	case nil:
		w.WriteHeader(status)
	case http.Handler:
		body.ServeHTTP(w, r)
	case object.Object:
		startJSON(w, status)
		encoded := object.Append(nil, body, object.ParseColumns(r.URL.Query().Get("columns")))
		asked.keepMemory(int64(cap(encoded)))
		_, err = w.Write(encoded)
	default:
		startJSON(w, status)
		err = json.NewEncoder(encodedAnswer{asked}).Encode(body)
	}
	if err != nil {
		a.Log.Debug().Err(err).Msg("cannot answer an HTTP request")
	}
}

func startJSON(w http.ResponseWriter, status int) {
	w.Header().Set("Content-Type", "application/json")
	w.WriteHeader(status)
}

func (a *api) answer(route route, r *request) (int, any) {
	if route.role == anyone {
		return a.handleWithin(route, r)
	}
	principal := a.identify(r.Request)
	if principal == nil {
		return askForLogin(r)
	}
	r.actAs(principal)
	for _, role := range []string{auth.Management, route.role} {
		if !r.user.Is(role) {
			return notAuthorized("Not " + role + " user")
		}
	}
	if err := refuseDryRun(route, r.Request); err != nil {
		return badRequest(err)
	}
	var err error
	r.view, err = view.New(a.Topology, a.Hub, r.URL.Query())
	if err != nil {
		return badRequest(err)
	}
	if a.Cluster != nil {
		// Whoever may see a queue sees its owner and its consumers, whose ever they are.
		r.view.Cluster = &view.Cluster{Node: a.Cluster, Gather: func(target string) []object.Object {
			return r.gather(peers.Caller{Cluster: a.Cluster, Operator: true}, target)
		}}
	}
	return a.handleWithin(route, r)
}
