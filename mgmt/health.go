package mgmt

import (
	"cmp"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

func (a *api) healthRoutes() []route {
	const checks = "GET /api/health/checks/"
	const leaderless = checks + "quorum-queues-without-elected-leaders/"
	// A node that answers has opened its store and every vhost.
	return []route{
		{pattern: "GET /healthz", role: anyone, handle: healthy},
		{pattern: checks + "is-in-service", role: anyone, handle: healthy},
		{pattern: checks + "reached-target-cluster-size", role: anyone, handle: a.checkClusterSize},
		{pattern: checks + "below-node-connection-limit", role: anyone, handle: a.checkConnectionLimit},
		{pattern: checks + "ready-to-serve-clients", role: anyone, handle: a.checkReady},
		{pattern: checks + "alarms", role: auth.Management, handle: a.checkAllAlarms},
		{pattern: checks + "local-alarms", role: auth.Management, handle: a.checkAlarms},
		{pattern: checks + "certificate-expiration/{within}/{unit}", role: auth.Management, handle: a.checkCertificates},
		{pattern: checks + "port-listener/{port}", role: auth.Management, handle: a.checkPort},
		{pattern: checks + "protocol-listener/{protocols}", role: auth.Management, handle: a.checkProtocols},
		{pattern: checks + "virtual-hosts", role: auth.Management, handle: healthy},
		{pattern: checks + "metadata-store/initialized", role: auth.Management, handle: healthy},
		{pattern: checks + "metadata-store/initialized/with-data", role: auth.Management, handle: a.checkHasVHosts},
		{pattern: checks + "node-is-quorum-critical", role: auth.Management, handle: a.checkQuorumCritical},
		{pattern: checks + "in-majority", role: anyone, handle: a.checkMajority},
		{pattern: leaderless + "all-vhosts", role: auth.Management, handle: a.checkLeaders},
		{pattern: leaderless + "all-vhosts/pattern/{pattern}", role: auth.Management, handle: a.checkLeaders},
		{pattern: leaderless + "vhost/{vhost}", role: auth.Management, handle: a.checkLeaders},
		{pattern: leaderless + "vhost/{vhost}/pattern/{pattern}", role: auth.Management, handle: a.checkLeaders},
		{pattern: "GET /api/healthchecks/node", role: auth.Management, handle: healthy},
		{pattern: "GET /api/healthchecks/node/{node}", role: auth.Management, handle: onNode(healthy)},
		{pattern: "GET /api/aliveness-test/{vhost}", role: auth.Management, handle: inVHost(a.checkJournal)},
	}
}

func healthy(*request) (int, any) { return http.StatusOK, object.Object{"status", "ok"} }

func unhealthy(reason string, details ...any) (int, any) {
	return http.StatusServiceUnavailable, append(object.Object{"status", "failed", "reason", reason}, details...)
}

// checkJournal answers only while commits go through.
func (a *api) checkJournal(r *request, v *vhost.VHost) (int, any) {
	if !r.mayEnter(v.Name()) {
		return noEntry()
	}
	record.Sync(a.Store)
	return healthy(r)
}

func (a *api) checkHasVHosts(r *request) (int, any) {
	if len(a.Topology.VHosts()) == 0 {
		return unhealthy("the node has no vhost")
	}
	return healthy(r)
}

func describeAlarms(node string, alarms resource.Alarms) (standing []object.Object) {
	if alarms.Disk {
		standing = append(standing, object.Object{"node", node, "resource", "disk"})
	}
	if alarms.Memory {
		standing = append(standing, object.Object{"node", node, "resource", "memory"})
	}
	return standing
}

func (a *api) checkAlarms(r *request) (int, any) {
	alarms := a.Monitor.Alarms()
	if standing := describeAlarms(a.Hub.NodeName, alarms); standing != nil {
		return unhealthy(alarms.Reason(), "alarms", standing)
	}
	return healthy(r)
}

func (a *api) checkAllAlarms(r *request) (int, any) {
	status, body := a.checkAlarms(r)
	if status != http.StatusOK || !r.asksPeers() {
		return status, body
	}
	var standing []object.Object
	for _, node := range r.view.Cluster.Gather("/api/nodes?columns=name,mem_alarm,disk_free_alarm") {
		alarms := resource.Alarms{Disk: node.Get("disk_free_alarm") == true, Memory: node.Get("mem_alarm") == true}
		standing = append(standing, describeAlarms(node.Text("name"), alarms)...)
	}
	if standing != nil {
		return unhealthy("another node has an alarm", "alarms", standing)
	}
	return healthy(r)
}

func (a *api) checkConnectionLimit(r *request) (int, any) {
	if a.Hub.ConnectionCount() >= a.Hub.Limits.Connections {
		return unhealthy("node connection limit is reached")
	}
	return healthy(r)
}

func (a *api) checkReady(r *request) (int, any) {
	if !slices.ContainsFunc(a.Listeners(), func(l Listener) bool { return strings.HasPrefix(l.Protocol, "amqp") }) {
		return unhealthy("no active AMQP listener")
	}
	return a.checkConnectionLimit(r)
}

func (a *api) checkCertificates(r *request) (int, any) {
	days := map[string]int{"days": 1, "weeks": 7, "months": 30, "years": 365}[strings.ToLower(r.path("unit"))]
	within, err := strconv.ParseInt(r.path("within"), 10, 16)
	if err != nil || days == 0 {
		return badRequest(errors.New("the path must end in a number and then days, weeks, months or years"))
	}
	var expiring []object.Object
	for _, l := range a.Listeners() {
		if ends := l.CertificateExpires; !ends.IsZero() && ends.Before(time.Now().AddDate(0, 0, int(within)*days)) {
			expiring = append(expiring, object.Object{
				"node", a.Hub.NodeName, "protocol", l.Protocol, "interface", l.host(), "port", l.Address.Port,
				"certfile_expires_on", []string{ends.UTC().Format(time.DateTime)},
			})
		}
	}
	if expiring != nil {
		return unhealthy("Certificates expiring", "expired", expiring)
	}
	return healthy(r)
}

func (a *api) checkPort(r *request) (int, any) {
	port, err := strconv.Atoi(r.path("port"))
	if err != nil {
		return badRequest(errors.New("the port must be a number"))
	}
	ports := []int{}
	for _, l := range a.Listeners() {
		ports = append(ports, l.Address.Port)
	}
	if !slices.Contains(ports, port) {
		return unhealthy("No active listener", "missing", port, "ports", ports)
	}
	return http.StatusOK, object.Object{"status", "ok", "port", port}
}

// protocolAliases lacks those of AMQP 1.0, which RabbitMQ serves on the same port and Leveret does not.
var protocolAliases = map[string]string{
	"amqp091": "amqp", "amqp0.9.1": "amqp", "amqp0-9-1": "amqp", "amqp0_9_1": "amqp", "amqps": "amqp/ssl",
	"http1": "http", "http1.1": "http", "http_api": "http", "management": "http", "management_ui": "http", "ui": "http",
}

func (a *api) checkProtocols(r *request) (int, any) {
	var active, absent []string
	for _, l := range a.Listeners() {
		if !slices.Contains(active, l.Protocol) {
			active = append(active, l.Protocol)
		}
	}
	for name := range strings.SplitSeq(strings.ToLower(r.path("protocols")), ",") {
		name = cmp.Or(protocolAliases[name], name)
		if !slices.Contains(active, name) {
			absent = append(absent, name)
		}
	}
	if absent != nil {
		return unhealthy("No active listener", "missing", absent, "protocols", active)
	}
	return http.StatusOK, object.Object{"status", "ok", "protocols", active}
}
