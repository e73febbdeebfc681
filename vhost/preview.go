package vhost

import (
	"iter"

	"github.com/leveret/leveret/vhost/setting"
)

// This file tells which settings a command would put in force. Package forecast tells what those would do to messages.

// PreviewEdit fails as DoAs would with that edit.
func (q *Queue) PreviewEdit(who Actor, c EditQueue) (before, after setting.InForce, err error) {
	v := q.vhost
	v.mu.RLock()
	defer v.mu.RUnlock()
	g := guard{v: v, who: who}
	g.authorize(c)
	if g.err != nil {
		return nil, nil, g.err
	}
	edited := q.sources()
	edited.Edits, err = c.editsOf(q)
	if err != nil {
		return nil, nil, err
	}
	return q.sources().InForce(), edited.InForce(), nil
}

// Standing is what is in force on a queue or an exchange.
type Standing struct {
	// The policies that hold, or nil.
	Policy, OperatorPolicy *Policy
	Settings               setting.InForce
}

// Effect is what a change of policies would do to a queue or an exchange.
type Effect struct {
	End
	Queue         *Queue // nil for an exchange
	Before, After Standing
	// Offered are the new policies that match it, whether or not they would hold.
	Offered []*Policy
}

// Fleeting reports whether it is on a queue that goes with its client.
func (e Effect) Fleeting() bool {
	return e.Queue != nil && (e.Queue.owner != 0 || e.Queue.AutoDelete())
}

func (e Effect) isAny() bool {
	return e.Offered != nil || e.Before.Policy != e.After.Policy || e.Before.OperatorPolicy != e.After.OperatorPolicy
}

// PreviewPolicies yields each queue and exchange that a new policy matches or
// an old one leaves. It holds no lock for longer than one of them takes.
func (v *VHost) PreviewPolicies(set []SetPolicy, deleted []DeletePolicy) (iter.Seq[Effect], error) {
	v.mu.RLock()
	p := policyPreview{before: v.policies.clone(), after: v.policies.clone(), queues: v.queueList()}
	for _, x := range v.exchanges {
		if !x.isDefault() {
			p.exchanges = append(p.exchanges, x.declared)
		}
	}
	v.mu.RUnlock()

	for _, c := range set {
		added, _, err := c.addTo(&p.after)
		if err != nil {
			return nil, err
		}
		p.offered = append(p.offered, added)
	}
	for _, c := range deleted {
		delete(p.after.byName, policyName{c.Name, c.Operator})
	}
	return p.effects, nil
}

// policyPreview has copies of all that it needs, so its methods need no lock.
type policyPreview struct {
	before, after PolicySet
	offered       []*policy
	queues        []*Queue
	exchanges     []DeclareExchange
}

func (p *policyPreview) effects(yield func(Effect) bool) {
	for i := range p.exchanges {
		if e := p.onExchange(&p.exchanges[i]); e.isAny() && !yield(e) {
			return
		}
	}
	for _, q := range p.queues {
		if e := p.onQueue(q); e.isAny() && !yield(e) {
			return
		}
	}
}

func (p *policyPreview) onExchange(d *DeclareExchange) Effect {
	e := Effect{End: End{Name: d.Name, IsExchange: true}, Offered: p.offeredTo(d.Name, toExchanges)}
	e.Before.Policy = p.before.forExchange(d.Name)
	e.After.Policy = p.after.forExchange(d.Name)
	if e.isAny() {
		e.Before.Settings = d.inForce(e.Before.Policy)
		e.After.Settings = d.inForce(e.After.Policy)
	}
	return e
}

func (p *policyPreview) onQueue(q *Queue) Effect {
	e := Effect{End: End{Name: q.Name()}, Queue: q, Offered: p.offeredTo(q.Name(), q.kind.ApplyTo())}
	e.Before = q.policiesIn(&p.before)
	e.After = q.policiesIn(&p.after)
	if e.isAny() {
		e.Before.Settings = q.settingsUnder(e.Before)
		e.After.Settings = q.settingsUnder(e.After)
	}
	return e
}

func (p *policyPreview) offeredTo(name, applyTo string) (matching []*Policy) {
	for _, offered := range p.offered {
		mayHold := !offered.Operator || applyTo != toExchanges
		if mayHold && offered.covers(applyTo) && offered.matches(name) {
			matching = append(matching, &offered.Policy)
		}
	}
	return matching
}

func (q *Queue) policiesIn(set *PolicySet) Standing {
	return Standing{Policy: set.For(q.Name(), q.kind, false), OperatorPolicy: set.For(q.Name(), q.kind, true)}
}

// settingsUnder takes the lock.
func (q *Queue) settingsUnder(s Standing) setting.InForce {
	sources := q.Sources()
	sources.Policy = s.Policy.definition()
	sources.Operator = s.OperatorPolicy.definition()
	return sources.InForce()
}
