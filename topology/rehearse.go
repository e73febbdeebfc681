package topology

import (
	"cmp"
	"maps"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Rehearse returns what DoAll would, and changes nothing.
func (t *Topology) Rehearse(commands ...Command) error {
	if _, err := t.beginSlow(commands); err != nil {
		return err
	}
	defer t.endSlow()
	return t.rehearse(commands)
}

// rehearse applies commands to a double of the topology, whose queues are
// empty and so need no store. It needs its turn.
func (t *Topology) rehearse(commands []Command) error {
	if len(commands) == 0 {
		return nil
	}
	double := t.doubleWithoutVHosts()
	defer func() {
		for _, h := range double.hosts {
			h.Close()
		}
	}()
	reached := t.reachedBy(commands)
	for name, h := range t.hosts {
		v, err := h.double(&double.env, reached[name])
		if err != nil {
			return err
		}
		double.hosts[name] = &host{VHost: v, settings: h.settings, grants: maps.Clone(h.grants), parameters: maps.Clone(h.parameters)}
	}
	return double.applyAll(&outcome{}, commands...)
}

// double leaves out what is in the vhost, unless that is wanted.
func (h *host) double(env *vhost.Env, withContents bool) (*vhost.VHost, error) {
	if withContents {
		return h.Double(env)
	}
	return vhost.New(env, h.Name(), vhost.Settings{}), nil
}

// doubleWithoutVHosts returns a single node's topology that stores and logs nothing. It needs its turn.
func (t *Topology) doubleWithoutVHosts() *Topology {
	double := newTopology(Options{
		Queues:           &queue.Env{Journal: noJournal{}, Clock: t.options.Queues.Clock, Budget: queue.NewBudget(1)},
		Log:              zerolog.Nop(),
		DefaultQueueType: cmp.Or(t.env.DefaultQueueType, t.options.DefaultQueueType),
		EventVHost:       t.eventVHost,
		StatsInterval:    t.options.StatsInterval,
	})
	double.env.Submit = func(*vhost.VHost, vhost.Command, string) (vhost.Result, error) {
		return vhost.Result{}, nil // a queue that expires meanwhile stays
	}
	double.env.StoresNothing = true
	double.users = maps.Clone(t.users)
	double.globals = maps.Clone(t.globals)
	return double
}

// noJournal stores nothing.
type noJournal struct{}

func (noJournal) Schedule(record.Source)   {}
func (noJournal) Hurry()                   {}
func (noJournal) Atomically(change func()) { change() }
