package vhost

import (
	"maps"

	"github.com/leveret/leveret/internal/pattern"
	"github.com/leveret/leveret/vhost/setting"
)

// PolicySet tells which policy holds for a name. A vhost has one, and one of its own serves
// for a vhost that is not here, or not yet. The zero PolicySet is empty.
type PolicySet struct{ byName map[policyName]*policy }

type policyName struct {
	name     string
	operator bool
}

// policy never changes, so that a copy of a set can share it.
type policy struct {
	Policy
	matches pattern.Matcher
}

// Add replaces any policy of the same name. It fails if the pattern does not compile.
func (s *PolicySet) Add(p Policy) error {
	_, _, err := s.put(p)
	return err
}

// put returns nil for replaced if the name is new.
func (s *PolicySet) put(p Policy) (added, replaced *policy, err error) {
	matches, err := pattern.Compile(p.Pattern)
	if err != nil {
		return nil, nil, setting.InvalidPolicy("pattern %v", err)
	}
	if s.byName == nil {
		s.byName = map[policyName]*policy{}
	}
	name := policyName{p.Name, p.Operator}
	replaced = s.byName[name]
	added = &policy{Policy: p, matches: matches}
	s.byName[name] = added
	return added, replaced, nil
}

func (s *PolicySet) clone() PolicySet { return PolicySet{maps.Clone(s.byName)} }

// For returns a queue's policy, or with operator set its operator policy, or nil.
func (s *PolicySet) For(queue string, kind setting.QueueType, operator bool) *Policy {
	return s.best(queue, kind.ApplyTo(), operator)
}

// toExchanges is the apply-to that covers them.
const toExchanges = "exchanges"

// forExchange may return nil. No operator policy holds for an exchange.
func (s *PolicySet) forExchange(name string) *Policy { return s.best(name, toExchanges, false) }

// best is given the narrowest apply-to that covers what has the name.
func (s *PolicySet) best(name, applyTo string, operator bool) (best *Policy) {
	for _, p := range s.byName {
		// The pattern comes last, as it costs the most.
		if p.Operator == operator && p.covers(applyTo) && p.outranks(best) && p.matches(name) {
			best = &p.Policy
		}
	}
	return best
}

func (p *Policy) covers(applyTo string) bool {
	return p.ApplyTo == "all" || p.ApplyTo == applyTo || p.ApplyTo == "queues" && applyTo != toExchanges
}

// outranks lets the name decide between equal priorities. other may be nil.
func (p *Policy) outranks(other *Policy) bool {
	return other == nil || p.Priority > other.Priority || p.Priority == other.Priority && p.Name < other.Name
}
