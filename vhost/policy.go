package vhost

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/pattern"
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

type policyName struct {
	name     string
	operator bool
}

func (n policyName) key() string {
	if n.operator {
		return policyKind + "o" + n.name
	}
	return policyKind + "p" + n.name
}

type policy struct {
	Policy
	matches pattern.Matcher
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
	if err := c.check(); err != nil {
		return err
	}
	p, old, err := v.addPolicy(Policy(c))
	if err != nil {
		return err
	}
	if lacksKeyCount(p.Definition) && !v.env.AsFirstRelease() {
		v.env.RaiseFormat() // also if it matches nothing yet
	}
	out.Existed = old != nil
	reconfigure(out, func(name string) bool { return p.matches(name) || old != nil && old.matches(name) })
	out.store(policyName{p.Name, p.Operator}.key(), p.fields().Encode())
	out.note(v, "policy.set", "name", p.Name, "pattern", p.Pattern, "apply-to", p.ApplyTo, "priority", p.Priority, "definition", p.Definition)
	return nil
}

func (c SetPolicy) check() error { return setting.CheckPolicy(c.ApplyTo, c.Definition, c.Operator) }

// addPolicy puts nothing in force. It returns the policy that it replaces, or nil.
func (v *VHost) addPolicy(given Policy) (added, replaced *policy, err error) {
	matches, err := pattern.Compile(given.Pattern)
	if err != nil {
		return nil, nil, setting.InvalidPolicy("pattern %v", err)
	}
	name := policyName{given.Name, given.Operator}
	added, replaced = &policy{given, matches}, v.policies[name]
	v.policies[name] = added
	return added, replaced, nil
}

// DeletePolicy removes a policy, if it is there.
type DeletePolicy struct {
	Name     string
	Operator bool
}

func (c DeletePolicy) apply(v *VHost, out *Result) error {
	name := policyName{c.Name, c.Operator}
	if old := v.policies[name]; old != nil {
		delete(v.policies, name)
		v.reconfigure(out, old.matches)
		out.Existed = true
		out.store(name.key(), nil)
		out.note(v, "policy.cleared", "name", c.Name)
	}
	return nil
}

// Policy returns a policy, or with operator set an operator policy.
func (v *VHost) Policy(name string, operator bool) (Policy, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if p := v.policies[policyName{name, operator}]; p != nil {
		return p.Policy, true
	}
	return Policy{}, false
}

func (p *Policy) appliesTo(kind string) bool {
	return p.ApplyTo == "all" || p.ApplyTo == kind || p.ApplyTo == "queues" && kind != "exchanges"
}

// policyFor returns the policy that holds for a name, or nil. kind is the
// narrowest apply-to that covers it. Between equal priorities the name decides.
func (v *VHost) policyFor(name, kind string, operator bool) *Policy {
	var best *policy
	for _, p := range v.policies {
		better := best == nil || p.Priority > best.Priority || p.Priority == best.Priority && p.Name < best.Name
		if p.Operator == operator && p.appliesTo(kind) && better && p.matches(name) {
			best = p
		}
	}
	if best == nil {
		return nil
	}
	return &best.Policy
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
		was := q.policy
		q.configure(v.resolve(q))
		if p := q.policy; p == nil && was != nil {
			out.note(v, "queue.policy.cleared", "name", name, "type", q.kind.Module())
		} else if p != was {
			out.note(v, "queue.policy.updated", "name", name, "type", q.kind.Module(),
				"pattern", p.Pattern, "apply-to", p.ApplyTo, "priority", p.Priority, "definition", p.Definition)
		}
	}
}
