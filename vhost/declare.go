package vhost

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// DeclareQueue makes a queue, or checks that it is there as described.
type DeclareQueue struct {
	Name string
	// GeneratedName is used if Name is empty, and may have the reserved prefix.
	GeneratedName                  string
	Durable, Exclusive, AutoDelete bool
	Arguments                      amqp.Table
	Owner                          Owner
}

func (d DeclareQueue) apply(v *VHost, out *Result) error {
	if d.Name = cleanName(d.Name); strings.HasPrefix(d.Name, reservedPrefix) {
		return reservedName("queue", d.Name)
	} else if d.Name == "" {
		d.Name = d.GeneratedName
	}
	if err := d.checkStream(v); err != nil {
		return err
	}
	if d.Exclusive {
		d.Durable = false // it cannot outlive its connection
	} else {
		d.Owner = 0
	}
	if _, given := d.Arguments.Get(queueTypeArgument); !given {
		kind := cmp.Or(v.settings.DefaultQueueType, v.env.DefaultQueueType)
		if !d.Durable || d.AutoDelete || d.Name == d.GeneratedName {
			kind = Classic
		}
		d.Arguments = d.Arguments.With(queueTypeArgument, string(kind))
	}
	out.Lasting = d.Durable
	v.env.Meters.Churn.Add(stats.QueueDeclared, 1)
	if out.Queue = v.queues[d.Name]; out.Queue != nil {
		out.Existed = true
		return d.redeclare(out.Queue)
	}
	what := v.describe("queue", d.Name)
	if err := checkArguments(what, d.Arguments); err != nil {
		return err
	}
	if limit := v.settings.MaxQueues; limit >= 0 && int64(len(v.queues)) >= limit {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot declare queue '%s': queue limit in vhost '%s' (%d) is reached", d.Name, v.name, limit)
	}
	stored := storedQueue{name: d.Name, id: int64(v.env.NextQueueID()), autoDelete: d.AutoDelete, arguments: d.Arguments}
	out.Queue = v.addQueue(stored, d.Durable, d.Owner, nil)
	out.Queue.messages.Start()
	out.Queue.save(out)
	v.env.Meters.Churn.Add(stats.QueueCreated, 1)
	out.note(v, "queue.created", "name", d.Name, "durable", d.Durable, "auto_delete", d.AutoDelete, "exclusive", d.Exclusive,
		"arguments", d.Arguments, "type", out.Queue.kind.Module())
	return nil
}

// redeclare accepts the first arguments as well as the edited ones, so that
// an edit does not lock out a running application.
func (d DeclareQueue) redeclare(q *Queue) error {
	if q.owner != d.Owner {
		return q.locked()
	}
	what := q.String()
	err := firstError(sameField(what, "durable", d.Durable, q.durable), sameField(what, "auto_delete", d.AutoDelete, q.stored.autoDelete))
	if err == nil && sameArguments(what, d.Arguments, q.stored.arguments) != nil {
		err = sameArguments(what, d.Arguments, q.currentArguments())
	}
	return err
}

func (v *VHost) addQueue(stored storedQueue, durable bool, owner Owner, lanes []record.LaneState) *Queue {
	q := &Queue{vhost: v, stored: stored, owner: owner, kind: typeOf(stored.arguments)}
	q.meter = v.env.Meters.Sampler.Meter((*metered)(q), v.meters.queues[q.kind])
	q.destination = destination{queue: q, durable: durable}
	q.setUp(v.resolve(q), lanes)
	v.queues[stored.name], q.place, v.listed = q, len(v.listed), append(v.listed, q)
	if owner != 0 {
		if v.owned[owner] == nil {
			v.owned[owner] = map[*Queue]struct{}{}
		}
		v.owned[owner][q] = struct{}{}
	}
	return q
}

func (q *Queue) setUp(settings queue.Settings, lanes []record.LaneState) {
	if env := q.vhost.env; env.Cluster == nil {
		q.messages = q.open(env.Queues, lanes, settings, nil)
	} else {
		q.settings = new(settings)
		q.standIn = env.Cluster.Place(q)
		q.messages = q.standIn
		q.messages.Configure(settings)
	}
}

// configure needs the vhost's lock.
func (q *Queue) configure(settings queue.Settings) {
	if q.messages.Configure(settings); q.standIn != nil {
		q.settings = new(settings)
		if l := q.local.Load(); l != nil {
			l.Configure(settings)
		}
	}
}

func (q *Queue) save(out *Result) {
	if q.vhost.stores(q.durable, out) {
		out.store(queueKind+q.stored.name, withLife(q.stored.fields(), q.durable, q.owner).Encode())
	}
}

// DeleteQueue removes a queue, its messages and its bindings, if it is there.
type DeleteQueue struct {
	Name              string
	IfUnused, IfEmpty bool
	Owner             Owner
}

func (d DeleteQueue) doomed(v *VHost) []*Queue {
	if q := v.queues[cleanName(d.Name)]; q != nil {
		return []*Queue{q}
	}
	return nil
}

func (d DeleteQueue) apply(v *VHost, out *Result) error {
	q := v.queues[cleanName(d.Name)]
	if q == nil {
		out.Lasting = true
		return nil
	}
	out.Existed = true
	if err := q.checkAccess(d.Owner); err != nil {
		return err
	}
	return q.explain(v.removeQueue(q, d.only(), out))
}

func (d DeleteQueue) only() (only queue.Condition) {
	if d.IfUnused {
		only |= queue.IfUnused
	}
	if d.IfEmpty {
		only |= queue.IfEmpty
	}
	return only
}

// DropQueue is the broker's own deletion of a queue. The id keeps it from a successor of the same name.
type DropQueue struct {
	Name string
	ID   int64
	only queue.Condition
}

func (r DropQueue) doomed(v *VHost) []*Queue { return DeleteQueue{Name: r.Name}.doomed(v) }

func (r DropQueue) apply(v *VHost, out *Result) error {
	if q := v.queues[r.Name]; q != nil && q.stored.id == r.ID {
		out.Existed = true
		if err := v.removeQueue(q, r.only, out); !errors.Is(err, queue.ErrInUse) {
			return err
		}
	}
	return nil
}

// ReleaseOwner removes the exclusive queues of a connection that has ended.
type ReleaseOwner struct{ Owner Owner }

func (r ReleaseOwner) doomed(v *VHost) []*Queue { return slices.Collect(maps.Keys(v.owned[r.Owner])) }

func (r ReleaseOwner) apply(v *VHost, out *Result) error {
	for q := range v.owned[r.Owner] {
		if err := v.removeQueue(q, 0, out); err != nil {
			return err
		}
	}
	return nil
}

func (v *VHost) unlist(q *Queue) {
	delete(v.queues, q.stored.name)
	last := len(v.listed) - 1
	v.listed[last].place = q.place
	v.listed[q.place] = v.listed[last]
	v.listed = slices.Delete(v.listed, last, last+1)
}

func (v *VHost) removeQueue(q *Queue, only queue.Condition, out *Result) (err error) {
	if out.Messages, err = q.messages.Delete(only); err != nil {
		return err
	}
	v.unlist(q)
	v.federate(End{Name: q.stored.name}, nil)
	q.configureScreen(v, 0, nil)
	q.meter.Retire()
	v.env.Meters.Churn.Add(stats.QueueDeleted, 1)
	out.note(v, "queue.deleted", "name", q.stored.name, "type", q.kind.Module())
	if delete(v.owned[q.owner], q); len(v.owned[q.owner]) == 0 {
		delete(v.owned, q.owner)
	}
	if v.stores(q.durable, out) {
		out.store(queueKind+q.stored.name, nil)
	}
	v.removeExchanges(v.removeIncoming(&q.destination, out), out)
	return nil
}
