package vhost

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/vhost/setting"
)

// Nothing here changes a vhost, or counts as a use of a queue. Lists are in no order.

// Queues returns all queues.
func (v *VHost) Queues() []*Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.queueList()
}

// FindQueue returns a queue whoever owns it, or nil.
func (v *VHost) FindQueue(name string) *Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.queues[name]
}

// Size returns how many queues and exchanges there are.
func (v *VHost) Size() (queues, exchanges int) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return len(v.queues), len(v.exchanges)
}

// BindingCount leaves out those that the default exchange implies.
func (v *VHost) BindingCount() int {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return v.bindingCount
}

// QueueInfo describes a queue.
type QueueInfo struct {
	Type                setting.QueueType
	Durable, AutoDelete bool
	Owner               Owner
	Arguments           amqp.Table // with its edits
	// The policies that match, or nil.
	Policy, OperatorPolicy *Policy
}

// Info describes the queue.
func (q *Queue) Info() QueueInfo {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return QueueInfo{
		Type: q.kind, Durable: q.durable, AutoDelete: q.stored.autoDelete, Owner: q.owner,
		Arguments: q.currentArguments(), Policy: q.policy, OperatorPolicy: q.operatorPolicy,
	}
}

// ExchangeInfo describes an exchange.
type ExchangeInfo struct {
	DeclareExchange
	Policy *Policy // or nil
	Meter  *stats.Meter
}

func (x *exchangeNode) info() ExchangeInfo { return ExchangeInfo{x.declared, x.policy, x.tally.Meter} }

// Exchanges returns all exchanges, the default one included.
func (v *VHost) Exchanges() (all []ExchangeInfo) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, x := range v.exchanges {
		all = append(all, x.info())
	}
	return all
}

// Exchange returns one exchange.
func (v *VHost) Exchange(name string) (ExchangeInfo, bool) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if x := v.exchanges[name]; x != nil {
		return x.info(), true
	}
	return ExchangeInfo{}, false
}

// BindingRef stands for a binding in 8 bytes. It needs no lock, and outlasts the binding's removal.
type BindingRef struct{ binding *binding }

// Binding describes it.
func (r BindingRef) Binding() Binding { return r.binding.describe() }

// BindingRefs returns all bindings but those that the default exchange implies. It holds the lock only to copy pointers.
func (v *VHost) BindingRefs() []BindingRef {
	v.mu.RLock()
	defer v.mu.RUnlock()
	all := make([]BindingRef, 0, v.bindingCount)
	for _, q := range v.listed {
		all = q.appendIncoming(all)
	}
	for _, x := range v.exchanges {
		all = x.appendIncoming(all)
	}
	return all
}

func (d *destination) appendIncoming(all []BindingRef) []BindingRef {
	for _, b := range d.incoming {
		all = append(all, BindingRef{b})
	}
	return all
}

// Bindings describes all of BindingRefs.
func (v *VHost) Bindings() []Binding { return describeAll(v.BindingRefs()) }

// describeAll needs no lock.
func describeAll(refs []BindingRef) (all []Binding) {
	all = slices.Grow(all, len(refs))
	for _, r := range refs {
		all = append(all, r.Binding())
	}
	return all
}

// BindingsFrom returns an exchange's bindings.
func (v *VHost) BindingsFrom(exchange string) []Binding {
	var refs []BindingRef
	v.mu.RLock()
	if x := v.exchanges[exchange]; x != nil {
		for b := range x.outgoing.all {
			refs = append(refs, BindingRef{b})
		}
	}
	v.mu.RUnlock()
	return describeAll(refs)
}

// BindingsTo returns the bindings that lead to a queue or an exchange.
func (v *VHost) BindingsTo(name string, toExchange bool) []Binding {
	var refs []BindingRef
	v.mu.RLock()
	if to := v.destination(name, toExchange); to != nil {
		refs = to.appendIncoming(nil)
	}
	v.mu.RUnlock()
	return describeAll(refs)
}

// HasBinding reports whether b is there, whatever the order of its arguments.
func (v *VHost) HasBinding(b Binding) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[b.Source]
	return x != nil && x.outgoing.find(b.id()) != nil
}
