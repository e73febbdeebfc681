package mgmt

import (
	"cmp"
	"errors"
	"net/http"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
)

func (a *api) nodeRoutes() []route {
	return []route{
		{pattern: "GET /api/nodes", role: auth.Monitoring, handle: a.listNodes},
		{pattern: "GET /api/nodes/{node}", role: auth.Monitoring, handle: a.getNode},
		{pattern: "GET /api/nodes/{node}/memory", role: auth.Monitoring, handle: onNode(getMemory(false))},
		{pattern: "GET /api/nodes/{node}/memory/relative", role: auth.Monitoring, handle: onNode(getMemory(true))},
		{pattern: "PUT /api/nodes/{node}/limits", role: auth.Administrator, handle: onNode(a.setNodeLimits)},
		{pattern: "GET /api/auth/attempts/{node}", role: auth.Monitoring, handle: onNode(a.listLogins)},
		{pattern: "DELETE /api/auth/attempts/{node}", role: auth.Monitoring, handle: onNode(a.resetLogins)},
		// RabbitMQ too lists no sources unless it is told to track them.
		{pattern: "GET /api/auth/attempts/{node}/source", role: auth.Monitoring, handle: onNode(emptyList)},
		// Counts are live, so there is no database of them to reset.
		{pattern: "DELETE /api/reset", role: auth.Administrator, handle: noContent},
		{pattern: "DELETE /api/reset/{node}", role: auth.Administrator, handle: onNode(noContent)},
		{pattern: "POST /api/rebalance/queues", role: auth.Administrator, handle: a.rebalanceQueues},
	}
}

// onNode has the path's node answer.
func onNode(handle handler) handler {
	return func(r *request) (int, any) {
		m, err := r.api.member(r.path("node"))
		switch {
		case err != nil:
			return noSuchNode(err)
		case m.Self:
			return handle(r)
		case m.Up && r.asksPeers():
			return r.passOn(m.ID)
		default:
			return unavailable("node '" + m.Name + "' is down")
		}
	}
}

// noSuchNode keeps RabbitMQ's words for a name that is unknown.
func noSuchNode(err error) (int, any) {
	if status, body := failed(err); status != http.StatusNotFound {
		return status, body
	}
	return notFound()
}

func (a *api) describeNode(r *request) object.Object {
	free, _ := a.Store.FreeDisk()
	o := r.view.Node(view.Node{Monitor: a.Monitor, Started: a.Started, DataDir: a.DataDir, FreeDisk: free, Contexts: a.contexts()})
	if r.flag("memory") {
		o = append(o, "memory", r.view.Memory(false))
	}
	return o
}

// describeMember adds what this node knows of a member to what that says of itself, if it does.
func (a *api) describeMember(m cluster.MemberStatus, said object.Object) object.Object {
	if said == nil {
		said = object.Object{"name", m.Name, "type", "disc", "running", false, "being_drained", false}
	}
	if a.Cluster == nil {
		return said
	}
	said.Update("being_drained", func(any) any { return m.State != cluster.Active })
	if m.Self {
		said = append(said, "in_majority", a.Cluster.InMajority())
	} else if said.Get("membership") != nil {
		return said
	}
	return append(said, view.Member(m, a.Cluster.Loads()[m.ID])...)
}

func (a *api) listNodes(r *request) (int, any) {
	others := r.elsewhere()
	var all []object.Object
	for _, m := range a.members() {
		i := slices.IndexFunc(others, func(o object.Object) bool { return o.Text("name") == m.Name })
		switch {
		case i >= 0:
			all = append(all, a.describeMember(m, others[i]))
		case m.Self:
			all = append(all, a.describeMember(m, a.describeNode(r)))
		case r.asksPeers():
			all = append(all, a.describeMember(m, nil))
		}
	}
	return listObjects(r, all)
}

func (a *api) getNode(r *request) (int, any) {
	m, err := a.member(r.path("node"))
	switch {
	case err != nil:
		return noSuchNode(err)
	case m.Self:
		return http.StatusOK, a.describeMember(m, a.describeNode(r))
	case m.Up && r.asksPeers():
		return r.passOn(m.ID)
	default:
		return http.StatusOK, a.describeMember(m, nil)
	}
}

func getMemory(relative bool) handler {
	return func(r *request) (int, any) { return http.StatusOK, object.Object{"memory", r.view.Memory(relative)} }
}

func (a *api) listLogins(r *request) (int, any) {
	var all []object.Object
	for _, count := range a.Hub.Attempts.Counts() {
		all = append(all, view.Logins(count))
	}
	return listObjects(r, all)
}

func (a *api) resetLogins(r *request) (int, any) {
	a.Hub.Attempts.Reset()
	return noContent(r)
}

func (a *api) setNodeLimits(r *request) (int, any) {
	var body struct {
		Memory   *int64   `json:"mem_limit"`
		Fraction *float64 `json:"mem_fraction"`
		Disk     *int64   `json:"disk_free_limit"`
	}
	err := r.decode(&body)
	switch {
	case err != nil:
		return badRequest(err)
	case body.Memory == nil && body.Fraction == nil && body.Disk == nil:
		return badRequest(form.Missing("mem_limit, mem_fraction or disk_free_limit"))
	case body.Memory != nil && body.Fraction != nil:
		return badRequest(errors.New("give mem_limit or mem_fraction, not both"))
	case body.Memory != nil && *body.Memory < 0, body.Disk != nil && *body.Disk < 0:
		return badRequest(errors.New("a limit cannot be negative"))
	case body.Fraction != nil && (*body.Fraction < 0 || *body.Fraction > 1):
		return badRequest(errors.New("mem_fraction must be from 0 to 1"))
	}
	if body.Fraction != nil {
		available := cmp.Or(a.AvailableMemory, resource.AvailableMemory())
		body.Memory = new(int64(*body.Fraction * float64(available)))
	}
	if body.Memory != nil {
		a.Monitor.SetWatermark(*body.Memory)
	}
	if body.Disk != nil {
		a.Monitor.SetDiskFreeLimit(*body.Disk)
	}
	watermark, disk := a.Monitor.Limits()
	a.Log.Info().Str("user", r.user.Name).Int64("mem_limit", watermark).Int64("disk_free_limit", disk).Msg("limits changed")
	return noContent(r)
}
