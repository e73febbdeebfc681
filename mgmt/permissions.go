package mgmt

import (
	"cmp"
	"net/http"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/topology"
)

func (a *api) permissionRoutes() (all []route) {
	for pattern, handle := range map[string]handler{
		"GET /api/permissions":                                    a.listPermissions,
		"GET /api/users/{user}/permissions":                       a.listPermissions,
		"GET /api/vhosts/{vhost}/permissions":                     a.listPermissions,
		"GET /api/permissions/{vhost}/{user}":                     a.getPermission,
		"PUT /api/permissions/{vhost}/{user}":                     putPermission,
		"DELETE /api/permissions/{vhost}/{user}":                  deletePermission,
		"GET /api/topic-permissions":                              a.listTopicPermissions,
		"GET /api/users/{user}/topic-permissions":                 a.listTopicPermissions,
		"GET /api/vhosts/{vhost}/topic-permissions":               a.listTopicPermissions,
		"GET /api/topic-permissions/{vhost}/{user}":               a.getTopicPermissions,
		"GET /api/topic-permissions/{vhost}/{user}/{exchange}":    a.getTopicPermissions,
		"PUT /api/topic-permissions/{vhost}/{user}":               putTopicPermission,
		"DELETE /api/topic-permissions/{vhost}/{user}":            deleteTopicPermissions,
		"DELETE /api/topic-permissions/{vhost}/{user}/{exchange}": deleteTopicPermissions,
	} {
		all = append(all, route{pattern: pattern, role: auth.Administrator, handle: handle}.listing(shortList))
	}
	return all
}

// listGrants keeps those of the user and the vhost that the path names, if it does.
func listGrants[T any](r *request, all []T, ends func(T) (user, vhost string), render func(T) object.Object) (int, any) {
	user, vhost := r.path("user"), r.path("vhost")
	if user != "" && r.api.Topology.User(user) == nil || vhost != "" && r.api.Topology.VHost(vhost) == nil {
		return notFound()
	}
	return listInOrder(r, slices.DeleteFunc(all, func(grant T) bool {
		u, v := ends(grant)
		return u != cmp.Or(user, u) || v != cmp.Or(vhost, v)
	}), render)
}

func (a *api) listPermissions(r *request) (int, any) {
	all, _ := a.Topology.Permissions()
	return listGrants(r, all, func(p auth.Permission) (string, string) { return p.User, p.VHost }, view.Permission)
}

func (a *api) listTopicPermissions(r *request) (int, any) {
	_, all := a.Topology.Permissions()
	return listGrants(r, all, func(p auth.TopicPermission) (string, string) { return p.User, p.VHost }, view.TopicPermission)
}

func (a *api) getPermission(r *request) (int, any) {
	if p, has := a.Topology.Grant(r.path("user"), r.path("vhost")).Permission(); has {
		return http.StatusOK, view.Permission(p)
	}
	return notFound()
}

func (a *api) getTopicPermissions(r *request) (int, any) {
	all := slices.DeleteFunc(a.Topology.Grant(r.path("user"), r.path("vhost")).TopicPermissions(), func(p auth.TopicPermission) bool {
		return p.Exchange != cmp.Or(r.path("exchange"), p.Exchange)
	})
	if len(all) == 0 {
		return notFound()
	}
	return listInOrder(r, all, view.TopicPermission)
}

// grant answers 400 for a user or a vhost that is missing, as RabbitMQ does.
func (r *request) grant(c topology.Command) (int, any) {
	existed, err := r.do(c)
	if err != nil {
		return badRequest(err)
	}
	return stored(existed, nil)
}

func putPermission(r *request) (int, any) {
	var body struct{ Configure, Write, Read *string }
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Configure == nil || body.Write == nil || body.Read == nil {
		return badRequest(form.Missing("configure, write and read"))
	}
	return r.grant(topology.SetPermission{User: r.path("user"), VHost: r.path("vhost"), Configure: *body.Configure, Write: *body.Write, Read: *body.Read})
}

func putTopicPermission(r *request) (int, any) {
	var body struct{ Exchange, Write, Read *string }
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Exchange == nil || body.Write == nil || body.Read == nil {
		return badRequest(form.Missing("exchange, write and read"))
	}
	if err := checkText("exchange's name", *body.Exchange); err != nil {
		return badRequest(err)
	}
	return r.grant(topology.SetTopicPermission{User: r.path("user"), VHost: r.path("vhost"), Exchange: *body.Exchange, Write: *body.Write, Read: *body.Read})
}

func deletePermission(r *request) (int, any) {
	return removed(r.do(topology.ClearPermission{User: r.path("user"), VHost: r.path("vhost")}))
}

func deleteTopicPermissions(r *request) (int, any) {
	c := topology.ClearTopicPermissions{User: r.path("user"), VHost: r.path("vhost")}
	if r.path("exchange") != "" {
		c.Exchange = new(r.path("exchange"))
	}
	return removed(r.do(c))
}
