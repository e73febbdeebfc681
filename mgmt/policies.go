package mgmt

import (
	"cmp"
	"io"
	"net/http"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/amqp/tablejson"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/preview"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/vhost"
)

func (a *api) policyRoutes() (all []route) {
	for path, p := range map[string]policies{" /api/policies": userPolicies, " /api/operator-policies": operatorPolicies} {
		one := path + "/{vhost}/{name}"
		all = append(all,
			route{pattern: "GET" + path, role: auth.Management, handle: inVHosts(p.list), lists: shortList},
			route{pattern: "GET" + path + "/{vhost}", role: auth.Management, handle: inVHosts(p.list), lists: shortList},
			route{pattern: "GET" + one, role: p.role, handle: inVHost(p.get)},
			route{pattern: "PUT" + one, role: p.role, handle: inVHost(p.put)},
			route{pattern: "POST" + one + "/preview", role: p.role, handle: inVHost(p.preview), lists: allForecasts},
			route{pattern: "DELETE" + one, role: p.role, handle: inVHost(p.delete)})
	}
	return all
}

// policies is one of the two kinds, and who may change it.
type policies struct {
	operator bool
	role     string
}

var (
	userPolicies     = policies{role: auth.Policymaker}
	operatorPolicies = policies{operator: true, role: auth.Administrator}
)

func (p policies) in(v *vhost.VHost) []vhost.Policy {
	all := slices.DeleteFunc(v.Policies(), func(policy vhost.Policy) bool { return policy.Operator != p.operator })
	slices.SortFunc(all, func(a, b vhost.Policy) int {
		return cmp.Or(cmp.Compare(a.Priority, b.Priority), cmp.Compare(a.Name, b.Name))
	})
	return all
}

func (p policies) list(r *request, hosts []*vhost.VHost) (int, any) {
	var all []object.Object
	for _, v := range hosts {
		for _, policy := range p.in(v) {
			all = append(all, view.Policy(v.Name(), policy))
		}
	}
	return listObjects(r, all)
}

func (p policies) get(r *request, v *vhost.VHost) (int, any) {
	policy, found := v.Policy(r.path("name"), p.operator)
	if !found {
		return notFound()
	}
	return http.StatusOK, view.Policy(v.Name(), policy)
}

func (p policies) put(r *request, v *vhost.VHost) (int, any) { return p.set(r, v, r.Body) }

type policyBody struct {
	Pattern    *string
	ApplyTo    string `json:"apply-to"`
	Definition tablejson.Table
	Priority   int64
}

func (p policies) command(name string, body policyBody) (vhost.SetPolicy, error) {
	if err := checkText("name", name); err != nil {
		return vhost.SetPolicy{}, err
	}
	if body.Pattern == nil {
		return vhost.SetPolicy{}, form.Missing("pattern and definition")
	}
	return vhost.SetPolicy{
		Name: name, Operator: p.operator, Pattern: *body.Pattern,
		ApplyTo: cmp.Or(body.ApplyTo, "all"), Priority: body.Priority, Definition: amqp.Table(body.Definition),
	}, nil
}

func (p policies) set(r *request, v *vhost.VHost, text io.Reader) (int, any) {
	var body struct {
		policyBody
		dryRunFields
	}
	if err := form.Decode(text, &body); err != nil {
		return badRequest(err)
	}
	if err := body.refuse(); err != nil {
		return badRequest(err)
	}
	c, err := p.command(r.path("name"), body.policyBody)
	if err != nil {
		return badRequest(err)
	}
	return stored(r.doIn(v, c))
}

func (p policies) preview(r *request, v *vhost.VHost) (int, any) {
	var body struct {
		policyBody
		Delete bool
	}
	if err := r.decode(&body); err != nil {
		return badRequest(err)
	}
	if body.Delete {
		if _, found := v.Policy(r.path("name"), p.operator); !found {
			return notFound()
		}
		return previewed(preview.Policies(v, preview.Act{Deleted: []vhost.DeletePolicy{{Name: r.path("name"), Operator: p.operator}}}, r.forecast))
	}
	c, err := p.command(r.path("name"), body.policyBody)
	if err != nil {
		return badRequest(err)
	}
	return previewed(preview.Policies(v, preview.Act{Set: []vhost.SetPolicy{c}}, r.forecast))
}

func previewed(p preview.Preview, err error) (int, any) {
	if err != nil {
		return failed(err)
	}
	return http.StatusOK, p
}

func (p policies) delete(r *request, v *vhost.VHost) (int, any) {
	return removed(r.doIn(v, vhost.DeletePolicy{Name: r.path("name"), Operator: p.operator}))
}
