package export

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/topology/linkspec"
	"github.com/leveret/leveret/vhost"
)

// isNodesOwn reports whether a global parameter or a component is a node's note to itself.
func isNodesOwn(name string) bool {
	return name == topology.ClusterID || name == "imported_definition_hash_value" || name == "exchange-delete-in-progress"
}

func (p *plan) globalParameter(e globalParameter) error {
	if isNodesOwn(e.Name) {
		p.notice("%s is skipped: it belongs to the node that made the export", e)
		return nil
	}
	p.setParameter(parameter{Name: e.Name, Value: e.Value})
	return nil
}

func (p *plan) parameter(e parameter) error {
	switch {
	case e.Component == operatorPolicyComponent:
		var rule policyRule
		if err := p.reader.object("operator policies", e.Value, &rule); err != nil {
			return fmt.Errorf(`"value": %w`, err)
		}
		p.setPolicy(policy{e.VHost, e.Name, rule}, true)
	case e.Component == limitsComponent:
		s := limitsStep{from: p.at, vhost: e.VHost}
		if err := s.limits.UnmarshalJSON(e.Value); err != nil {
			return fmt.Errorf(`"value": %w`, err)
		}
		p.limits = append(p.limits, s)
	case isNodesOwn(e.Component):
		p.notice("%s is skipped: it belongs to the node that made the export", e)
	case errors.Is(linkspec.Check(e.Component, string(e.Value)), linkspec.ErrAMQP10):
		p.notice("%s is skipped: %v", e, linkspec.ErrAMQP10)
	case linkspec.CheckNew(e.Component, string(e.Value)) != nil:
		p.notice("%s is skipped: %v", e, linkspec.CheckNew(e.Component, string(e.Value)))
	default:
		p.setParameter(e)
	}
	return nil
}

// setParameter pauses only what it adds: a link that is there keeps its state, so a second import undoes no resuming.
func (p *plan) setParameter(e parameter) {
	set := topology.SetParameter{VHost: e.VHost, Component: e.Component, Name: e.Name, Value: string(canonical(e.Value))}
	e.Value = json.RawMessage(set.Value)
	var present any
	if value, has := p.topology.Parameter(e.VHost, e.Component, e.Name); has {
		present = parameter{e.VHost, e.Component, e.Name, canonical([]byte(value)), e.Paused}
	} else if (e.Paused || p.PauseLinks) && linkspec.Runs(e.Component) {
		set.Paused = true
		p.notice("%s is paused until it is resumed", e)
	} else if linkspec.Runs(e.Component) {
		p.StartedLinks++
	}
	p.put(present, e, set)
}

// canonical rewrites valid JSON with no spaces, and its keys in order.
func canonical(text []byte) json.RawMessage {
	var value any
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.UseNumber()
	if decoder.Decode(&value) != nil {
		return text
	}
	return encode(value)
}

func (p *plan) policy(e policy) error {
	p.setPolicy(e, false)
	return nil
}

func (p *plan) setPolicy(e policy, operator bool) {
	var present any
	if v := p.topology.VHost(e.VHost); v != nil {
		if old, has := v.Policy(e.Name, operator); has {
			present = exportRule(old)
		}
	}
	set := vhost.SetPolicy{Name: e.Name, Operator: operator, Pattern: e.Pattern, ApplyTo: e.ApplyTo, Priority: e.Priority, Definition: amqp.Table(e.Definition)}
	planned := len(p.steps)
	p.put(present, e.policyRule, topology.InVHost{VHost: e.VHost, Command: set})
	if len(p.steps) > planned {
		p.Policies[e.VHost] = append(p.Policies[e.VHost], set)
	}
	if slices.ContainsFunc(e.Definition, func(f amqp.Field) bool { return isMirroring(f.Name) }) {
		p.notice("%s has ha-* keys, which are kept: in a cluster ha-mode sets the number of replicas, and two mirrors become three replicas", p.at.name)
	}
}

func isMirroring(key string) bool { return strings.HasPrefix(key, "ha-") }
