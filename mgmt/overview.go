package mgmt

import (
	"cmp"
	"net/http"
	"strconv"
	"strings"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/meters"
)

func (a *api) overviewRoutes() []route {
	return []route{
		{pattern: "GET /api/overview", role: auth.Management, handle: a.overview, lists: totals},
		{pattern: "GET /api/cluster-name", role: auth.Management, handle: clusterName},
		{pattern: "PUT /api/cluster-name", role: auth.Administrator, handle: setClusterName},
	}
}

func (a *api) overview(r *request) (int, any) {
	r.refresh()
	o := a.ownOverview(r)
	for _, other := range r.elsewhere() {
		addOverview(o, other)
	}
	return http.StatusOK, o
}

// addOverview adds another node's clients and listeners.
func addOverview(o, other object.Object) {
	for _, name := range []string{"object_totals", "message_stats", "churn_rates"} {
		o.Update(name, func(own any) any { return object.Sum(own, other.Get(name), isSameOnEveryNode) })
	}
	for _, name := range []string{"listeners", "contexts"} {
		more, _ := other.Get(name).([]object.Object)
		o.Update(name, func(own any) any { return append(own.([]object.Object), more...) })
	}
}

// isSameOnEveryNode is true of the figures of queues and exchanges.
func isSameOnEveryNode(field string) bool {
	return field == "queues" || field == "exchanges" || strings.HasPrefix(field, "disk_") || strings.HasPrefix(field, "queue_")
}

func (a *api) ownOverview(r *request) object.Object {
	hosts := r.vhosts(r.maySee)
	if r.user.Is(auth.Monitoring) {
		o := r.view.Overview(hosts, r.connections(""), []meters.Totals{a.Topology.Meters().Totals})
		return append(o, "node", a.Hub.NodeName, "listeners", a.listeners(), "contexts", a.contexts())
	}
	var totals []meters.Totals
	for _, v := range hosts {
		totals = append(totals, v.Meters().Totals)
	}
	return r.view.Overview(hosts, r.connections(""), totals)
}

func (a *api) listeners() (all []object.Object) {
	for _, l := range a.Listeners() {
		all = append(all, object.Object{
			"node", a.Hub.NodeName, "protocol", l.Protocol, "ip_address", l.host(), "port", l.Address.Port,
			"tls", !l.CertificateExpires.IsZero(), "socket_opts", object.Object{},
		})
	}
	return all
}

// contexts are the HTTP listeners.
func (a *api) contexts() (all []object.Object) {
	for _, l := range a.Listeners() {
		description, path := "Leveret Management", cmp.Or(a.PathPrefix, "/")
		if strings.HasSuffix(l.Protocol, "/prometheus") {
			description, path = "Leveret Prometheus", "/"
		}
		if strings.HasPrefix(l.Protocol, "http") {
			all = append(all, object.Object{
				"node", a.Hub.NodeName, "description", description, "path", path, "ip", l.host(), "port", strconv.Itoa(l.Address.Port),
			})
		}
	}
	return all
}

func clusterName(r *request) (int, any) {
	return http.StatusOK, object.Object{"name", r.view.ClusterName()}
}

func setClusterName(r *request) (int, any) {
	var body struct{ Name *string }
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Name == nil {
		return badRequest(form.Missing("name"))
	}
	return changed(r.do(topology.GlobalTextParameter(topology.ClusterName, *body.Name)))
}
