package topology

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"
)

// Parameter is a piece of JSON that an operator has stored under a name. A
// global one has no VHost and no Component.
type Parameter struct {
	VHost, Component, Name string
	Value                  string
}

// The global parameters that the node itself reads.
const (
	ClusterName = "cluster_name"
	ClusterID   = "internal_cluster_id"
)

// components are those whose parameters are kept. Nothing acts on them yet.
var components = []string{"shovel", "federation-upstream", "federation-upstream-set"}

type parameterName struct{ component, name string }

type parameters map[parameterName]string

// Parameters returns the global ones and each vhost's, in order.
func (t *Topology) Parameters() (all []Parameter) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	add := func(vhost string, from parameters) {
		for n, value := range from {
			all = append(all, Parameter{vhost, n.component, n.name, value})
		}
	}
	add("", t.globals)
	for name, h := range t.hosts {
		add(name, h.parameters)
	}
	slices.SortFunc(all, func(a, b Parameter) int {
		return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.Component, b.Component), cmp.Compare(a.Name, b.Name))
	})
	return all
}

// Parameter returns one parameter's value.
func (t *Topology) Parameter(vhost, component, name string) (value string, found bool) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all, _ := t.parametersOf(Parameter{VHost: vhost, Component: component})
	value, found = all[parameterName{component, name}]
	return value, found
}

// GlobalText returns a global parameter that is a JSON string, or else "".
func (t *Topology) GlobalText(name string) (text string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	_ = json.Unmarshal([]byte(t.globals[parameterName{name: name}]), &text)
	return text
}

// GlobalTextParameter returns the command that sets what GlobalText returns.
func GlobalTextParameter(name, text string) SetParameter {
	value, _ := json.Marshal(text) // a string always encodes
	return SetParameter{Name: name, Value: string(value)}
}

func (t *Topology) parametersOf(p Parameter) (parameters, error) {
	if p.VHost == "" && p.Component == "" {
		return t.globals, nil
	}
	h, err := t.host(p.VHost)
	if err != nil {
		return nil, err
	}
	return h.parameters, nil
}

// SetParameter adds or replaces a parameter.
type SetParameter Parameter

func (c SetParameter) apply(t *Topology, out *outcome) error {
	p := Parameter(c)
	all, err := t.parametersOf(p)
	switch {
	case err != nil:
		return err
	case p.VHost != "" && !slices.Contains(components, p.Component):
		return invalid("Validation failed: component %s not found; those of parameters are %s", p.Component, strings.Join(components, ", "))
	case !json.Valid([]byte(p.Value)):
		return invalid("the value of a parameter must be JSON")
	case p.VHost == "" && p.Name == ClusterName && !isClusterName(p.Value):
		return invalid("the cluster name must be a string of at most %d bytes", maxNameBytes)
	}
	if err := cmp.Or(checkName("parameter", p.Name), checkLink(p.Component, p.Value)); err != nil {
		return err
	}
	name := parameterName{p.Component, p.Name}
	_, out.Existed = all[name]
	all[name] = p.Value
	out.store(name.key(p.VHost), parameterFields(&p).Encode())
	out.note("parameter.set", "vhost", p.VHost, "component", p.Component, "name", p.Name) // the value may hold a password
	return nil
}

// isClusterName bounds a name that every client is sent, in a frame that must fit in 4 KiB.
func isClusterName(value string) bool {
	var name *string
	return json.Unmarshal([]byte(value), &name) == nil && name != nil && len(*name) <= maxNameBytes
}

// checkLink never quotes a URI, which may hold a password.
func checkLink(component, value string) error {
	var fields map[string]any
	_ = json.Unmarshal([]byte(value), &fields) // what is no object lacks the fields
	for _, name := range map[string][]string{"shovel": {"src-uri", "dest-uri"}, "federation-upstream": {"uri"}}[component] {
		uris, isList := fields[name].([]any)
		if !isList {
			uris = []any{fields[name]}
		}
		if len(uris) == 0 || slices.ContainsFunc(uris, func(uri any) bool {
			text, _ := uri.(string)
			return !strings.HasPrefix(text, "amqp://") && !strings.HasPrefix(text, "amqps://")
		}) {
			return invalid("Validation failed: %s must be an amqp:// or amqps:// URI, or a list of them", name)
		}
	}
	return nil
}

// ClearParameter removes a parameter, if it is there. Its Value is ignored.
type ClearParameter Parameter

func (c ClearParameter) apply(t *Topology, out *outcome) error {
	all, err := t.parametersOf(Parameter(c))
	name := parameterName{c.Component, c.Name}
	if _, out.Existed = all[name]; out.Existed {
		delete(all, name)
		out.store(name.key(c.VHost), nil)
		out.note("parameter.cleared", "vhost", c.VHost, "component", c.Component, "name", c.Name)
	}
	return err
}
