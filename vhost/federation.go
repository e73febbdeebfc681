package vhost

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/vhost/setting"
)

func (d *DeclareExchange) mayFederate() bool { return !d.Internal && d.Name != "" }

// Federated is a queue or an exchange that a policy links to upstreams.
type Federated struct {
	End
	Policy string
	// By is the policy's key, and Upstreams its value.
	By, Upstreams string
}

// Federated returns them in no order. It takes no longer for all that is not federated.
func (v *VHost) Federated() []Federated {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Collect(maps.Values(v.federated))
}

// Federation returns the zero value for what is not federated.
func (v *VHost) Federation(end End) Federated {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.federated[end]
}

// federate notes the policy that now holds for an end: nil if none may federate it.
func (v *VHost) federate(end End, p *Policy) {
	if key, value := setting.Federation(p.definition()); key != "" {
		v.federated[end] = Federated{End: end, Policy: p.Name, By: key, Upstreams: value}
	} else {
		delete(v.federated, end)
	}
}
