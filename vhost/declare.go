package vhost

import (
	"cmp"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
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
	if _, given := d.Arguments.Get(setting.QueueTypeArgument); !given {
		kind := cmp.Or(v.settings.DefaultQueueType, v.env.DefaultQueueType)
		if !d.Durable || d.AutoDelete || d.Name == d.GeneratedName {
			kind = setting.Classic
		}
		d.Arguments = d.Arguments.With(setting.QueueTypeArgument, string(kind))
	}
	out.Lasting = d.Durable
	v.env.Meters.Churn.Add(stats.QueueDeclared, 1)
	if out.Queue = v.queues[d.Name]; out.Queue != nil {
		out.Existed = true
		return d.redeclare(out.Queue)
	}
	what := v.describe("queue", d.Name)
	if err := setting.CheckQueue(what, d.Arguments); err != nil {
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
	err := cmp.Or(setting.SameField(what, "durable", d.Durable, q.durable), setting.SameField(what, "auto_delete", d.AutoDelete, q.stored.autoDelete))
	if err == nil && setting.SameQueue(what, d.Arguments, q.stored.arguments) != nil {
		err = setting.SameQueue(what, d.Arguments, q.currentArguments())
	}
	return err
}

func (v *VHost) addQueue(stored storedQueue, durable bool, owner Owner, lanes []record.LaneState) *Queue {
	q := &Queue{vhost: v, stored: stored, owner: owner, kind: setting.TypeOf(stored.arguments)}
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

func (q *Queue) save(out *Result) {
	if q.vhost.stores(q.durable, out) {
		out.store(queueKind+q.stored.name, withLife(q.stored.fields(), q.durable, q.owner).Encode())
	}
}

// EditQueue changes a queue's arguments in place. A void value takes one away.
type EditQueue struct {
	Name      string
	Arguments amqp.Table
	Owner     Owner
}

func (c EditQueue) apply(v *VHost, out *Result) error {
	q := v.queues[c.Name]
	if q == nil {
		return v.notFound("queue", c.Name)
	}
	if err := q.checkAccess(c.Owner); err != nil {
		return err
	}
	edits, err := setting.Edit(q.String(), q.stored.arguments, q.stored.edits, c.Arguments)
	if err != nil {
		return err
	}
	q.stored.edits = edits
	q.configure(v.resolve(q))
	q.save(out)
	return nil
}
