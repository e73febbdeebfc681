package topology

import (
	"maps"

	"github.com/leveret/leveret/persist/definition"
	"github.com/leveret/leveret/topology/linkspec"
)

// PauseParameter stops the links of a shovel or an upstream, or lets them run
// again. It does nothing if the parameter is not there.
type PauseParameter struct {
	VHost     string `cbor:"VHost"`
	Component string `cbor:"Component"`
	Name      string `cbor:"Name"`
	Paused    bool   `cbor:"Paused"`
}

func (c PauseParameter) apply(t *Topology, out *outcome) error {
	all, err := t.parametersOf(Parameter{VHost: c.VHost, Component: c.Component})
	if err != nil {
		return err
	}
	p, exists := all[parameterName{c.Component, c.Name}]
	out.Existed = exists && linkspec.Runs(c.Component)
	if out.Existed && p.Paused != c.Paused {
		p.Paused = c.Paused
		all.store(p, out)
		out.note("parameter.set", "vhost", p.VHost, "component", p.Component, "name", p.Name, "paused", p.Paused)
	}
	return nil
}

// IsPaused reports whether a parameter is there and paused.
func (t *Topology) IsPaused(vhost, component, name string) bool {
	t.mu.RLock()
	defer t.mu.RUnlock()
	all, _ := t.parametersOf(Parameter{VHost: vhost, Component: component})
	return all[parameterName{component, name}].Paused
}

// CountDown sets a shovel's Left, and at 0 removes the shovel. It does nothing
// unless the shovel still has this Value.
type CountDown struct {
	VHost string `cbor:"VHost"`
	Name  string `cbor:"Name"`
	Value string `cbor:"Value"`
	Left  int64  `cbor:"Left"`
}

func (c CountDown) apply(t *Topology, out *outcome) error {
	all, err := t.parametersOf(Parameter{VHost: c.VHost, Component: linkspec.Shovel})
	if err != nil {
		return err
	}
	p, exists := all[parameterName{linkspec.Shovel, c.Name}]
	if !exists || p.Value != c.Value {
		return nil
	}
	p.Left = c.Left
	if p.Left == 0 {
		return ClearParameter(p).apply(t, out)
	}
	all.store(p, out)
	return nil
}

// Placement says which member of a cluster has a link. The zero value is none.
type Placement struct {
	Node string `cbor:"Node"`
	// Leaving asks the node to stop the link, and then to let go of it.
	Leaving bool `cbor:"Leaving"`
}

// Placements returns them by link.
func (t *Topology) Placements() map[string]Placement {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return maps.Clone(t.placements)
}

// PlaceLinks makes those of its moves whose From is still true.
type PlaceLinks struct {
	Moves []Move `cbor:"Moves"`
}

// Move changes one link's placement.
type Move struct {
	Link string    `cbor:"Link"`
	From Placement `cbor:"From"`
	To   Placement `cbor:"To"`
}

func (c PlaceLinks) apply(t *Topology, out *outcome) error {
	for _, m := range c.Moves {
		switch {
		case t.placements[m.Link] != m.From: // another move has come first
		case m.To == Placement{}:
			delete(t.placements, m.Link)
			out.store(placementKind+m.Link, nil)
		default:
			t.placements[m.Link] = m.To
			out.store(placementKind+m.Link, placementFields(&m.To).Encode())
		}
	}
	return nil
}

func placementFields(p *Placement) definition.Fields {
	return definition.Fields{"node": &p.Node, "leaving": &p.Leaving}
}
