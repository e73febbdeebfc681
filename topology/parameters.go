package topology

import (
	"cmp"
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/topology/linkspec"
)

// Parameter is a piece of JSON that an operator has stored under a name. A
// global one has no VHost and no Component.
type Parameter struct {
	VHost     string `cbor:"VHost"`
	Component string `cbor:"Component"`
	Name      string `cbor:"Name"`
	Value     string `cbor:"Value"`
	// Paused keeps the parameter's links from running.
	Paused bool `cbor:"Paused"`
	// Left is what a shovel that deletes itself has yet to move, or 0 before it has begun.
	Left int64 `cbor:"Left"`
	// Revision differs, while the node runs, after each change of Value, and from that of an earlier parameter of the name.
	Revision uint64 `cbor:"Revision"`
}

// The global parameters that the node itself reads.
const (
	ClusterName = "cluster_name"
	ClusterID   = "internal_cluster_id"
)

// components are those whose parameters are kept.
var components = []string{linkspec.Shovel, linkspec.Upstream, linkspec.UpstreamSet}

type parameterName struct{ component, name string }

type parameters map[parameterName]Parameter

func (all parameters) store(p Parameter, out *outcome) {
	name := parameterName{p.Component, p.Name}
	all[name] = p
	out.store(name.key(p.VHost), parameterFields(&p).Encode())
}

// Parameters returns the global ones and each vhost's, in order.
func (t *Topology) Parameters() (all []Parameter) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all = slices.Collect(maps.Values(t.globals))
	for _, h := range t.hosts {
		all = slices.AppendSeq(all, maps.Values(h.parameters))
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
	p, found := all[parameterName{component, name}]
	return p.Value, found
}

// GlobalText returns a global parameter that is a JSON string, or else "".
func (t *Topology) GlobalText(name string) (text string) {
	t.mu.RLock()
	defer t.mu.RUnlock()
	_ = json.Unmarshal([]byte(t.globals[parameterName{name: name}].Value), &text)
	return text
}

// GlobalTextParameter returns the command that sets what GlobalText returns.
func GlobalTextParameter(name, text string) SetParameter {
	value, _ := json.Marshal(text) // a string always encodes
	return SetParameter{Name: name, Value: string(value)}
}

// parametersOf returns those among which p belongs. It needs a command's turn or t.mu.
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

// SetParameter adds or replaces a parameter. It can pause one, but leaves resuming to PauseParameter.
type SetParameter Parameter

func (c SetParameter) apply(t *Topology, out *outcome) error {
	p := Parameter(c)
	all, err := t.parametersOf(p)
	if err != nil {
		return err
	}
	if err := p.check(); err != nil {
		return err
	}
	old, existed := all[parameterName{p.Component, p.Name}]
	if p.Value == old.Value {
		p.Left = old.Left
		p.Revision = old.Revision
	} else {
		p.Left = 0
		p.Revision = t.epoch.Load()
	}
	pauses := p.Paused && linkspec.Runs(p.Component)
	p.Paused = old.Paused || pauses
	out.Existed = existed
	if !existed {
		t.reviveNotes(p, out)
	}
	all.store(p, out)
	out.note("parameter.set", "vhost", p.VHost, "component", p.Component, "name", p.Name) // the value may hold a password
	return nil
}

func (p Parameter) check() error {
	switch {
	case p.VHost != "" && !slices.Contains(components, p.Component):
		return invalid("Validation failed: component %s not found; those of parameters are %s", p.Component, strings.Join(components, ", "))
	case !json.Valid([]byte(p.Value)):
		return invalid("the value of a parameter must be JSON")
	case p.VHost == "" && p.Name == ClusterName && !isClusterName(p.Value):
		return invalid("the cluster name must be a string of at most %d bytes", amqp.MaxShortString)
	}
	if err := checkName("parameter", p.Name); err != nil {
		return err
	}
	if err := linkspec.Check(p.Component, p.Value); err != nil {
		return invalid("Validation failed: %v", err)
	}
	return nil
}

// isClusterName bounds a name that every client is sent, in a frame that must fit in 4 KiB.
func isClusterName(value string) bool {
	var name *string
	err := json.Unmarshal([]byte(value), &name)
	return err == nil && name != nil && len(*name) <= amqp.MaxShortString
}

// restoreParameter checks nothing, so that no stricter release refuses to start.
func (t *Topology) restoreParameter(vhost string, value []byte) error {
	p := Parameter{VHost: vhost}
	if err := parameterFields(&p).Decode(value); err != nil {
		return err
	}
	all, err := t.parametersOf(p)
	if err != nil {
		return err
	}
	all[parameterName{p.Component, p.Name}] = p
	return nil
}

// ClearParameter removes a parameter, if it is there. Its Value is ignored.
type ClearParameter Parameter

func (c ClearParameter) apply(t *Topology, out *outcome) error {
	all, err := t.parametersOf(Parameter(c))
	if err != nil {
		return err
	}
	name := parameterName{c.Component, c.Name}
	old, existed := all[name]
	out.Existed = existed
	if !existed {
		return nil
	}
	t.retireNotes(old, out)
	delete(all, name)
	out.store(name.key(c.VHost), nil)
	out.note("parameter.cleared", "vhost", c.VHost, "component", c.Component, "name", c.Name)
	return nil
}
