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
func (v *VHost) Configure(s Settings) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.settings = s
	v.tracing.Store(s.Tracing)
}

// Start lets restored queues expire and dead-letter, now that all are there.
func (v *VHost) Start() error {
	if v.env.Cluster != nil {
		// No id may be drawn outside a command, and none is missing.
		v.mu.Lock()
		defer v.mu.Unlock()
		return RepairExchanges{}.apply(v, &Result{restoring: true})
	}
	if _, err := v.Do(finishRestoring{}); err != nil {
		return err
	}
	queues, _ := v.contents()
	for _, q := range queues {
		q.messages.Start()
	}
	return nil
}

// finishRestoring applies the policies to the standard exchanges, which were
// there before them, and removes what is transient from a node that was in a cluster.
type finishRestoring struct{}

func (finishRestoring) apply(v *VHost, out *Result) error {
	out.leavingCluster = true
	for _, q := range v.queues {
		if !q.durable {
			if err := v.removeQueue(q, 0, out); err != nil {
				return err
			}
		}
	}
	v.removeExchanges(slices.DeleteFunc(slices.Collect(maps.Values(v.exchanges)), func(x *exchangeNode) bool { return x.durable }), out)
	return RepairExchanges{}.apply(v, out)
}

// contents includes the queues that exchanges own.
func (v *VHost) contents() (queues []*Queue, exchanges []*exchangeNode) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	queues = slices.Clone(v.listed)
	for _, s := range v.storages {
		queues = append(queues, s.delayed)
	}
	return queues, slices.Collect(maps.Values(v.exchanges))
}

// Close stops every queue, and leaves what is stored.
func (v *VHost) Close() {
	queues, exchanges := v.contents()
	for _, q := range queues {
		q.messages.Close()
	}
	for _, q := range queues {
		q.closeScreen(v)
	}
	for _, x := range exchanges {
		x.closeScreen(v)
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
	v.removeExchanges(slices.Collect(maps.Values(v.exchanges)), out)
	for name := range v.policies {
		out.store(name.key(), nil)
	}
	clear(v.policies)
	v.destroyed = true
	return nil
}

// Double returns a vhost in env that accepts and refuses the declarations that
// v would. It has no messages and no bindings. Close it after use.
func (v *VHost) Double(env *Env) (*VHost, error) {
	v.mu.RLock()
	defer v.mu.RUnlock()
	double := New(env, v.name, v.settings)
	for _, x := range v.exchanges {
		if err := double.addExchange(x.declared, &Result{restoring: true}); err != nil {
			return nil, err
		}
	}
	for _, q := range v.queues {
		double.addQueue(q.stored, q.durable, q.owner, nil)
	}
	double.policies = maps.Clone(v.policies)
	return double, nil
}
