package mgmt

import (
	"net/http"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
)

func (a *api) limitRoutes() []route {
	const userLimit = " /api/user-limits/{user}/{name}"
	const vhostLimit = " /api/vhost-limits/{vhost}/{name}"
	return []route{
		{pattern: "GET /api/user-limits", role: auth.Management, handle: a.listAllUserLimits, lists: shortList},
		{pattern: "GET /api/user-limits/{user}", role: auth.Management, handle: onUser(listLimitsOfUser)},
		{pattern: "PUT" + userLimit, role: auth.Administrator, handle: changeUserLimit},
		{pattern: "DELETE" + userLimit, role: auth.Administrator, handle: changeUserLimit},
		{pattern: "GET /api/vhost-limits", role: auth.Management, handle: a.listVHostLimits, lists: shortList},
		{pattern: "GET /api/vhost-limits/{vhost}", role: auth.Management, handle: a.listVHostLimits, lists: shortList},
		{pattern: "PUT" + vhostLimit, role: auth.Administrator, handle: inVHost(changeVHostLimit)},
		{pattern: "DELETE" + vhostLimit, role: auth.Administrator, handle: inVHost(changeVHostLimit)},
	}
}

// limitChange reads a PUT or a DELETE of the limit that the path names.
func (r *request) limitChange() (map[string]*int64, error) {
	var body struct{ Value *form.Int }
	if r.Method == http.MethodPut {
		if err := r.decode(&body); err != nil {
			return nil, err
		}
		if body.Value == nil {
			return nil, form.Missing("value")
		}
	}
	return map[string]*int64{r.path("name"): (*int64)(body.Value)}, nil
}

func (a *api) listVHostLimits(r *request) (int, any) {
	name := r.vhostName()
	if r.namesMissingVHost() {
		return notFound()
	}
	if name != "" && !r.maySee(name) {
		return noAccessToVHost()
	}
	var all []object.Object
	for _, v := range r.vhosts(func(other string) bool { return other == name || name == "" && r.maySee(other) }) {
		if s, _ := a.Topology.VHostSettings(v.Name()); len(s.Limits) > 0 {
			all = append(all, object.Object{"vhost", s.Name, "value", view.Limits(s.Limits)})
		}
	}
	return listObjects(r, all)
}

func changeVHostLimit(r *request, v *vhost.VHost) (int, any) {
	limits, err := r.limitChange()
	if err != nil {
		return badRequest(err)
	}
	return changed(r.do(topology.SetVHostLimits{VHost: v.Name(), Limits: limits}))
}

func listUserLimits(r *request, users ...*auth.User) (int, any) {
	limited := slices.DeleteFunc(users, func(u *auth.User) bool { return len(u.Limits) == 0 })
	return listInOrder(r, limited, func(u *auth.User) object.Object { return object.Object{"user", u.Name, "value", view.Limits(u.Limits)} })
}

func (a *api) listAllUserLimits(r *request) (int, any) {
	return listUserLimits(r, a.Topology.Users()...)
}

func listLimitsOfUser(r *request, u *auth.User) (int, any) { return listUserLimits(r, u) }

func changeUserLimit(r *request) (int, any) {
	limits, err := r.limitChange()
	if err == nil {
		_, err = r.do(topology.SetUserLimits{User: r.path("user"), Limits: limits})
	}
	if err != nil && r.Method == http.MethodPut {
		return badRequest(err) // even for a user who is missing, as in RabbitMQ
	}
	return changed(true, err)
}
