package view

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/cluster"
	"github.com/leveret/leveret/mgmt/internal/object"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost"
)

// queueRow looks at each side of a queue at most once, and only for a field that needs it.
type queueRow struct {
	*View
	*vhost.Queue
	lazyInfo    lazy[vhost.QueueInfo]
	lazyStatus  lazy[queue.Status]
	lazyOnDisk  lazy[queue.DiskTallies]
	traffic     lazy[*reading]
	oldest      lazy[int64]
	whereabouts lazy[cluster.Whereabouts]
	described   lazy[[]Object] // its consumers
}

// lazy is a value that is looked up when it is first needed.
type lazy[T any] struct {
	value T
	known bool
}

func (l *lazy[T]) get(look func() T) *T {
	if !l.known {
		l.value = look()
		l.known = true
	}
	return &l.value
}

func (r *queueRow) info() *vhost.QueueInfo     { return r.lazyInfo.get(r.Info) }
func (r *queueRow) status() *queue.Status      { return r.lazyStatus.get(r.Status) }
func (r *queueRow) onDisk() *queue.DiskTallies { return r.lazyOnDisk.get(r.DiskTallies) }
func (r *queueRow) meter() *reading {
	return *r.traffic.get(func() *reading { return read(r.Meter()) })
}

// Queue is a queue as a list shows it, with any detail that the request's columns name.
func (v *View) Queue(q *vhost.Queue) Object { return v.queue(q, false) }

// QueueDetail adds what takes a look at every channel, or a read from the disk.
func (v *View) QueueDetail(q *vhost.Queue) Object { return v.queue(q, true) }

func (v *View) queue(q *vhost.Queue, detailed bool) (o Object) {
	fields := queueFields
	if v.columns == nil && !detailed {
		fields = listedQueueFields
	}
	if v.columns == nil {
		o = make(Object, 0, 2*len(fields))
	}
	row := &queueRow{View: v, Queue: q}
	for _, f := range fields {
		if _, named := v.columns[f.name]; named || v.columns == nil {
			if value := f.of(row); value != (absent{}) {
				o = append(o, f.name, value)
			}
		}
	}
	return o
}

// QueueField returns what reads one field, such as "messages_details.rate", and nothing else.
func (v *View) QueueField(field string) func(*vhost.Queue) any {
	of := numberOf(lengths, field)
	if inner, isTraffic := strings.CutPrefix(field, "message_stats."); isTraffic {
		of = numberOf(queueTraffic, inner)
	}
	path := strings.Split(field, ".")
	if of != nil && len(path) > 1 {
		return func(q *vhost.Queue) any { return of(q.Meter()) }
	}
	i := slices.IndexFunc(queueFields, func(f queueField) bool { return f.name == path[0] })
	if i < 0 {
		return func(*vhost.Queue) any { return nil }
	}
	var row queueRow // one for all queues, to spare an allocation for each
	return func(q *vhost.Queue) any {
		row = queueRow{View: v, Queue: q}
		if value := queueFields[i].of(&row); value != (absent{}) {
			return object.Lookup(value, path[1:])
		}
		return nil
	}
}

func policyName(p *vhost.Policy) any {
	if p == nil {
		return nil
	}
	return p.Name
}

// effectiveDefinition lays the operator policy over the policy. Of two limits, the lower holds.
func effectiveDefinition(info vhost.QueueInfo) (merged amqp.Table) {
	if info.Policy != nil {
		merged = info.Policy.Definition
	}
	if info.OperatorPolicy == nil {
		return merged
	}
	for _, field := range info.OperatorPolicy.Definition {
		value, _ := merged.Get(field.Name)
		own, isLimit := amqp.Integer(value)
		limit, _ := amqp.Integer(field.Value)
		ownHolds := isLimit && own >= 0 && (limit < 0 || own <= limit) // a negative limit is none
		if !ownHolds {
			merged = merged.With(field.Name, field.Value)
		}
	}
	return merged
}

func (v *View) owner(id vhost.Owner) (c session.Connection, open bool) {
	if id != 0 && v.owners == nil {
		v.owners = map[vhost.Owner]session.Connection{}
		for _, c := range v.hub.Connections() {
			v.owners[c.ID()] = c
		}
	}
	c, open = v.owners[id]
	return c, open
}

func (v *View) consumersOf(q *vhost.Queue) []Consumer {
	if v.consumers == nil && q.Status().Consumers > 0 {
		v.consumers = map[*vhost.Queue][]Consumer{}
		for _, c := range Consumers(Channels(v.hub.Connections())) {
			v.consumers[c.Queue] = append(v.consumers[c.Queue], c)
		}
	}
	return v.consumers[q]
}
