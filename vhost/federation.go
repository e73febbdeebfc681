package vhost

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/pattern"
)

// The policy keys that federate a queue or an exchange. A policy has at most one.
const (
	ByUpstream        = "federation-upstream"
	ByUpstreamSet     = "federation-upstream-set"
	ByUpstreamPattern = "federation-upstream-pattern"
)

// PurposeArgument marks the queues and exchanges that a link declares for itself.
const PurposeArgument = "x-internal-purpose"

var federationKeys = []string{ByUpstream, ByUpstreamSet, ByUpstreamPattern}

func checkFederation(definition amqp.Table) error {
	given := slices.DeleteFunc(slices.Clone(federationKeys), func(key string) bool { _, has := definition.Get(key); return !has })
	if len(given) > 1 {
		return invalidPolicy("cannot specify %s together", strings.Join(given, " and "))
	}
	if value, has := definition.Get(ByUpstreamPattern); has {
		if _, err := pattern.Compile(value.(string)); err != nil {
			return invalidPolicy("%s %v", ByUpstreamPattern, err)
		}
	}
	return nil
}

// federation returns the policy's key and its value, or "". p may be nil.
func (p *Policy) federation() (key, value string) {
	for _, field := range p.definition() {
		if slices.Contains(federationKeys, field.Name) {
			return field.Name, field.Value.(string)
		}
	}
	return "", ""
}

// addFederation puts the policy's key among the settings in force.
func (p *Policy) addFederation(set map[string]Setting) {
	if key, value := p.federation(); key != "" {
		set[key] = Setting{value, FromPolicy}
	}
}

func (d *DeclareExchange) mayFederate() bool { return !d.Internal && d.Name != "" }

func (q *Queue) mayFederate() bool {
	_, hasPurpose := q.stored.arguments.Get(PurposeArgument)
	return q.kind != Stream && !hasPurpose
}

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
	if key, value := p.federation(); key != "" {
		v.federated[end] = Federated{end, p.Name, key, value}
	} else {
		delete(v.federated, end)
	}
}

// BindingWatch follows the bindings that lead out of an exchange.
type BindingWatch struct {
	// Changed has a value when there may be something to Take.
	Changed <-chan struct{}

	vhost    *VHost
	exchange *exchangeNode
	notify   chan<- struct{}
	// pending, under the vhost's lock, has what differs from the last Take, by
	// id. A change that is undone leaves nothing, which bounds it.
	pending map[string]rebinding
}

type rebinding struct {
	Binding
	added bool
}

// WatchBindings returns a watch whose first Take has all that there are. Close it after use.
func (v *VHost) WatchBindings(exchange string) (*BindingWatch, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	x := v.exchanges[exchange]
	if x == nil {
		return nil, v.notFound("exchange", exchange)
	}
	changed := make(chan struct{}, 1)
	w := &BindingWatch{Changed: changed, vhost: v, exchange: x, notify: changed, pending: map[string]rebinding{}}
	for id, b := range x.outgoing {
		w.pending[id] = rebinding{b.describe(), true}
	}
	x.watches = append(x.watches, w)
	return w, nil
}

// Take returns what has changed since the last call. It fails once the exchange is deleted.
func (w *BindingWatch) Take() (added, removed []Binding, err error) {
	v, name := w.vhost, w.exchange.declared.Name
	v.mu.Lock()
	pending, gone := w.pending, v.exchanges[name] != w.exchange
	w.pending = map[string]rebinding{}
	v.mu.Unlock()
	if gone {
		return nil, nil, v.notFound("exchange", name)
	}
	for _, change := range pending {
		if change.added {
			added = append(added, change.Binding)
		} else {
			removed = append(removed, change.Binding)
		}
	}
	return added, removed, nil
}

// Close ends the watch.
func (w *BindingWatch) Close() {
	w.vhost.mu.Lock()
	defer w.vhost.mu.Unlock()
	w.exchange.watches = slices.DeleteFunc(w.exchange.watches, func(other *BindingWatch) bool { return other == w })
}

func (x *exchangeNode) noteRebinding(b *binding, added bool) {
	for _, w := range x.watches {
		if _, undoes := w.pending[b.id]; undoes {
			delete(w.pending, b.id)
		} else {
			w.pending[b.id] = rebinding{b.describe(), added}
		}
	}
	x.wakeWatches()
}

func (x *exchangeNode) wakeWatches() {
	for _, w := range x.watches {
		select {
		case w.notify <- struct{}{}:
		default:
		}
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
