package export

import (
	"fmt"
	"maps"
	"slices"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/topology"
)

// limitsStep replaces a vhost's limits.
type limitsStep struct {
	from   place
	vhost  string
	limits limits
}

// setLimits comes last, and lifts an old limit on queues first: an export may
// hold more queues than its limit, which could be lowered after they were made.
func (p *plan) setLimits() {
	var lifted []step
	done := map[string]bool{}
	for _, s := range slices.Backward(p.limits) { // a parameter beats the vhost's own entry
		if done[s.vhost] {
			continue
		}
		done[s.vhost] = true
		p.at = s.from
		old, exists := p.topology.VHostSettings(s.vhost)
		if exists && maps.Equal(old.Limits, auth.Limits(s.limits)) {
			continue
		}
		if _, set := old.Limits[auth.MaxQueues]; set {
			lifted = append(lifted, step{s.from, topology.SetVHostLimits{VHost: s.vhost, Limits: map[string]*int64{auth.MaxQueues: nil}}})
		}
		what := fmt.Sprintf("add limits %s to vhost %q", encode(s.limits), s.vhost)
		if exists {
			what = fmt.Sprintf("change vhost %q: limits %s -> %s", s.vhost, encode(exportLimits(old.Limits)), encode(s.limits))
		}
		p.add(what, topology.SetVHostLimits{VHost: s.vhost, Limits: s.limits.replacing(old.Limits)})
	}
	p.steps = slices.Insert(p.steps, 0, lifted...)
}

// replacing returns the changes that turn old into l.
func (l limits) replacing(old auth.Limits) map[string]*int64 {
	changes := map[string]*int64{}
	for name := range old {
		changes[name] = nil
	}
	for name, value := range l {
		changes[name] = &value
	}
	return changes
}
