package vhost

import (
	"crypto/sha256"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/exchange"
)

// Binding leads from an exchange to a queue or another exchange.
type Binding struct {
	Source, Destination string
	ToExchange          bool
	Key                 string
	Arguments           amqp.Table
}

// id is equal for bindings that differ at most in the order of their arguments.
func (b *Binding) id() string {
	identity := amqp.Table{
		{Value: b.Source}, {Value: b.Destination}, {Value: b.ToExchange}, {Value: b.Key}, {Value: b.Arguments.Sorted()},
	}
	sum := sha256.Sum256(identity.Append(nil))
	return string(sum[:])
}

func (b *Binding) destinationKind() string {
	if b.ToExchange {
		return "exchange"
	}
	return "queue"
}

// destination is what a binding leads to: one of queue and exchange.
type destination struct {
	queue    *Queue
	exchange *exchangeNode
	durable  bool
	incoming []*binding
	screen   *screen // nil if it has never deduplicated
}

type binding struct {
	id, key   string
	arguments amqp.Table
	from      *exchangeNode
	to        *destination
	place     int // in to.incoming
	handle    *exchange.Binding[*destination]
}

func (b *binding) durable() bool { return b.from.durable && b.to.durable }

func (b *binding) describe() Binding {
	d := Binding{Source: b.from.declared.Name, ToExchange: b.to.exchange != nil, Key: b.key, Arguments: b.arguments}
	if d.ToExchange {
		d.Destination = b.to.exchange.declared.Name
	} else {
		d.Destination = b.to.queue.Name()
	}
	return d
}

// Bind adds a binding, unless it is there.
type Bind struct {
	Binding
	Owner Owner
}

func (c Bind) apply(v *VHost, out *Result) error {
	from, to, err := v.ends(&c.Binding, c.Owner)
	switch {
	case err != nil:
		return err
	case from == nil:
		return v.notFound("exchange", c.Source)
	case to == nil:
		return v.notFound(c.destinationKind(), c.Destination)
	case c.ToExchange && from.declared.routing() == "x-local-random":
		return amqp.Errorf(amqp.PreconditionFailed, "Destination not found: an x-local-random exchange binds only to queues")
	}
	out.Lasting = from.durable && to.durable
	out.Existed = from.outgoing[c.id()] != nil
	if out.Existed {
		return nil
	}
	b, err := v.addBinding(c.Binding, from, to)
	if err != nil {
		return err
	}
	if v.stores(b.durable(), out) {
		out.store(bindingKind+b.id, c.fields().Encode())
	}
	from.reclaim(out)
	out.noteBinding(v, "binding.created", b)
	return nil
}

// addBinding is all that loading a binding shares with asking for one, so it judges nothing.
func (v *VHost) addBinding(c Binding, from *exchangeNode, to *destination) (_ *binding, err error) {
	b := &binding{id: c.id(), key: c.Key, arguments: c.Arguments, from: from, to: to}
	// The hash exchanges place a destination by this name, so it must never change.
	name := "q:" + c.Destination
	if c.ToExchange {
		name = "e:" + c.Destination
	}
	if b.handle, err = from.table.Bind(c.Key, c.Arguments, name, to); err != nil {
		return nil, err
	}
	if from.outgoing == nil {
		from.outgoing = map[string]*binding{}
	}
	from.outgoing[b.id], b.place, to.incoming = b, len(to.incoming), append(to.incoming, b)
	v.bindings++
	from.noteRebinding(b, true)
	if c.Source == EventExchange {
		v.env.eventBindings.Add(1)
	}
	return b, nil
}

// Unbind removes a binding, if it is there.
type Unbind Bind

func (c Unbind) apply(v *VHost, out *Result) error {
	from, to, err := v.ends(&c.Binding, c.Owner)
	if err != nil || from == nil || to == nil {
		return err
	}
	out.Lasting = from.durable && to.durable
	b := from.outgoing[c.id()]
	if out.Existed = b != nil; out.Existed && v.removeBinding(b, out) {
		v.removeExchanges([]*exchangeNode{from}, out)
	}
	return nil
}

// ends cleans b's names and looks them up. What is missing is nil.
func (v *VHost) ends(b *Binding, owner Owner) (from *exchangeNode, to *destination, err error) {
	b.Source, b.Destination = cleanName(b.Source), cleanName(b.Destination)
	if b.Source == "" || b.ToExchange && b.Destination == "" {
		return nil, nil, errDefaultExchange
	}
	from, to = v.exchanges[b.Source], v.destination(b.Destination, b.ToExchange)
	if from != nil && to != nil && to.queue != nil {
		err = to.queue.checkAccess(owner)
	}
	return from, to, err
}

func (v *VHost) destination(name string, isExchange bool) *destination {
	if x := v.exchanges[name]; isExchange && x != nil {
		return &x.destination
	} else if q := v.queues[name]; !isExchange && q != nil {
		return &q.destination
	}
	return nil
}

// removeBinding reports whether the source is an auto-delete exchange that must now go.
func (v *VHost) removeBinding(b *binding, out *Result) (abandoned bool) {
	if b.from.declared.Name == EventExchange {
		v.env.eventBindings.Add(-1)
	}
	out.noteBinding(v, "binding.deleted", b)
	b.from.noteRebinding(b, false)
	b.from.table.Unbind(b.handle)
	delete(b.from.outgoing, b.id)
	v.bindings--
	incoming, last := b.to.incoming, len(b.to.incoming)-1
	incoming[b.place] = incoming[last]
	incoming[b.place].place, incoming[last], b.to.incoming = b.place, nil, incoming[:last]
	if v.stores(b.durable(), out) {
		out.store(bindingKind+b.id, nil)
	}
	return b.from.declared.AutoDelete && len(b.from.outgoing) == 0 && v.abandon(b.from, out)
}

func (v *VHost) removeIncoming(d *destination, out *Result) (abandoned []*exchangeNode) {
	for len(d.incoming) > 0 {
		if b := d.incoming[len(d.incoming)-1]; v.removeBinding(b, out) {
			abandoned = append(abandoned, b.from)
		}
	}
	return abandoned
}
