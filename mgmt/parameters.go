package mgmt

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"unicode/utf8"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/mgmt/internal/form"
	"github.com/leveret/leveret/mgmt/internal/listing"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/mgmt/internal/view"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost"
)

func (a *api) parameterRoutes() []route {
	const one = " /api/parameters/{component}/{vhost}/{name}"
	return []route{
		{pattern: "GET /api/parameters", role: auth.Policymaker, handle: inVHosts(listParameters), lists: shortList},
		{pattern: "GET /api/parameters/{component}", role: auth.Policymaker, handle: inVHosts(listParameters), lists: shortList},
		{pattern: "GET /api/parameters/{component}/{vhost}", role: auth.Policymaker, handle: inVHosts(listParameters), lists: shortList},
		{pattern: "GET" + one, role: auth.Policymaker, handle: inVHost(getParameter)},
		{pattern: "PUT" + one, role: auth.Policymaker, handle: inVHost(putParameter)},
		{pattern: "DELETE" + one, role: auth.Policymaker, handle: inVHost(deleteParameter)},
	}
}

const (
	// RabbitMQ keeps these two as parameters, and Leveret shows them as such.
	operatorPolicy = "operator_policy"
	vhostLimits    = "vhost-limits"
	limitsName     = "limits"
)

// parameters returns those of one component, or with "" of all.
func (a *api) parameters(hosts []*vhost.VHost, component string) (all []topology.Parameter) {
	wanted := map[string]bool{}
	for _, v := range hosts {
		wanted[v.Name()] = true
		add := func(component, name string, value any) {
			all = append(all, topology.Parameter{VHost: v.Name(), Component: component, Name: name, Value: string(object.Append(nil, value, nil))})
		}
		for _, p := range operatorPolicies.in(v) {
			add(operatorPolicy, p.Name, view.PolicyValue(p))
		}
		if s, _ := a.Topology.VHostSettings(v.Name()); len(s.Limits) > 0 {
			add(vhostLimits, limitsName, s.Limits)
		}
	}
	return slices.DeleteFunc(append(all, a.Topology.Parameters()...), func(p topology.Parameter) bool {
		return !wanted[p.VHost] || p.Component != cmp.Or(component, p.Component)
	})
}

func listOfParameters(r *request, all []topology.Parameter) (int, any) {
	return list(r, listing.List[topology.Parameter]{Items: all, Render: view.Parameter, Place: func(p topology.Parameter) (string, string) { return p.VHost, p.Name }})
}

func listParameters(r *request, hosts []*vhost.VHost) (int, any) {
	return listOfParameters(r, r.api.parameters(hosts, r.path("component")))
}

func namedParameter(r *request, among []topology.Parameter) (int, any) {
	for _, p := range among {
		if p.Name == r.path("name") {
			return http.StatusOK, view.Parameter(p)
		}
	}
	return notFound()
}

func getParameter(r *request, v *vhost.VHost) (int, any) {
	return namedParameter(r, r.api.parameters([]*vhost.VHost{v}, r.path("component")))
}

func (r *request) parameterValue() (json.RawMessage, error) {
	var body struct{ Value json.RawMessage }
	if err := r.decode(&body); err != nil {
		return nil, err
	}
	if body.Value == nil {
		return nil, form.Missing("value")
	}
	if !utf8.Valid(body.Value) {
		return nil, errors.New("the value is not UTF-8")
	}
	var compact bytes.Buffer
	err := json.Compact(&compact, body.Value)
	return compact.Bytes(), err
}

// mayChange keeps policymakers from lifting, as parameters, the limits that are there to bind them.
func (r *request) mayChange(component string) bool {
	return r.user.Is(auth.Administrator) || component != operatorPolicy && component != vhostLimits
}

func putParameter(r *request, v *vhost.VHost) (int, any) {
	component := r.path("component")
	if !r.mayChange(component) {
		return notAuthorized("Not administrator user")
	}
	value, err := r.parameterValue()
	switch {
	case err != nil:
		return badRequest(err)
	case component == operatorPolicy:
		return operatorPolicies.set(r, v, bytes.NewReader(value))
	case component == vhostLimits:
		limits := noVHostLimits()
		if r.path("name") != limitsName || json.Unmarshal(value, &limits) != nil {
			return badRequest(fmt.Errorf("the one parameter of %s is named %s, and is an object of integers", vhostLimits, limitsName))
		}
		return stored(r.do(topology.SetVHostLimits{VHost: v.Name(), Limits: limits}))
	}
	if err := cmp.Or(r.checkReach(v, component, string(value)), linkspec.CheckNew(component, string(value))); err != nil {
		return badRequest(err)
	}
	return stored(r.do(topology.SetParameter{VHost: v.Name(), Component: component, Name: r.path("name"), Value: string(value)}))
}

func noVHostLimits() map[string]*int64 {
	return map[string]*int64{auth.MaxConnections: nil, auth.MaxQueues: nil}
}

func deleteParameter(r *request, v *vhost.VHost) (int, any) {
	switch component := r.path("component"); {
	case !r.mayChange(component):
		return notAuthorized("Not administrator user")
	case component == operatorPolicy:
		return operatorPolicies.delete(r, v)
	case component == vhostLimits && r.path("name") == limitsName:
		return removed(r.do(topology.SetVHostLimits{VHost: v.Name(), Limits: noVHostLimits()}))
	default:
		return removed(r.do(topology.ClearParameter{VHost: v.Name(), Component: component, Name: r.path("name")}))
	}
}

// checkReach keeps a link, which needs no password for this broker and can
// read the node's files, from doing for a user what the user could not.
func (r *request) checkReach(v *vhost.VHost, component, value string) error {
	if r.user.Is(auth.Administrator) {
		return nil
	}
	for _, e := range linkspec.URIs(v.Name(), component, value) {
		switch {
		case e.InProcess() && !r.mayEnter(e.VHost):
			return fmt.Errorf("%s names vhost %q, to which user %q has no access", e.Key, e.VHost, r.user.Name)
		case e.TLS != nil && e.TLS.KeyFile != "":
			return fmt.Errorf("%s names a key on the node, which only an administrator may use", e.Key)
		}
	}
	return nil
}
