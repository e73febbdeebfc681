package topology

import (
	"cmp"
	"maps"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// rehearse applies commands to a double of the topology, whose queues are
// empty and so need no store. t.order must be held.
func (t *Topology) rehearse(commands []Command) (err error) {
	if len(commands) == 0 {
		return nil
	}
	o := t.options
	o.Log, o.Queues = zerolog.Nop(), &queue.Env{Journal: noJournal{}, Clock: o.Queues.Clock, Budget: queue.NewBudget(1)}
	o.Cluster, o.DefaultQueueType, o.EventVHost = nil, cmp.Or(t.env.DefaultQueueType, o.DefaultQueueType), t.eventVHost
	o.IsOfFirstRelease, o.RaiseFormat = nil, nil
	double := newTopology(o)
	double.env.Submit = func(*vhost.VHost, vhost.Command, string) (vhost.Result, error) {
		return vhost.Result{}, nil // a queue that expires meanwhile stays
	}
	double.users, double.globals = maps.Clone(t.users), maps.Clone(t.globals)
	defer func() {
		for _, h := range double.hosts {
			h.Close()
		}
	}()
	for name, h := range t.hosts {
		copied := &host{settings: h.settings, grants: maps.Clone(h.grants), parameters: maps.Clone(h.parameters)}
		if copied.VHost, err = h.Double(&double.env); err != nil {
			return err
		}
		double.hosts[name] = copied
	}
	return double.applyAll(&outcome{}, commands...)
}

// noJournal stores nothing.
type noJournal struct{}

func (noJournal) Schedule(record.Source)   {}
func (noJournal) Hurry()                   {}
func (noJournal) Atomically(change func()) { change() }
