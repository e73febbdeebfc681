package vhost

import (
	"crypto/sha256"
	"slices"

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

// bindingID is equal for bindings that differ at most in the order of their arguments.
type bindingID [sha256.Size]byte

func (b *Binding) id() bindingID {
	const framing = 32
	identity := make([]byte, 0, framing+len(b.Source)+len(b.Destination)+len(b.Key))
	identity = amqp.AppendField(identity, "", b.Source)
	identity = amqp.AppendField(identity, "", b.Destination)
	identity = amqp.AppendField(identity, "", b.ToExchange)
	identity = amqp.AppendField(identity, "", b.Key)
	identity = amqp.AppendField(identity, "", b.Arguments.Sorted())
	return sha256.Sum256(identity)
}

func (id bindingID) storedKey() string { return bindingKind + string(id[:]) }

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
}

// A binding is 48 bytes, as a vhost may have millions. So its id is worked out when it is needed.
type binding struct {
	// These never change, and need no lock.
	key       string
	arguments *amqp.Table // nil for none
	from      *exchangeNode
	to        *destination

	place  int32 // in to.incoming
	handle exchange.Handle
}

func (b *binding) id() bindingID {
	d := b.describe()
	return d.id()
}

func (b *binding) durable() bool { return b.from.durable && b.to.durable }

func (b *binding) describe() Binding {
	d := Binding{Source: b.from.declared.Name, ToExchange: b.to.exchange != nil, Key: b.key}
	if b.arguments != nil {
		d.Arguments = *b.arguments
	}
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
		return v.NotFound("exchange", c.Source)
	case to == nil:
		return v.NotFound(c.destinationKind(), c.Destination)
	case c.ToExchange && from.declared.routing() == "x-local-random":
		return amqp.Errorf(amqp.PreconditionFailed, "Destination not found: an x-local-random exchange binds only to queues")
	}
	out.Lasting = from.durable && to.durable
	id := c.id()
	out.Existed = from.outgoing.find(id) != nil
	if out.Existed {
		return nil
	}
	b, err := v.addBinding(id, c.Binding, from, to)
	if err != nil {
		return err
	}
	if v.stores(b.durable(), out) {
		out.store(id.storedKey(), c.fields().Encode())
	}
	from.reclaim(out)
	out.noteBinding(v, "binding.created", b)
	return nil
}

// addBinding is all that loading a binding shares with asking for one, so it judges nothing.
func (v *VHost) addBinding(id bindingID, c Binding, from *exchangeNode, to *destination) (*binding, error) {
	b := &binding{key: c.Key, from: from, to: to}
	if len(c.Arguments) > 0 {
		b.arguments = new(c.Arguments)
	}
	// The hash exchanges place a destination by this name, so it must never change.
	name := "q:" + c.Destination
	if c.ToExchange {
		name = "e:" + c.Destination
	}
	if err := from.table.Bind(&b.handle, c.Key, c.Arguments, name, to); err != nil {
		return nil, err
	}
	from.outgoing.add(id, b)
	b.place = int32(len(to.incoming))
	to.incoming = append(to.incoming, b)
	v.bindingCount++
	from.noteRebinding(id, b, true)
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
	b := from.outgoing.find(c.id())
	if b == nil {
		return nil
	}
	out.Existed = true
	if abandoned := v.removeBinding(b, out); abandoned {
		v.removeExchanges([]*exchangeNode{from}, out)
	}
	return nil
}

// ends cleans b's names and looks them up. What is missing is nil.
func (v *VHost) ends(b *Binding, owner Owner) (from *exchangeNode, to *destination, err error) {
	b.Source = cleanName(b.Source)
	b.Destination = cleanName(b.Destination)
	if b.Source == "" || b.ToExchange && b.Destination == "" {
		return nil, nil, errDefaultExchange
	}
	from = v.exchanges[b.Source]
	to = v.destination(b.Destination, b.ToExchange)
	if from != nil && to != nil && to.queue != nil {
		err = to.queue.checkAccess(owner)
	}
	return from, to, err
}

// destination returns nil for what is not there.
func (v *VHost) destination(name string, isExchange bool) *destination {
	if x := v.exchanges[name]; isExchange && x != nil {
		return &x.destination
	}
	if q := v.queues[name]; !isExchange && q != nil {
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
	id := b.id()
	b.from.noteRebinding(id, b, false)
	b.from.table.Unbind(&b.handle, b.key, b.to)
	b.from.outgoing.remove(id, b)
	v.bindingCount--
	b.to.unlist(b)
	if v.stores(b.durable(), out) {
		out.store(id.storedKey(), nil)
	}
	if !b.from.declared.AutoDelete || b.from.outgoing.len() > 0 {
		return false
	}
	return v.abandon(b.from, out)
}

// unlist puts the last of the incoming bindings in the place of b.
func (d *destination) unlist(b *binding) {
	last := len(d.incoming) - 1
	d.incoming[last].place = b.place
	d.incoming[b.place] = d.incoming[last]
	d.incoming = slices.Delete(d.incoming, last, last+1)
	if last == 0 {
		d.incoming = nil
	}
}

// removeIncoming returns the auto-delete exchanges that must now go.
func (v *VHost) removeIncoming(d *destination, out *Result) (abandoned []*exchangeNode) {
	out.expect(len(d.incoming))
	for len(d.incoming) > 0 {
		b := d.incoming[len(d.incoming)-1]
		if mustGo := v.removeBinding(b, out); mustGo {
			abandoned = append(abandoned, b.from)
		}
	}
	return abandoned
}
