package mgmt

import (
	"encoding/json"
	"net/http"
	"slices"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/logins"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/peers"
	"github.com/leveret/leveret/mgmt/internal/router"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/mgmt/ui"
)

// usualBodyBytes bounds a request unless its route says otherwise.
const usualBodyBytes = 1 << 20

// streamedBodyBytes is what a streamed request may hold beside the largest message.
const streamedBodyBytes = 64 << 20

type api struct {
	Node
	trusted  bool // there is no login, and every request is an administrator's
	forPeers bool // requests come from other members, which have checked the login
	sessions logins.Store
}

// route is one method and path, and who may use it.
type route struct {
	pattern string
	// role is the one that the user needs; anyone needs no login.
	role      string
	handle    handler
	largeBody bool
	// hasDryRun says that the handler reads the parameter dry_run.
	hasDryRun bool
	// streamed is for a handler that never holds its body, which may be as large as any message.
	streamed bool
	// holds is the memory that its answer may take, if that is much.
	holds int64
	// lists estimates that memory for an answer that grows with what the node has.
	lists func(*api) int64
}

const anyone = ""

// handler answers with a status and, unless it is nil, a JSON body. A body
// that is an http.Handler writes the answer itself.
type handler func(*request) (status int, body any)

func (a *api) routes() []route {
	return slices.Concat(
		a.loginRoutes(), a.diagnosisRoutes(), a.clusterRoutes(), a.forecastRoutes(),
		a.overviewRoutes(), a.nodeRoutes(), a.healthRoutes(), a.featureRoutes(), a.clientRoutes(),
		a.exchangeRoutes(), a.queueRoutes(), a.bindingRoutes(), a.definitionRoutes(), a.metricsRoutes(),
		a.vhostRoutes(), a.userRoutes(), a.permissionRoutes(), a.policyRoutes(), a.parameterRoutes(), a.linkRoutes(), federationRoutes(), a.repairRoutes(),
	)
}

// NewHandler returns the node's HTTP routes and its management UI.
func NewHandler(node Node) http.Handler {
	return ui.Handler(node.PathPrefix, (&api{Node: node}).handler())
}

// NewTrustedHandler returns the routes alone, with no login, no permissions and
// no path prefix, for a socket that only the node's owner can reach.
func NewTrustedHandler(node Node) http.Handler {
	node.PathPrefix = ""
	return (&api{Node: node, trusted: true}).handler()
}

func (a *api) handler() http.Handler {
	a.Hub.Attempts.Expect(httpLogins)
	var routes router.Router[route]
	for _, r := range a.routes() {
		routes.Add(r.pattern, r)
	}
	// A browser sends a login that it has cached with any site's form.
	return http.NewCrossOriginProtection().Handler(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		path := a.routePath(r)
		route, found, allowed := routes.Find(r, path)
		w.Header().Set("X-Content-Type-Options", "nosniff")
		w.Header().Set("Cache-Control", "no-cache")
		// Within the API, RabbitMQ answers 405 to a change at an unknown path.
		inAPI := strings.HasPrefix(path, "/api/")
		elsewhere := len(allowed) == 0 && !inAPI
		if len(allowed) == 0 {
			allowed = []string{http.MethodHead, http.MethodGet}
		}
		w.Header().Set("Allow", strings.Join(append(allowed, http.MethodOptions), ", "))
		switch {
		case found && inAPI && !acceptsJSON(r.Header.Get("Accept")):
			w.WriteHeader(http.StatusNotAcceptable)
		case found:
			a.serve(route, w, r)
		case elsewhere, slices.Contains(allowed, r.Method):
			a.serve(unknownPath, w, r)
		case r.Method != http.MethodOptions:
			w.WriteHeader(http.StatusMethodNotAllowed)
		}
	}))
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
		asked.keepMemory(encoded)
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
	if !r.actAs(a.identify(r.Request)) {
		return askForLogin(r)
	}
	for _, role := range []string{auth.Management, route.role} {
		if !r.user.Is(role) {
			return notAuthorized("Not " + role + " user")
		}
	}
	if err := refuseDryRun(route, r.Request); err != nil {
		return badRequest(err)
	}
	var err error
	if r.view, err = view.New(a.Topology, a.Hub, r.URL.Query()); err != nil {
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
