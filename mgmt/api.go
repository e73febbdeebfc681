package mgmt

import (
	"net/http"
	"slices"

	"github.com/leveret/leveret/mgmt/internal/logins"
	"github.com/leveret/leveret/mgmt/internal/router"
	"github.com/leveret/leveret/mgmt/ui"
)

// api serves one listener's requests.
type api struct {
	Node
	trusted  bool // there is no login, and every request is an administrator's
	forPeers bool // requests come from other members, which have checked the login
	sessions logins.Store
	router   router.Router[route]
}

// route is one method and path, and who may use it.
type route struct {
	pattern string
	// role is the one that the user needs.
	role   string
	handle handler
	// largeBody lets the body be as large as Node.MaxBodyBytes.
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

// anyone is the role of a route that needs no login.
const anyone = ""

// handler answers with a status and, unless it is nil, a JSON body. A body
// that is an http.Handler writes the answer itself.
type handler func(*request) (status int, body any)

func (a *api) routes() []route {
	return slices.Concat(
		a.loginRoutes(), a.overviewRoutes(), a.healthRoutes(), a.featureRoutes(), a.metricsRoutes(),
		a.nodeRoutes(), a.clusterRoutes(),
		connectionRoutes(), channelRoutes(),
		a.exchangeRoutes(), a.queueRoutes(), a.bindingRoutes(), a.policyRoutes(), a.definitionRoutes(),
		a.vhostRoutes(), a.userRoutes(), a.permissionRoutes(), a.limitRoutes(),
		a.parameterRoutes(), a.globalParameterRoutes(), a.linkRoutes(), federationRoutes(),
		browseRoutes(), repairRoutes(), offsetRoutes(),
		a.diagnosisRoutes(), a.takeBackRoutes(), a.forecastRoutes(),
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
