package vhost

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost/setting"
)

// firstWindow is how many keys the first release remembers unless it is told a size.
const firstWindow int64 = 128

// StateFirstWindows writes the first release's window into all that deduplicates
// and names no size, so that it keeps its meaning. It is applied while
// Env.AsFirstRelease holds, and no client sends it.
type StateFirstWindows struct{}

func (StateFirstWindows) apply(v *VHost, out *Result) error {
	// The policies go first, as what they cover then needs no size of its own.
	for name, p := range v.policies.byName {
		if !lacksKeyCount(p.Definition) {
			continue
		}
		stated := &policy{Policy: p.Policy, matches: p.matches}
		stated.Definition = p.Definition.With(setting.CacheSize, firstWindow)
		v.policies.byName[name] = stated
		v.reconfigure(out, p.matches)
		stated.save(out)
	}
	for _, q := range v.listed {
		set := q.sources().InForce()
		if set[setting.MessageDeduplication].Value == true && set[setting.CacheSize].Value == nil {
			q.stored.edits = q.stored.edits.With(setting.Argument(setting.CacheSize), firstWindow)
			q.save(out)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(v.exchanges)) {
		x := v.exchanges[name]
		set := x.declared.inForce(x.policy)
		if x.declared.deduplicates(set) && set[setting.CacheSize].Value == nil {
			x.declared.Arguments = x.declared.Arguments.With(setting.Argument(setting.CacheSize), firstWindow)
			v.saveExchange(&x.declared, out)
		}
	}
	return nil
}

// lacksKeyCount reports whether a policy deduplicates and names no size.
func lacksKeyCount(definition amqp.Table) bool {
	on, _ := definition.Get(setting.MessageDeduplication)
	_, hasSize := definition.Get(setting.CacheSize)
	return on == true && !hasSize
}

// withFirstWindow lets an exchange be declared as it was before StateFirstWindows.
func withFirstWindow(declared, current amqp.Table) amqp.Table {
	size, _ := current.Get(setting.Argument(setting.CacheSize))
	number, _ := amqp.Integer(size)
	if _, given := declared.Get(setting.Argument(setting.CacheSize)); given || number != firstWindow {
		return declared
	}
	return declared.With(setting.Argument(setting.CacheSize), size)
}
