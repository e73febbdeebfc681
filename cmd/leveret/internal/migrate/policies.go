package migrate

import (
	"maps"
	"strconv"

	"github.com/leveret/leveret/cmd/leveret/internal/ctl/remote"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// policies are RabbitMQ's. Only its statistics say what they put in force on a
// queue, and those lag or are off. But the queue itself names its policy.
type policies struct {
	definitions map[policyName]settings
	// sets hold all policies, and the operator policies that RabbitMQ applies to that type.
	sets map[policyScope]*vhost.PolicySet
}

type policyName struct {
	place
	operator bool
}

type policyScope struct {
	vhost string
	kind  setting.QueueType
}

type listedPolicy struct {
	place
	Pattern    string
	ApplyTo    string `json:"apply-to"`
	Priority   float64
	Definition settings
}

func readPolicies(from *remote.Node) (*policies, error) {
	p := &policies{definitions: map[policyName]settings{}, sets: map[policyScope]*vhost.PolicySet{}}
	for path, operator := range map[string]bool{"policies": false, "operator-policies": true} {
		var list []listedPolicy
		if err := from.Get(remote.API(path), &list); err != nil {
			return nil, err
		}
		for _, listed := range list {
			p.add(listed, operator)
		}
	}
	return p, nil
}

func (p *policies) add(l listedPolicy, operator bool) {
	p.definitions[policyName{l.place, operator}] = l.Definition
	for _, kind := range setting.QueueTypes {
		if operator && l.isVoidFor(kind) {
			continue
		}
		// A pattern that does not compile is among what the target refuses.
		_ = p.set(l.VHost, kind).Add(vhost.Policy{Name: l.Name, Operator: operator, Pattern: l.Pattern, ApplyTo: l.ApplyTo, Priority: int64(l.Priority)})
	}
}

func (l listedPolicy) isVoidFor(kind setting.QueueType) bool {
	for key := range l.Definition {
		if setting.VoidsOnRabbitMQ(key, kind) {
			return true
		}
	}
	return false
}

func (p *policies) set(name string, kind setting.QueueType) *vhost.PolicySet {
	scope := policyScope{name, kind}
	if p.sets[scope] == nil {
		p.sets[scope] = new(vhost.PolicySet)
	}
	return p.sets[scope]
}

// complete works out the policies of a queue that has answered.
func (p *policies) complete(q *queueInfo) {
	if !q.counted {
		return
	}
	kind := setting.QueueType(q.Type)
	set := p.set(q.VHost, kind)
	if ours := set.For(q.Name, kind, false); ours != nil && ours.Name != q.PolicyName {
		q.policyAtTarget = ours.Name
	}
	operator := p.operatorDefinition(q)
	q.operatorLimits = lowest(operator[setting.DeliveryLimit]) != none
	q.Policy = settings{}
	maps.Copy(q.Policy, p.definitions[policyName{place{q.VHost, q.PolicyName}, false}])
	for key, value := range operator {
		if least := lowest(value, q.Policy[key]); least != none {
			value = strconv.AppendInt(nil, least, 10)
		}
		q.Policy[key] = value
	}
}

// operatorDefinition returns nil if no operator policy applies to the queue.
func (p *policies) operatorDefinition(q *queueInfo) settings {
	kind := setting.QueueType(q.Type)
	operator := p.set(q.VHost, kind).For(q.Name, kind, true)
	if operator == nil {
		return nil
	}
	return p.definitions[policyName{place{q.VHost, operator.Name}, true}]
}
