package mgmt

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/pattern"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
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

func (a *api) checkAlarms(r *request) (int, any) {
	alarms := a.Monitor.Alarms()
	var standing []object.Object
	if alarms.Disk {
		standing = append(standing, object.Object{"node", a.Hub.NodeName, "resource", "disk"})
	}
	if alarms.Memory {
		standing = append(standing, object.Object{"node", a.Hub.NodeName, "resource", "memory"})
	}
	if standing != nil {
		return unhealthy(alarms.Reason(), "alarms", standing)
	}
	return healthy(r)
}

func (a *api) checkAllAlarms(r *request) (int, any) {
	if status, body := a.checkAlarms(r); status != http.StatusOK || !r.asksPeers() {
		return status, body
	}
	var standing []object.Object
	for _, node := range r.view.Cluster.Gather("/api/nodes?columns=name,mem_alarm,disk_free_alarm") {
		for _, alarm := range [][2]string{{"disk", "disk_free_alarm"}, {"memory", "mem_alarm"}} {
			if object.Lookup(node, alarm[1:]) == true {
				standing = append(standing, object.Object{"node", node.Text("name"), "resource", alarm[0]})
			}
		}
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
		if name = cmp.Or(protocolAliases[name], name); !slices.Contains(active, name) {
			absent = append(absent, name)
		}
	}
	if absent != nil {
		return unhealthy("No active listener", "missing", absent, "protocols", active)
	}
	return http.StatusOK, object.Object{"status", "ok", "protocols", active}
}

// checkClusterSize counts members that are down too, as RabbitMQ does, so that
// one that is away holds up no other's start.
func (a *api) checkClusterSize(r *request) (int, any) {
	if members := len(a.members()); a.Cluster != nil && members < a.Cluster.TargetSize() {
		return unhealthy(fmt.Sprintf("the cluster has %d of %d members", members, a.Cluster.TargetSize()))
	}
	return healthy(r)
}

func (a *api) checkMajority(r *request) (int, any) {
	if a.Cluster != nil && !a.Cluster.InMajority() {
		return unhealthy("the node is not in touch with a majority of the cluster, so it confirms nothing")
	}
	return healthy(r)
}

// describeQueues names only those that the user may see.
func (r *request) describeQueues(queues []*vhost.Queue) (all []object.Object) {
	for _, q := range queues {
		if host := q.VHost().Name(); r.mayManage(host) {
			kind, name := q.Subject()
			if kind == "queue" {
				kind = string(q.Info().Type)
			}
			all = append(all, object.Object{"name", name, "virtual_host", host, "type", kind, "readable_name", q.String()})
		}
	}
	return all
}

func (a *api) checkQuorumCritical(r *request) (int, any) {
	if len(a.members()) == 1 {
		return http.StatusOK, object.Object{"status", "ok", "reason", "single node cluster"}
	}
	r.refresh()
	queues, topology := a.Cluster.Critical()
	var needs []string
	if topology || !a.Cluster.InMajority() {
		needs = append(needs, "the topology")
	}
	if len(queues) > 0 {
		needs = append(needs, fmt.Sprintf("%d of the queues", len(queues)))
	}
	if needs != nil {
		return unhealthy("without this node, "+strings.Join(needs, " and ")+" would have no majority in sync", "queues", r.describeQueues(queues))
	}
	return healthy(r)
}

func (a *api) checkLeaders(r *request) (int, any) {
	if a.Cluster == nil {
		return healthy(r)
	}
	matches, err := pattern.Compile(r.path("pattern"))
	if err != nil {
		return badRequest(fmt.Errorf("the pattern %w", err))
	}
	hosts := r.vhosts(func(name string) bool { return r.mayManage(name) && name == cmp.Or(r.path("vhost"), name) })
	var leaderless []*vhost.Queue
	for _, v := range hosts {
		for _, q := range v.Placed() {
			_, name := q.Subject()
			if view.Leaderless(a.Cluster.Locate(q)) && matches(name) {
				leaderless = append(leaderless, q)
			}
		}
	}
	if len(leaderless) > 0 {
		return unhealthy("some queues have no leader", "queues", r.describeQueues(leaderless))
	}
	return healthy(r)
}
