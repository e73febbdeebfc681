package mgmt

import (
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
)

func (a *api) globalParameterRoutes() []route {
	const global = " /api/global-parameters/{name}"
	return []route{
		{pattern: "GET /api/global-parameters", role: auth.Policymaker, handle: a.listGlobalParameters, lists: shortList},
		{pattern: "GET" + global, role: auth.Policymaker, handle: a.getGlobalParameter},
		{pattern: "PUT" + global, role: auth.Policymaker, handle: putGlobalParameter},
		{pattern: "DELETE" + global, role: auth.Policymaker, handle: deleteGlobalParameter},
	}
}

func (a *api) globalParameters() []topology.Parameter {
	return slices.DeleteFunc(a.Topology.Parameters(), func(p topology.Parameter) bool { return p.VHost != "" })
}

func (a *api) listGlobalParameters(r *request) (int, any) {
	return listOfParameters(r, a.globalParameters())
}

func (a *api) getGlobalParameter(r *request) (int, any) {
	return namedParameter(r, a.globalParameters())
}

func putGlobalParameter(r *request) (int, any) {
	value, err := r.parameterValue()
	if err != nil {
		return badRequest(err)
	}
	return stored(r.do(topology.SetParameter{Name: r.path("name"), Value: string(value)}))
}

func deleteGlobalParameter(r *request) (int, any) {
	return removed(r.do(topology.ClearParameter{Name: r.path("name")}))
}
