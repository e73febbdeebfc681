package vhost

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/vhost/setting"
)

// Policy gives settings to the queues or exchanges whose names match. Of the
// policies that match, only the one of highest priority counts, and beside it
// the operator policy of highest priority.
type Policy struct {
	Name       string
	Operator   bool
	Pattern    string
	ApplyTo    string
	Priority   int64
	Definition amqp.Table
}

// definition returns nil for the nil Policy.
func (p *Policy) definition() amqp.Table {
	if p == nil {
		return nil
	}
	return p.Definition
}

// SetPolicy adds or replaces a policy, with effect on what is already there.
type SetPolicy Policy

func (c SetPolicy) apply(v *VHost, out *Result) error { return c.applyWith(v, out, v.reconfigure) }

func (c SetPolicy) applyWith(v *VHost, out *Result, reconfigure func(out *Result, affected func(name string) bool)) error {
	p, replaced, err := c.addTo(&v.policies)
	if err != nil {
		return err
	}
	if lacksKeyCount(p.Definition) && !v.env.AsFirstRelease() {
		v.env.RaiseFormat() // also if it matches nothing yet
	}
	out.Existed = replaced != nil
	reconfigure(out, func(name string) bool { return p.matches(name) || replaced != nil && replaced.matches(name) })
	p.save(out)
	out.note(v, "policy.set", "name", p.Name, "pattern", p.Pattern, "apply-to", p.ApplyTo, "priority", p.Priority, "definition", p.Definition)
	return nil
}

// addTo judges the policy, and puts nothing in force.
func (c SetPolicy) addTo(set *PolicySet) (added, replaced *policy, err error) {
	if err := setting.CheckPolicy(c.ApplyTo, c.Definition, c.Operator); err != nil {
		return nil, nil, err
	}
	return set.put(Policy(c))
}

// DeletePolicy removes a policy, if it is there.
type DeletePolicy struct {
	Name     string
	Operator bool
}

func (c DeletePolicy) apply(v *VHost, out *Result) error {
	name := policyName{c.Name, c.Operator}
	p := v.policies.byName[name]
	if p == nil {
		return nil
	}
	delete(v.policies.byName, name)
	v.reconfigure(out, p.matches)
	out.Existed = true
	out.store(name.key(), nil)
	out.note(v, "policy.cleared", "name", c.Name)
	return nil
}

// Policy returns a policy, or with operator set an operator policy.
func (v *VHost) Policy(name string, operator bool) (Policy, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if p := v.policies.byName[policyName{name, operator}]; p != nil {
		return p.Policy, true
	}
	return Policy{}, false
}

// Policies returns the policies and the operator policies, in no order.
func (v *VHost) Policies() (all []Policy) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, p := range v.policies.byName {
		all = append(all, p.Policy)
	}
	return all
}

func (v *VHost) reconfigure(out *Result, affected func(name string) bool) {
	v.reconfigureExchanges(out, affected)
	v.reconfigureQueues(out, affected)
}

func (v *VHost) reconfigureExchanges(out *Result, affected func(name string) bool) {
	for _, name := range slices.Sorted(maps.Keys(v.exchanges)) { // in order, as they may draw ids
		if affected(name) {
			v.configureExchange(v.exchanges[name], out)
		}
	}
}

func (v *VHost) reconfigureQueues(out *Result, affected func(name string) bool) {
	for name, q := range v.queues {
		if !affected(name) {
			continue
		}
		before := q.policy
		q.reconfigure()
		switch p := q.policy; p {
		case before:
		case nil:
			out.note(v, "queue.policy.cleared", "name", name, "type", q.kind.Module())
		default:
			out.note(v, "queue.policy.updated", "name", name, "type", q.kind.Module(),
				"pattern", p.Pattern, "apply-to", p.ApplyTo, "priority", p.Priority, "definition", p.Definition)
		}
	}
}
