package topology

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/persist/definition"
)

// LinkNote is something that a link remembers, on whichever node it runs next.
// Notes need format 2, and in a cluster level 2. They are not exported.
type LinkNote struct {
	Key string
	// VHost, Component and Name are those of the link's parameter.
	VHost, Component, Name string
	Value                  string
	// Lingers keeps the note when the parameter is deleted. Final is then the parameter's last value.
	// It is empty otherwise, which tells a parameter that was lost to damage from one that was deleted.
	Lingers bool
	Final   string
}

// unknownValue is the Final of a note that came after its parameter's deletion.
const unknownValue = "{}"

// LinkNote returns one, whose Value is empty if there is none.
func (t *Topology) LinkNote(key string) LinkNote {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return t.notes[key]
}

// LinkNotes returns all, in no order.
func (t *Topology) LinkNotes() []LinkNote {
	t.mu.RLock()
	defer t.mu.RUnlock()
	return slices.Collect(maps.Values(t.notes))
}

// SetLinkNote replaces a note that still has the value Old, or with an empty Value deletes it.
type SetLinkNote struct {
	Note LinkNote
	Old  string
}

func (c SetLinkNote) apply(t *Topology, out *outcome) error {
	n := c.Note
	old := t.notes[n.Key]
	all, _ := t.parametersOf(Parameter{VHost: n.VHost, Component: n.Component})
	_, defined := all[parameterName{n.Component, n.Name}]
	if old.Value != c.Old || !defined && !n.Lingers {
		return invalid("the link has changed meanwhile")
	}
	n.Final = old.Final
	if !defined && old.Value == "" { // the link was deleted as it made its first note
		n.Final = unknownValue
	}
	t.storeNote(n, out)
	return nil
}

func (t *Topology) storeNote(n LinkNote, out *outcome) {
	if n.Value == "" {
		delete(t.notes, n.Key)
		out.store(noteKind+n.Key, nil)
		return
	}
	t.notes[n.Key] = n
	out.store(noteKind+n.Key, noteFields(&n).Encode())
}

// retireNotes is for a parameter that is being deleted.
func (t *Topology) retireNotes(p Parameter, out *outcome) {
	for _, n := range t.notes {
		if !n.isOf(p) {
			continue
		}
		n.Final = p.Value
		if !n.Lingers {
			n.Value = ""
		}
		t.storeNote(n, out)
	}
}

// reviveNotes is for a parameter that is added, perhaps before an earlier one of its name is cleaned up.
func (t *Topology) reviveNotes(p Parameter, out *outcome) {
	for _, n := range t.notes {
		if n.isOf(p) && n.Final != "" {
			n.Final = ""
			t.storeNote(n, out)
		}
	}
}

func (n LinkNote) isOf(p Parameter) bool {
	return n.VHost == p.VHost && n.Component == p.Component && n.Name == p.Name
}

func noteFields(n *LinkNote) definition.Fields {
	return definition.Fields{"vhost": &n.VHost, "component": &n.Component, "name": &n.Name, "value": &n.Value, "lingers": &n.Lingers, "final": &n.Final}
}
