package mgmt

import (
	"cmp"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// A user is named after its tag. A stranger has permissions in another vhost only.
// The connection that the requests name is the management user's.
const (
	managers     = "management policymaker monitoring administrator"
	strangers    = "stranger-management stranger-policymaker stranger-monitoring stranger-administrator"
	anyManager   = managers + " " + strangers
	public       = "nobody untagged " + anyManager
	admins       = "administrator stranger-administrator"
	monitors     = admins + " monitoring stranger-monitoring"
	policymakers = admins + " policymaker stranger-policymaker"
	// Those who may see into the vhost, and those who may use it as a client does.
	insiders           = managers + " stranger-administrator"
	clients            = managers
	watchers           = insiders + " stranger-monitoring"
	insidePolicymakers = admins + " policymaker"
	insideMonitors     = admins + " monitoring"
	ownerAndMonitors   = monitors + " management"
	ownerAndAdmins     = admins + " management"
)

// accessTable has, under those who may send them, all routes and a valid body
// for each. A number is the status of a route that never succeeds here.
var accessTable = [][2]string{
	{public, `
		GET /healthz
		GET /api/health/checks/in-majority
		GET /api/version
		GET /api/auth
		POST /api/login {"username":"management","password":"open-sesame"}
		POST /api/logout
		GET /api/health/checks/is-in-service
		GET /api/health/checks/reached-target-cluster-size
		GET /api/health/checks/below-node-connection-limit
		GET /api/health/checks/ready-to-serve-clients`},
	{anyManager, `
		GET /api/overview
		GET /api/whoami
		GET /api/cluster-name
		GET /api/extensions
		GET /api/feature-flags
		GET /api/deprecated-features
		GET /api/deprecated-features/used
		GET /api/connections
		GET /api/channels
		GET /api/consumers
		GET /api/consumers/{vhost}
		GET /api/exchanges
		GET /api/queues
		GET /api/queues/detailed
		GET /api/repairs
		GET /api/bindings
		GET /api/attention
		GET /api/channel-errors
		GET /api/unroutable
		GET /api/vhosts
		GET /api/vhost-limits
		GET /api/user-limits
		GET /api/user-limits/{user}
		GET /api/policies
		GET /api/operator-policies
		GET /api/stream/connections
		GET /api/stream/consumers
		GET /api/stream/publishers
		GET /api/healthchecks/node
		GET /api/healthchecks/node/{node}
		GET /api/health/checks/alarms
		GET /api/health/checks/local-alarms
		GET /api/health/checks/certificate-expiration/{within}/{unit}
		GET /api/health/checks/port-listener/{port}
		GET /api/health/checks/protocol-listener/{protocols}
		GET /api/health/checks/virtual-hosts
		GET /api/health/checks/metadata-store/initialized
		GET /api/health/checks/metadata-store/initialized/with-data
		GET /api/health/checks/node-is-quorum-critical
		GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts
		GET /api/health/checks/quorum-queues-without-elected-leaders/all-vhosts/pattern/{pattern}
		GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}
		GET /api/health/checks/quorum-queues-without-elected-leaders/vhost/{vhost}/pattern/{pattern}`},
	{insiders, `
		GET /api/vhosts/{vhost}/connections
		GET /api/vhosts/{vhost}/channels
		GET /api/exchanges/{vhost}
		GET /api/exchanges/{vhost}/{name}
		GET /api/exchanges/{vhost}/{source}/bindings/source
		GET /api/exchanges/{vhost}/{destination}/bindings/destination
		GET /api/repairs/{vhost}
		GET /api/repairs/{vhost}/{id} 404
		DELETE /api/repairs/{vhost}/{id} 404
		GET /api/queues/{vhost}
		GET /api/queues/{vhost}/{name}
		GET /api/queues/{vhost}/{destination}/bindings
		GET /api/queues/quorum/{vhost}/{name}/status
		GET /api/attention/{vhost}
		GET /api/channel-errors/{vhost}
		GET /api/unroutable/{vhost}
		GET /api/queues/{vhost}/{name}/diagnosis
		GET /api/queues/{vhost}/{name}/graph
		GET /api/exchanges/{vhost}/{name}/graph
		POST /api/exchanges/{vhost}/{name}/explain {"routing_key":"it"}
		GET /api/bindings/{vhost}
		GET /api/bindings/{vhost}/e/{source}/q/{destination}
		GET /api/bindings/{vhost}/e/{source}/e/{destination}
		GET /api/bindings/{vhost}/e/{source}/q/{destination}/{key}
		GET /api/bindings/{vhost}/e/{source}/e/{destination}/{key}
		GET /api/policies/{vhost}
		GET /api/operator-policies/{vhost}
		GET /api/stream/connections/{vhost}
		GET /api/stream/consumers/{vhost}
		GET /api/stream/publishers/{vhost}
		GET /api/stream/publishers/{vhost}/{stream}`},
	{clients, `
		GET /api/aliveness-test/{vhost}
		PUT /api/exchanges/{vhost}/{name} {"type":"fanout"}
		DELETE /api/exchanges/{vhost}/{name}
		POST /api/exchanges/{vhost}/{name}/publish {"routing_key":"","properties":{},"payload":"","payload_encoding":"string"}
		PUT /api/queues/{vhost}/{name} {"durable":true,"arguments":{"x-queue-type":"quorum"}}
		PATCH /api/queues/{vhost}/{name} {"arguments":{"x-max-length":5}}
		POST /api/queues/{vhost}/{name}/preview {"arguments":{"x-max-length":5}}
		DELETE /api/queues/{vhost}/{name}
		DELETE /api/queues/{vhost}/{name}/contents
		POST /api/queues/{vhost}/{name}/get {"ackmode":"ack_requeue_true","count":1,"encoding":"auto"}
		GET /api/queues/{vhost}/{name}/messages
		GET /api/queues/{vhost}/{name}/messages/{message} 404
		GET /api/queues/{vhost}/{name}/messages/{message}/body 404
		GET /api/queues/{vhost}/{name}/messages/download
		POST /api/queues/{vhost}/{name}/messages/download {}
		POST /api/queues/{vhost}/{name}/messages/delete {"all":true}
		POST /api/queues/{vhost}/{name}/messages/move {"all":true,"to":{"queue":"it"}}
		GET /api/exchanges/{vhost}/{delaying}/messages
		GET /api/exchanges/{vhost}/{delaying}/messages/{message} 404
		GET /api/exchanges/{vhost}/{delaying}/messages/{message}/body 404
		GET /api/exchanges/{vhost}/{delaying}/messages/download
		POST /api/exchanges/{vhost}/{delaying}/messages/download {}
		POST /api/exchanges/{vhost}/{delaying}/messages/delete {"all":true}
		POST /api/exchanges/{vhost}/{delaying}/messages/move {"all":true,"to":{"queue":"it"}}
		POST /api/queues/{vhost}/{name}/replay {}
		DELETE /api/exchanges/{vhost}/{delaying}/contents
		GET /api/queues/{vhost}/{log}/offsets
		PUT /api/queues/{vhost}/{log}/offsets/{consumer} {"offset":"first"}
		DELETE /api/queues/{vhost}/{log}/offsets/{consumer} 404
		POST /api/bindings/{vhost}/e/{source}/q/{destination} {"routing_key":"new"}
		POST /api/bindings/{vhost}/e/{source}/e/{destination} {"routing_key":"new"}
		DELETE /api/bindings/{vhost}/e/{source}/q/{destination}/{key}
		DELETE /api/bindings/{vhost}/e/{source}/e/{destination}/{key}`},
	{watchers, `
		GET /api/vhost-limits/{vhost}`},
	{ownerAndMonitors, `
		GET /api/connections/{connection}
		GET /api/connections/{connection}/channels
		GET /api/connections/{connection}/sessions 400
		GET /api/connections/username/{owner}
		GET /api/channels/{channel}/consumers/{tag}
		GET /api/channels/{channel}`},
	{ownerAndAdmins, `
		POST /api/channels/{channel}/consumers/{tag}/take-back
		POST /api/channels/{channel}/consumers/{tag}/take-back/preview
		DELETE /api/connections/{connection}
		DELETE /api/connections/username/{owner}`},
	{monitors, `
		GET /metrics
		GET /metrics/per-object
		GET /metrics/detailed
		GET /api/nodes
		GET /api/nodes/{node}
		GET /api/nodes/{node}/memory
		GET /api/nodes/{node}/memory/relative
		GET /api/auth/attempts/{node}
		DELETE /api/auth/attempts/{node}
		GET /api/auth/attempts/{node}/source
		GET /api/links
		GET /api/links/{vhost}
		GET /api/shovels
		GET /api/shovels/{vhost}
		GET /api/federation-links
		GET /api/federation-links/state/down
		GET /api/federation-links/{vhost}/state/down
		GET /api/federation-links/{vhost}`},
	{insideMonitors, `
		DELETE /api/shovels/vhost/{vhost}/{name}/restart
		GET /api/shovels/vhost/{vhost}/{name}`},
	{policymakers, `
		GET /api/parameters
		GET /api/parameters/{component}
		GET /api/global-parameters
		GET /api/global-parameters/{name}
		PUT /api/global-parameters/{name} {"value":2}
		DELETE /api/global-parameters/{name}`},
	{insidePolicymakers, `
		GET /api/policies/{vhost}/{name}
		PUT /api/policies/{vhost}/{name} {"pattern":"x","definition":{"max-length":2}}
		DELETE /api/policies/{vhost}/{name}
		POST /api/policies/{vhost}/{name}/preview {"delete":true}
		GET /api/parameters/{component}/{vhost}
		GET /api/parameters/{component}/{vhost}/{name}
		PUT /api/parameters/{component}/{vhost}/{name} {"value":{"src-uri":"amqp:///home","dest-uri":"amqp:///home","src-queue":"it"}}
		PUT /api/parameters/{component}/{vhost}/{name}/paused
		DELETE /api/parameters/{component}/{vhost}/{name}/paused
		POST /api/parameters/{component}/{vhost}/{name}/restart
		GET /api/parameters/{component}/{vhost}/{name}/backlog
		DELETE /api/parameters/{component}/{vhost}/{name}/leftovers 404
		DELETE /api/parameters/{component}/{vhost}/{name}/leftovers/contents 404
		DELETE /api/shovels/vhost/{vhost}/{name}
		DELETE /api/federation-links/vhost/{vhost}/{id}/{node}/restart 404
		DELETE /api/parameters/{component}/{vhost}/{name}`},
	{admins, `
		PUT /api/cluster-name {"name":"new"}
		PUT /api/nodes/{node}/limits {"disk_free_limit":1}
		DELETE /api/reset
		DELETE /api/reset/{node}
		POST /api/rebalance/queues
		POST /api/rebalance/leaders 400
		POST /api/rebalance/replicas 400
		POST /api/nodes/{node}/drain 400
		POST /api/nodes/{node}/revive 400
		POST /api/nodes/{node}/forget 400
		POST /api/queues/{vhost}/{name}/import
		POST /api/queues/{vhost}/{name}/leader 400
		POST /api/queues/{vhost}/{name}/force 400
		POST /api/exchanges/{vhost}/{name}/force 400
		PUT /api/feature-flags/{flag}/enable
		GET /api/definitions
		GET /api/definitions/{vhost}
		GET /api/all-configuration
		POST /api/definitions {"vhosts":[]}
		POST /api/definitions/{vhost} {"queues":[]}
		POST /api/all-configuration {"vhosts":[]}
		POST /api/queues/{vhost}/{name}/actions 400
		POST /api/queues/quorum/{vhost}/{name}/replicas/add 400
		DELETE /api/queues/quorum/{vhost}/{name}/replicas/delete 400
		GET /api/operator-policies/{vhost}/{name}
		PUT /api/operator-policies/{vhost}/{name} {"pattern":"x","definition":{"max-length":2}}
		DELETE /api/operator-policies/{vhost}/{name}
		POST /api/operator-policies/{vhost}/{name}/preview {"delete":true}
		GET /api/vhosts/{vhost}
		PUT /api/vhosts/{vhost} {"description":"new"}
		DELETE /api/vhosts/{vhost}
		DELETE /api/vhosts/{vhost}/connections
		POST /api/vhosts/{vhost}/deletion/protection
		DELETE /api/vhosts/{vhost}/deletion/protection
		POST /api/vhosts/{vhost}/start/{node}
		PUT /api/vhost-limits/{vhost}/{limit} {"value":100}
		DELETE /api/vhost-limits/{vhost}/{limit}
		GET /api/users
		GET /api/users/without-permissions
		POST /api/users/bulk-delete {"users":["it"]}
		GET /api/users/{user}
		PUT /api/users/{user} {"tags":"new"}
		DELETE /api/users/{user}
		POST /api/users/{user}/authenticate {"password":"open-sesame"}
		GET /api/auth/hash_password/{password}
		PUT /api/user-limits/{user}/{limit} {"value":100}
		DELETE /api/user-limits/{user}/{limit}
		GET /api/permissions
		GET /api/users/{user}/permissions
		GET /api/vhosts/{vhost}/permissions
		GET /api/permissions/{vhost}/{user}
		PUT /api/permissions/{vhost}/{user} {"configure":"","write":"","read":""}
		DELETE /api/permissions/{vhost}/{user}
		GET /api/topic-permissions
		GET /api/users/{user}/topic-permissions
		GET /api/vhosts/{vhost}/topic-permissions
		GET /api/topic-permissions/{vhost}/{user}
		GET /api/topic-permissions/{vhost}/{user}/{exchange}
		PUT /api/topic-permissions/{vhost}/{user} {"exchange":"it","write":"","read":""}
		DELETE /api/topic-permissions/{vhost}/{user}
		DELETE /api/topic-permissions/{vhost}/{user}/{exchange}`},
}

var wildcard = regexp.MustCompile(`\{\w+\}`)

// furnish makes one of everything, named "it", and returns what fills a pattern's wildcards.
func (n *testNode) furnish() func(wildcard string) string {
	n.addUser("untagged", "home")
	n.addUser("it", "home")
	for _, role := range strings.Fields(managers) {
		n.addUser(role, "home", role)
		n.addUser("stranger-"+role, "elsewhere", role)
	}
	limit := amqp.Table{{Name: "max-length", Value: int64(1)}}
	n.inHome(
		vhost.DeclareExchange{Name: "it", Type: "fanout"},
		vhost.DeclareQueue{Name: "it", Durable: true, Arguments: amqp.Table{{Name: "x-queue-type", Value: "quorum"}}},
		vhost.DeclareExchange{Name: "later", Type: "x-delayed-message", Arguments: amqp.Table{{Name: "x-delayed-type", Value: "direct"}}},
		vhost.DeclareQueue{Name: "log", Durable: true, Arguments: amqp.Table{{Name: "x-queue-type", Value: "stream"}}},
		vhost.Bind{Binding: vhost.Binding{Source: "it", Destination: "it", Key: "it"}},
		vhost.Bind{Binding: vhost.Binding{Source: "it", Destination: "it", Key: "it", ToExchange: true}},
		vhost.SetPolicy{Name: "it", Pattern: "it", ApplyTo: "all", Definition: limit},
		vhost.SetPolicy{Name: "it", Pattern: "it", ApplyTo: "all", Definition: limit, Operator: true})
	n.do(
		topology.PutVHost{Name: "home", Protected: new(false)},
		topology.SetVHostLimits{VHost: "home", Limits: map[string]*int64{auth.MaxQueues: new(int64(50))}},
		topology.SetTopicPermission{User: "it", VHost: "home", Exchange: "it"}, topology.SetParameter{Name: "it", Value: "1"},
		topology.SetParameter{VHost: "home", Component: "shovel", Name: "it", Paused: true, Value: `{"src-uri":"amqp:///home","dest-uri":"amqp:///home","src-queue":"it"}`})
	conn := n.dial(auth.Management, "home")
	ch, err := conn.Channel()
	n.must(err)
	n.inHome(vhost.DeclareQueue{Name: "consumed"})
	_, err = ch.Consume("consumed", "it", false, false, false, false, nil)
	n.must(err)
	connection := fmt.Sprintf("%s -> %s", conn.LocalAddr(), conn.RemoteAddr())
	values := map[string]string{
		"{vhost}": "home", "{node}": nodeName, "{connection}": connection, "{channel}": connection + " (1)", "{owner}": auth.Management,
		"{component}": "shovel", "{flag}": "quorum_queue", "{limit}": auth.MaxConnections, "{within}": "1", "{unit}": "days",
		"{port}": strconv.Itoa(n.amqp.Addr().(*net.TCPAddr).Port), "{protocols}": "amqp",
		"{delaying}": "later", "{log}": "log", "{message}": "1-1",
	}
	return func(wildcard string) string { return url.PathEscape(cmp.Or(values[wildcard], "it")) }
}

// state is all that a refused request must leave alone.
func (n *testNode) state() string {
	return n.want(http.StatusOK, "GET", "/api/definitions", "") + n.want(http.StatusOK, "GET", "/api/connections?columns=name", "")
}

func TestAccessToEveryRoute(t *testing.T) {
	t.Parallel()
	untried := map[string]bool{}
	for _, r := range (&api{Node: startNode(t).Node}).routes() {
		untried[wildcard.ReplaceAllString(r.pattern, "*")] = true
	}
	for _, group := range accessTable {
		for line := range strings.Lines(strings.TrimSpace(group[1])) {
			row := append(strings.Fields(line), "")
			pattern := row[0] + " " + row[1]
			delete(untried, wildcard.ReplaceAllString(pattern, "*"))
			t.Run(pattern, func(t *testing.T) { startNode(t).tryEveryone(strings.Fields(group[0]), row[0], row[1], row[2]) })
		}
	}
	for pattern := range untried {
		t.Errorf("the table lacks %s", pattern)
	}
}

func (n *testNode) tryEveryone(allowed []string, method, pattern, body string) {
	path := wildcard.ReplaceAllStringFunc(pattern, n.furnish())
	before := n.state()
	for _, user := range strings.Fields(public) {
		if slices.Contains(allowed, user) {
			continue
		}
		if w := n.send(strings.TrimPrefix(user, "nobody"), method, path, body); w.Code != http.StatusUnauthorized {
			n.t.Errorf("%s gets %d, want 401: %.200s", user, w.Code, w.Body)
		}
	}
	if after := n.state(); after != before {
		n.t.Errorf("refused requests changed\n%s\nto\n%s", before, after)
	}
	for _, user := range allowed {
		if method != http.MethodGet {
			path = wildcard.ReplaceAllStringFunc(pattern, n.furnish())
		}
		if w := n.send(strings.TrimPrefix(user, "nobody"), method, path, body); w.Code >= 300 && strconv.Itoa(w.Code) != body {
			n.t.Errorf("%s gets %d: %.200s", user, w.Code, w.Body)
		}
	}
}

func TestListsShowOnlyWhatTheUserMaySee(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.furnish()
	ch, err := n.dial(auth.Management, "home").Channel()
	n.must(err)
	_, err = ch.Consume("it", "", false, false, false, false, nil)
	n.must(err)
	n.do(topology.SetParameter{VHost: "home", Component: "federation-upstream", Name: "it", Value: `{"uri":"amqp://"}`})
	n.do(topology.InVHost{VHost: "home", Command: vhost.SetPolicy{
		Name: "federate", Pattern: "amq.topic", ApplyTo: "exchanges", Priority: 9, Definition: amqp.Table{{Name: setting.ByUpstream, Value: "it"}},
	}})
	for path, sighted := range map[string]string{
		"queues": insiders, "queues/detailed": insiders, "exchanges": insiders, "bindings": insiders, "policies": insiders,
		"operator-policies": insiders, "vhosts": watchers, "vhost-limits": watchers, "parameters": insidePolicymakers,
		"links": insideMonitors, "shovels": insideMonitors, "shovels/home": insideMonitors, "federation-links": insideMonitors,
		"connections": ownerAndMonitors, "channels": ownerAndMonitors, "consumers": ownerAndMonitors, "consumers/home": ownerAndMonitors,
		"vhosts/home/connections": "management " + insideMonitors, "vhosts/home/channels": "management " + insideMonitors,
	} {
		for _, user := range strings.Fields(anyManager) {
			sees := strings.Contains(n.send(user, "GET", "/api/"+path, "").Body.String(), `"home"`)
			if want := slices.Contains(strings.Fields(sighted), user); sees != want {
				t.Errorf("%s sees the vhost in %s: %t, want %t", user, path, sees, want)
			}
		}
	}
	const want = `{"object_totals":{"connections":0,"consumers":0,"queues":0}}`
	const columns = "node,listeners,object_totals.connections,object_totals.consumers,object_totals.queues"
	if got := n.send("stranger-management", "GET", "/api/overview?columns="+columns, "").Body.String(); got != want {
		t.Errorf("a stranger's overview is %s, want %s", got, want)
	}
}

func TestEachOperationNeedsItsRight(t *testing.T) {
	t.Parallel()
	const get = `{"ackmode":"ack_requeue_true","count":1,"encoding":"auto"}`
	for _, tc := range []struct {
		rights, method, path, body string
		refusal                    int
	}{
		{"configure", "PUT", "queues/home/new", "", 401},
		{"configure", "DELETE", "queues/home/it", "", 401},
		{"configure", "PUT", "exchanges/home/new", "", 401},
		{"configure", "DELETE", "exchanges/home/it", "", 401},
		{"configure read", "PATCH", "queues/home/it", `{"arguments":{"x-max-length":1}}`, 401},
		{"configure read", "POST", "queues/home/it/preview", `{"arguments":{"x-max-length":1}}`, 401},
		{"configure read write", "PUT", "queues/home/new", `{"arguments":{"x-dead-letter-exchange":"it"}}`, 401},
		{"read", "DELETE", "queues/home/it/contents", "", 401},
		{"read", "POST", "queues/home/it/get", get, 401},
		{"read", "GET", "queues/home/it/messages", "", 401},
		{"read", "GET", "exchanges/home/later/messages/download", "", 401},
		{"read", "DELETE", "exchanges/home/later/contents", "", 401},
		{"read", "POST", "queues/home/it/messages/delete", `{"all":true}`, 401},
		{"read", "PUT", "queues/home/log/offsets/it", `{"offset":0}`, 401},
		{"read write", "POST", "queues/home/it/messages/move", `{"all":true,"to":{"queue":"log"}}`, 401},
		{"read write", "POST", "queues/home/it/messages/move", `{"all":true,"to":{"exchange":"it"}}`, 401},
		{"read write", "POST", "queues/home/it/replay", "{}", 401},
		{"read write", "POST", "bindings/home/e/it/q/it", "", 401},
		{"read write", "DELETE", "bindings/home/e/it/e/it/it", "", 401},
		{"write", "POST", "exchanges/home/it/publish", publication("", "{}", ""), 400},
	} {
		n := startNode(t)
		n.furnish()
		for _, lacking := range append(strings.Fields(tc.rights), "none") {
			pattern := func(right string) string {
				if right == lacking || !strings.Contains(tc.rights, right) {
					return ""
				}
				return ".*"
			}
			n.do(topology.SetPermission{User: admin, VHost: "home", Configure: pattern("configure"), Write: pattern("write"), Read: pattern("read")})
			status := n.send(admin, tc.method, "/api/"+tc.path, tc.body).Code
			if lacking == "none" && status >= 300 || lacking != "none" && status != tc.refusal {
				t.Errorf("%s %s, lacking %s of %s: status %d", tc.method, tc.path, lacking, tc.rights, status)
			}
		}
	}
}

func TestPolicymakerCannotLiftAnOperatorsLimits(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.furnish()
	for _, path := range []string{"/api/parameters/operator_policy/home/it", "/api/parameters/vhost-limits/home/limits"} {
		for _, method := range []string{"PUT", "DELETE"} {
			if status := n.send(auth.Policymaker, method, path, `{"value":{}}`).Code; status != http.StatusUnauthorized {
				t.Errorf("%s %s: status %d", method, path, status)
			}
		}
	}
}

func TestAnotherSitesFormIsRefused(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	w, r := httptest.NewRecorder(), newRequest(admin, "POST", "/api/users/bulk-delete", `{"users":["administrator"]}`)
	r.Header.Set("Sec-Fetch-Site", "cross-site")
	if n.handler.ServeHTTP(w, r); w.Code != http.StatusForbidden || n.Topology.User(admin) == nil {
		t.Errorf("status %d, and the user is %v", w.Code, n.Topology.User(admin))
	}
}

func TestPolicymakerCannotOverfillTheGreeting(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.addUser("maker", "home", auth.Policymaker)
	for length, want := range map[int]int{255: 201, 256: 400, 200_000: 400} {
		body := `{"value":"` + strings.Repeat("x", length) + `"}`
		if w := n.send("maker", "PUT", "/api/global-parameters/cluster_name", body); w.Code != want {
			t.Errorf("a cluster name of %d bytes gives %d, want %d", length, w.Code, want)
		}
	}
	n.dial(admin, "home")
}

func TestRefusedLoginLogsLittle(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.send(strings.Repeat("x", 40_000), "GET", "/api/whoami", "")
	if log := n.log.String(); !strings.Contains(log, "login refused") || len(log) > 1000 {
		t.Errorf("the log has %d bytes: %.200s", len(log), log)
	}
}
