package mgmt

import (
	"cmp"
	"errors"
	"net/http"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/internal/tablejson"
	"github.com/leveret/leveret/vhost"
)

func (a *api) policyRoutes() (all []route) {
	for path, p := range map[string]policies{"/api/policies": {false, auth.Policymaker}, "/api/operator-policies": {true, auth.Administrator}} {
		for method, handle := range map[string]func(*request, *vhost.VHost) (int, any){"GET": p.get, "PUT": p.put, "DELETE": p.delete} {
			all = append(all, route{pattern: method + " " + path + "/{vhost}/{name}", role: p.role, handle: func(r *request) (int, any) {
				v := a.Topology.VHost(r.path("vhost"))
				if v == nil || !r.mayEnter(v.Name()) && !r.user.Is(auth.Administrator) {
					return notFound()
				}
				return handle(r, v)
			}})
		}
	}
	return all
}

type policies struct {
	operator bool
	role     string
}

type policyJSON struct {
	VHost      string          `json:"vhost"`
	Name       string          `json:"name"`
	Pattern    *string         `json:"pattern"`
	ApplyTo    string          `json:"apply-to"`
	Definition tablejson.Table `json:"definition"`
	Priority   int64           `json:"priority"`
}

func (p policies) get(r *request, v *vhost.VHost) (int, any) {
	policy, found := v.Policy(r.path("name"), p.operator)
	if !found {
		return notFound()
	}
	return http.StatusOK, policyJSON{v.Name(), policy.Name, &policy.Pattern, policy.ApplyTo, tablejson.Table(policy.Definition), policy.Priority}
}

func (p policies) put(r *request, v *vhost.VHost) (int, any) {
	var body policyJSON
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Pattern == nil {
		return badRequest(errors.New("the policy has no pattern"))
	}
	result, err := v.DoAs(r.actor(v), vhost.SetPolicy{
		Name: r.path("name"), Operator: p.operator, Pattern: *body.Pattern,
		ApplyTo: cmp.Or(body.ApplyTo, "all"), Priority: body.Priority, Definition: amqp.Table(body.Definition),
	})
	switch {
	case err != nil:
		return badRequest(err)
	case result.Existed:
		return http.StatusNoContent, nil
	}
	return http.StatusCreated, nil
}

func (p policies) delete(r *request, v *vhost.VHost) (int, any) {
	result, err := v.DoAs(r.actor(v), vhost.DeletePolicy{Name: r.path("name"), Operator: p.operator})
	switch {
	case err != nil:
		return badRequest(err)
	case !result.Existed:
		return notFound()
	}
	return http.StatusNoContent, nil
}
