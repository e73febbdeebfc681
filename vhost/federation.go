package vhost

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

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
		v.federated[end] = Federated{end, p.Name, key, value}
	} else {
		delete(v.federated, end)
	}
}

// AwaitDemand reports whether the queue is empty while a consumer, on any
// node, has room. It waits up to patience for that to differ from was. A queue
// with no leader has no demand.
func (q *Queue) AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error) {
	now, err := q.messages.AwaitDemand(ctx, was, patience)
	if !errors.Is(err, ErrNoLeader) {
		return now, q.explain(err)
	}
	if !was {
		await(ctx, nil, patience) // that answer may have come at once
	}
	return false, nil
}

// AwaitDemand is Queue.AwaitDemand at the leader.
func (l *Local) AwaitDemand(ctx context.Context, was bool, patience time.Duration) (bool, error) {
	if l.fifo == nil {
		return false, l.queue.notForStreams("federation")
	}
	now, changed, err := l.fifo.Demand()
	if now == was && err == nil && await(ctx, changed, patience) {
		now, _, err = l.fifo.Demand()
	}
	return now, err
}

func await(ctx context.Context, event <-chan struct{}, patience time.Duration) (came bool) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-event:
		return true
	case <-ctx.Done():
		return false
	}
}
