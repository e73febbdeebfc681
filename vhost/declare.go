package vhost

import (
	"cmp"
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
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
	if err := d.complete(v); err != nil {
		return err
	}
	out.Lasting = d.Durable
	v.env.Meters.Churn.Add(stats.QueueDeclared, 1)
	if q := v.queues[d.Name]; q != nil {
		out.Queue = q
		out.Existed = true
		return d.redeclare(q)
	}
	if err := setting.CheckQueue(v.describe("queue", d.Name), d.Arguments); err != nil {
		return err
	}
	if limit := v.settings.MaxQueues; limit >= 0 && int64(len(v.queues)) >= limit {
		return amqp.Errorf(amqp.PreconditionFailed, "cannot declare queue '%s': queue limit in vhost '%s' (%d) is reached", d.Name, v.name, limit)
	}

	stored := storedQueue{name: d.Name, id: int64(v.env.NextQueueID()), autoDelete: d.AutoDelete, arguments: d.Arguments}
	q := v.addQueue(stored, life{durable: d.Durable, owner: d.Owner}, false)
	q.messages.Start()
	q.save(out)
	out.Queue = q
	v.env.Meters.Churn.Add(stats.QueueCreated, 1)
	out.note(v, "queue.created", "name", d.Name, "durable", d.Durable, "auto_delete", d.AutoDelete, "exclusive", d.Exclusive,
		"arguments", d.Arguments, "type", q.kind.Module())
	return nil
}

// complete fills in what the declaration leaves to the broker: the name, the life and the type.
func (d *DeclareQueue) complete(v *VHost) error {
	d.Name = cleanName(d.Name)
	if strings.HasPrefix(d.Name, reservedPrefix) {
		return reservedName("queue", d.Name)
	}
	d.Name = cmp.Or(d.Name, d.GeneratedName)
	serverNamed := d.Name == d.GeneratedName
	asked := setting.Lifetime{Durable: d.Durable, Exclusive: d.Exclusive, AutoDelete: d.AutoDelete, ServerNamed: serverNamed}
	if err := setting.TypeOf(d.Arguments).CheckLifetime(v.describe("queue", d.Name), asked); err != nil {
		return err
	}
	if d.Exclusive {
		d.Durable = false // it cannot outlive its connection
	} else {
		d.Owner = 0
	}
	if _, given := d.Arguments.Get(setting.QueueTypeArgument); !given {
		kind := cmp.Or(v.settings.DefaultQueueType, v.env.DefaultQueueType)
		if !d.Durable || d.AutoDelete || serverNamed {
			kind = setting.Classic
		}
		d.Arguments = d.Arguments.With(setting.QueueTypeArgument, string(kind))
	}
	return nil
}

// redeclare accepts the first arguments as well as the edited ones, so that
// an edit does not lock out a running application.
func (d DeclareQueue) redeclare(q *Queue) error {
	if q.owner != d.Owner {
		return q.errExclusive()
	}
	what := q.String()
	err := cmp.Or(
		setting.SameField(what, "durable", d.Durable, q.durable),
		setting.SameField(what, "auto_delete", d.AutoDelete, q.stored.autoDelete),
	)
	if err != nil {
		return err
	}
	if setting.SameQueue(what, d.Arguments, q.stored.arguments) == nil {
		return nil
	}
	return setting.SameQueue(what, d.Arguments, q.currentArguments())
}

// addQueue is all that loading a queue shares with declaring one, so it judges nothing.
func (v *VHost) addQueue(stored storedQueue, l life, restored bool) *Queue {
	q := &Queue{vhost: v, stored: stored, owner: l.owner, kind: setting.TypeOf(stored.arguments), place: len(v.listed)}
	q.destination = destination{queue: q, durable: l.durable}
	q.meter = v.meters.Queue((*queueParent)(q))
	q.messages = v.env.Node.Open(q, q.resolve(), restored)
	q.messages.Deduplicate(q.KeyRule())

	v.queues[stored.name] = q
	v.listed = append(v.listed, q)
	if q.owner != 0 {
		if v.owned[q.owner] == nil {
			v.owned[q.owner] = map[*Queue]struct{}{}
		}
		v.owned[q.owner][q] = struct{}{}
	}
	return q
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
		return v.NotFound("queue", c.Name)
	}
	edits, err := c.editsOf(q)
	if err != nil {
		return err
	}
	q.stored.edits = edits
	q.reconfigure()
	q.save(out)
	return nil
}

// editsOf returns all the edits that the queue would then have.
func (c EditQueue) editsOf(q *Queue) (amqp.Table, error) {
	if err := q.checkAccess(c.Owner); err != nil {
		return nil, err
	}
	return setting.Edit(q.String(), q.stored.arguments, slices.Clone(q.stored.edits), c.Arguments)
}
