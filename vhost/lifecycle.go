package vhost

import (
	"maps"
	"slices"

	"github.com/leveret/leveret/vhost/setting"
)

// Settings is what an operator decides about a whole vhost.
type Settings struct {
	DefaultQueueType setting.QueueType // empty if the node's holds
	MaxQueues        int64             // negative for no limit
	Tracing          bool
}

// Configure puts new settings in force. Queues that exist stay as they are.
func (l Locked) Configure(s Settings) { l.vhost.configure(s) }

func (v *VHost) configure(s Settings) {
	v.settings = s
	v.tracing.Store(s.Tracing)
}

// Tracing reports whether publishes and deliveries are to be traced.
func (v *VHost) Tracing() bool { return v.tracing.Load() }

// RemoveTransient is for a single node's vhost that has been restored. What is
// transient in it was stored by a cluster, of which the node was a member.
type RemoveTransient struct{}

func (RemoveTransient) apply(v *VHost, out *Result) error {
	out.removesTransient = true
	for _, q := range v.queues {
		if q.durable {
			continue
		}
		if err := v.removeQueue(q, 0, out); err != nil {
			return err
		}
	}
	transient := slices.DeleteFunc(v.exchangeList(), func(x *exchangeNode) bool { return x.durable })
	v.removeExchanges(transient, out)
	return nil
}

// RepairExchanges gives each exchange that delays or deduplicates the storage
// that a salvage may have lost. Without it, the exchange would do neither.
type RepairExchanges struct{}

func (RepairExchanges) apply(v *VHost, out *Result) error {
	v.reconfigureExchanges(out, everyName)
	return nil
}

func everyName(string) bool { return true }

// Start lets restored queues expire and dead-letter, now that all are there.
func (v *VHost) Start() {
	v.mu.Lock()
	// The standard exchanges were there before the policies.
	v.reconfigureExchanges(&Result{restoring: true}, everyName)
	v.mu.Unlock()
	for _, q := range v.Placed() {
		q.messages.Start()
	}
}

// Close stops every queue, and leaves what is stored.
func (v *VHost) Close() {
	all := v.Placed()
	for _, q := range all {
		q.messages.Close()
	}
	for _, q := range all {
		q.messages.CloseKeys()
	}
}

// Destroy removes all that is in a vhost, which takes no command afterwards.
type Destroy struct{}

func (Destroy) apply(v *VHost, out *Result) error {
	for _, q := range v.queues {
		if err := v.removeQueue(q, 0, out); err != nil {
			return err
		}
	}
	v.removeExchanges(v.exchangeList(), out)
	for name := range v.policies.byName {
		out.store(name.key(), nil)
	}
	v.policies = PolicySet{}
	v.destroyed = true
	return nil
}

// Double returns a vhost in env that accepts and refuses the declarations that
// v would. It has no messages and no bindings. Close it after use.
// No command may be applied to v meanwhile.
func (v *VHost) Double(env *Env) (*VHost, error) {
	// The lock is held only to copy, as opening many queues is slow.
	v.mu.RLock()
	double := New(env, v.name, v.settings)
	policies := v.policies.clone()
	exchanges := v.exchangeList()
	queues := v.queueList()
	v.mu.RUnlock()

	for _, x := range exchanges {
		if err := double.addExchange(x.declared, &Result{restoring: true}); err != nil {
			return nil, err
		}
	}
	for _, q := range queues {
		double.addQueue(q.stored, q.life(), false)
	}
	double.policies = policies
	return double, nil
}

func (v *VHost) queueList() []*Queue { return slices.Clone(v.listed) }

func (v *VHost) exchangeList() []*exchangeNode { return slices.Collect(maps.Values(v.exchanges)) }
