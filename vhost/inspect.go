package vhost

import (
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// Nothing here changes a vhost, or counts as a use of a queue. Lists are in no order.

// Queues returns all queues.
func (v *VHost) Queues() []*Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Clone(v.listed)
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
	return v.bindings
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

// VHost returns the vhost that the queue is in.
func (q *Queue) VHost() *VHost { return q.vhost }

// Info describes the queue.
func (q *Queue) Info() QueueInfo {
	q.vhost.mu.RLock()
	defer q.vhost.mu.RUnlock()
	return QueueInfo{q.kind, q.durable, q.stored.autoDelete, q.owner, q.currentArguments(), q.policy, q.operatorPolicy}
}

// Status returns the queue's live counts, or if another node leads it the last that it reported.
func (q *Queue) Status() queue.Status {
	messages := q.messages
	if l := q.local.Load(); l != nil {
		messages = l
	}
	status, _ := messages.Peek()
	return status
}

// Placement is queue.Queue.Placement.
func (q *Queue) Placement() queue.Placement { return q.messages.Placement() }

// Oldest is queue.Queue.Oldest.
func (q *Queue) Oldest() int64 { return q.messages.Oldest() }

// Local returns nil unless this node leads the queue. Then browsing finds no messages.
func (q *Queue) Local() *Local { return q.local.Load() }

// Span is queue.Queue.Span.
func (q *Queue) Span() (first, end record.Seq, count int64) {
	if l := q.local.Load(); l != nil {
		return l.Span()
	}
	return 0, 0, 0
}

// Browse is queue.Queue.Browse.
func (q *Queue) Browse(from, to record.Seq, budget int) ([]queue.Browsed, record.Seq) {
	if l := q.local.Load(); l != nil {
		return l.Browse(from, to, budget)
	}
	return nil, to
}

// BrowseDelayed is queue.Queue.BrowseDelayed.
func (q *Queue) BrowseDelayed(from record.Due, budget int) ([]queue.Browsed, record.Due) {
	if l := q.local.Load(); l != nil && l.fifo != nil {
		return l.fifo.BrowseDelayed(from, budget)
	}
	return nil, record.Due{At: record.Never}
}

// Deduplication reports whether the queue deduplicates, and its counts.
func (q *Queue) Deduplication() (Deduplication, bool) {
	whileQueued := q.queuedRule.Load() != nil
	if q.standIn == nil && whileQueued {
		return q.local.Load().queuedKeys(), true
	}
	if q.standIn == nil {
		return q.deduplication(q.vhost)
	}
	q.vhost.mu.RLock()
	on := q.keyRule != nil || whileQueued
	q.vhost.mu.RUnlock()
	return q.standIn.Deduplication(), on
}

// Deduplication reports whether an exchange deduplicates, and its counts.
func (v *VHost) Deduplication(exchange string) (Deduplication, bool) {
	v.mu.RLock()
	x := v.exchanges[exchange]
	v.mu.RUnlock()
	if x == nil {
		return Deduplication{}, false
	}
	if q := v.Delayed(exchange); q != nil && q.standIn != nil {
		return q.Deduplication()
	}
	return x.deduplication(v)
}

// Meter follows the queue's traffic and length.
func (q *Queue) Meter() *stats.Meter { return q.meter }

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

// Bindings returns all bindings but those that the default exchange implies.
func (v *VHost) Bindings() (all []Binding) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, x := range v.exchanges {
		all = x.appendOutgoing(all)
	}
	return all
}

// BindingsFrom returns an exchange's bindings.
func (v *VHost) BindingsFrom(exchange string) []Binding {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if x := v.exchanges[exchange]; x != nil {
		return x.appendOutgoing(nil)
	}
	return nil
}

func (x *exchangeNode) appendOutgoing(all []Binding) []Binding {
	for _, b := range x.outgoing {
		all = append(all, b.describe())
	}
	return all
}

// BindingsTo returns the bindings that lead to a queue or an exchange.
func (v *VHost) BindingsTo(name string, toExchange bool) (all []Binding) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	if to := v.destination(name, toExchange); to != nil {
		for _, b := range to.incoming {
			all = append(all, b.describe())
		}
	}
	return all
}

// HasBinding reports whether b is there, whatever the order of its arguments.
func (v *VHost) HasBinding(b Binding) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[b.Source]
	return x != nil && x.outgoing[b.id()] != nil
}

// Policies returns the policies and the operator policies.
func (v *VHost) Policies() (all []Policy) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	for _, p := range v.policies {
		all = append(all, p.Policy)
	}
	return all
}
