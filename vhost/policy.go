package vhost

import (
	"regexp"
	"strings"
	"time"

	"github.com/dlclark/regexp2"

	"github.com/leveret/leveret/amqp"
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
	matches func(name string) bool
}

// SetPolicy adds or replaces a policy, with effect on what is already there.
type SetPolicy Policy

func (c SetPolicy) apply(v *VHost, out *Result) (err error) {
	p := &policy{Policy: Policy(c)}
	if err := p.check(); err != nil {
		return err
	}
	if p.matches, err = compilePattern(p.Pattern); err != nil {
		return invalidPolicy("pattern %q is not a regular expression: %v", p.Pattern, err)
	}
	name := policyName{p.Name, p.Operator}
	old := v.policies[name]
	v.policies[name], out.Existed = p, old != nil
	v.reconfigure(func(name string) bool { return p.matches(name) || old != nil && old.matches(name) })
	out.store(name.key(), p.fields().Encode())
	return nil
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
		v.reconfigure(old.matches)
		out.Existed = true
		out.store(name.key(), nil)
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

func invalidPolicy(format string, args ...any) error {
	return amqp.Errorf(amqp.PreconditionFailed, "Validation failed: "+format, args...)
}

func (p *Policy) check() error {
	allowed, targets := byPolicy, oneOf("all", "exchanges", "queues", "classic_queues", "quorum_queues", "streams")
	if p.Operator {
		allowed = byOperator
	}
	if !targets.allows(p.ApplyTo) {
		return invalidPolicy("apply-to must be %s, not %s", targets.text, show(p.ApplyTo))
	}
	if len(p.Definition) == 0 {
		return invalidPolicy("no policy provided: the definition is empty")
	}
	for _, field := range p.Definition {
		if s := findSetting(field.Name); s == nil || !s.has(allowed) {
			return invalidPolicy("%q is not among the recognised policy settings: %s", field.Name, keysWith(allowed, ""))
		} else if !s.rule.allows(field.Value) {
			return invalidPolicy("%s must be %s, not %s", s.key, s.rule.text, show(field.Value))
		}
	}
	return nil
}

// backtrackLimit bounds a match by a pattern that needs backtracking. One that
// takes longer does not match.
const backtrackLimit = 250 * time.Millisecond

// compilePattern prefers Go's linear-time engine, which lacks the look-arounds
// of patterns as common as ^(?!amq\.).
func compilePattern(pattern string) (func(string) bool, error) {
	if linear, err := regexp.Compile(pattern); err == nil {
		return linear.MatchString, nil
	}
	re, err := regexp2.Compile(pattern, regexp2.RE2)
	if err != nil {
		return nil, err
	}
	re.MatchTimeout = backtrackLimit
	return func(name string) bool {
		matched, err := re.MatchString(name)
		return matched && err == nil
	}, nil
}

// policyFor returns the definition that holds for a name. kind is the
// narrowest apply-to that covers it. Between equal priorities the name decides.
func (v *VHost) policyFor(name, kind string, operator bool) amqp.Table {
	var best *policy
	for _, p := range v.policies {
		applies := p.ApplyTo == "all" || p.ApplyTo == kind || p.ApplyTo == "queues" && strings.HasSuffix(kind, "_queues")
		better := best == nil || p.Priority > best.Priority || p.Priority == best.Priority && p.Name < best.Name
		if p.Operator == operator && applies && better && p.matches(name) {
			best = p
		}
	}
	if best == nil {
		return nil
	}
	return best.Definition
}

func (v *VHost) reconfigure(affected func(name string) bool) {
	for name, x := range v.exchanges {
		if affected(name) {
			v.configureExchange(x)
		}
	}
	for name, q := range v.queues {
		if affected(name) {
			q.messages.Configure(v.resolve(q))
		}
	}
}
