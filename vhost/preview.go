package vhost

import (
	"iter"
	"maps"
	"slices"

	"github.com/leveret/leveret/vhost/setting"
)

// Standing is what is in force on a queue or an exchange.
type Standing struct {
	// The policies that hold, or nil.
	Policy, OperatorPolicy *Policy
	Settings               setting.InForce
}

// Effect is what a change of policies would do to a queue or an exchange.
type Effect struct {
	End
	Before, After Standing
	// Offered are the new policies that match it, whether or not they would hold.
	Offered []*Policy
	queue   *Queue // nil for an exchange
}

// Prospect returns what the change would leave a queue with. It is not for an exchange.
func (e Effect) Prospect() Prospect { return e.queue.prospect(e.Before.Settings, e.After.Settings) }

// Fleeting reports whether it is on a queue that goes with its client.
func (e Effect) Fleeting() bool {
	return e.queue != nil && (e.queue.owner != 0 || e.queue.stored.autoDelete)
}

// PreviewPolicies yields each queue and exchange that a new policy matches or
// an old one leaves. It holds no lock for longer than one of them takes.
func (v *VHost) PreviewPolicies(set []SetPolicy, deleted []DeletePolicy) (iter.Seq[Effect], error) {
	v.mu.RLock()
	// These two have nothing but policies.
	before, after := &VHost{policies: maps.Clone(v.policies)}, &VHost{policies: maps.Clone(v.policies)}
	queues, exchanges := slices.Clone(v.listed), slices.Collect(maps.Values(v.exchanges))
	v.mu.RUnlock()
	var offered []*policy
	for _, c := range set {
		if err := c.check(); err != nil {
			return nil, err
		}
		p, _, err := after.addPolicy(Policy(c))
		if err != nil {
			return nil, err
		}
		offered = append(offered, p)
	}
	for _, c := range deleted {
		delete(after.policies, policyName{c.Name, c.Operator})
	}
	effectOn := func(end End, kind string) (e Effect, touched bool) {
		e = Effect{End: end, Before: before.policiesFor(end, kind), After: after.policiesFor(end, kind)}
		for _, p := range offered {
			if p.appliesTo(kind) && (!p.Operator || !end.IsExchange) && p.matches(end.Name) {
				e.Offered = append(e.Offered, &p.Policy)
			}
		}
		return e, e.Offered != nil || e.Before.Policy != e.After.Policy || e.Before.OperatorPolicy != e.After.OperatorPolicy
	}
	return func(yield func(Effect) bool) {
		for _, x := range exchanges {
			if e, touched := effectOn(End{x.declared.Name, true}, "exchanges"); touched && e.Name != "" {
				e.Before.Settings, e.After.Settings = x.declared.inForce(e.Before.Policy), x.declared.inForce(e.After.Policy)
				if !yield(e) {
					return
				}
			}
		}
		for _, q := range queues {
			if e, touched := effectOn(End{Name: q.Name()}, q.kind.ApplyTo()); touched {
				e.queue = q
				e.Before.Settings, e.After.Settings = q.under(e.Before), q.under(e.After)
				if !yield(e) {
					return
				}
			}
		}
	}, nil
}

func (v *VHost) policiesFor(end End, kind string) Standing {
	s := Standing{Policy: v.policyFor(end.Name, kind, false)}
	if !end.IsExchange {
		s.OperatorPolicy = v.policyFor(end.Name, kind, true)
	}
	return s
}

// under returns the settings that q would have under other policies.
func (q *Queue) under(s Standing) setting.InForce {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return q.sources(s.Policy, s.OperatorPolicy).InForce()
}
