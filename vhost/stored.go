package vhost

import (
	"errors"
	"fmt"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/definition"
)

// A stored key starts with its kind. In this order, each piece is restored
// after all that it needs.
const (
	storageKind  = "0"
	policyKind   = "1"
	exchangeKind = "2"
	queueKind    = "3"
	bindingKind  = "4"
)

func (d *DeclareExchange) fields() definition.Fields {
	return definition.Fields{
		"name": &d.Name, "type": &d.Type, "auto-delete": &d.AutoDelete, "internal": &d.Internal, "arguments": &d.Arguments,
	}
}

// storedQueue is a queue's declaration and what has become of it.
type storedQueue struct {
	name       string
	id         int64
	autoDelete bool
	arguments  amqp.Table // as declared, with the type that the queue got
	edits      amqp.Table // a void value takes an argument away
}

func (s *storedQueue) fields() definition.Fields {
	return definition.Fields{
		"name": &s.name, "id": &s.id, "auto-delete": &s.autoDelete, "arguments": &s.arguments, "edits": &s.edits,
	}
}

func (b *Binding) fields() definition.Fields {
	return definition.Fields{
		"source": &b.Source, "destination": &b.Destination, "to-exchange": &b.ToExchange, "key": &b.Key, "arguments": &b.Arguments,
	}
}

func (p *Policy) fields() definition.Fields {
	return definition.Fields{
		"name": &p.Name, "operator": &p.Operator, "pattern": &p.Pattern, "apply-to": &p.ApplyTo,
		"priority": &p.Priority, "definition": &p.Definition,
	}
}

func (n policyName) key() string {
	if n.operator {
		return policyKind + "o" + n.name
	}
	return policyKind + "p" + n.name
}

// life is how long a queue or an exchange lives. It is stored only of what is transient, and so only by a cluster.
type life struct {
	durable bool
	owner   Owner
}

func (q *Queue) life() life { return life{durable: q.durable, owner: q.owner} }

func (l life) encodeWith(f definition.Fields) []byte {
	if !l.durable {
		f["transient"] = new(true)
		f["owner"] = new(int64(l.owner))
	}
	return f.Encode()
}

func decodeWithLife(f definition.Fields, value []byte) (life, error) {
	var transient bool
	var owner int64
	f["transient"] = &transient
	f["owner"] = &owner
	err := f.Decode(value)
	return life{durable: !transient, owner: Owner(owner)}, err
}

func (q *Queue) save(out *Result) {
	if q.vhost.stores(q.durable, out) {
		out.store(queueKind+q.Name(), q.life().encodeWith(q.stored.fields()))
	}
}

func (v *VHost) saveExchange(d *DeclareExchange, out *Result) {
	if v.stores(d.Durable, out) {
		out.store(exchangeKind+d.Name, life{durable: d.Durable}.encodeWith(d.fields()))
	}
}

func (p *policy) save(out *Result) {
	out.store(policyName{p.Name, p.Operator}.key(), p.fields().Encode())
}

// save leaves out what the first release would refuse, unless it is needed.
func (s *storage) save(out *Result) {
	if !s.queue.durable {
		return
	}
	fields := definition.Fields{"exchange": &s.exchange, "id": &s.id}
	if s.abandoned {
		fields["abandoned"] = &s.abandoned
	}
	if round := s.round.Load(); round > 0 {
		fields["round"] = &round
	}
	out.Lasting = true
	out.store(storageKind+s.exchange, fields.Encode())
}

// Restore brings back a Change that was stored. Call it in order of key.
// What was accepted once is not judged again: it fails only for what cannot be read.
func (v *VHost) Restore(key string, value []byte) error {
	v.mu.Lock()
	defer v.mu.Unlock()
	if err := v.restore(key, value); err != nil {
		return fmt.Errorf("vhost %q cannot restore %q: %w", v.name, key, err)
	}
	return nil
}

func (v *VHost) restore(key string, value []byte) error {
	switch key[:min(len(key), 1)] {
	case storageKind:
		return v.restoreStorage(value)
	case policyKind:
		return v.restorePolicy(value)
	case exchangeKind:
		return v.restoreExchange(value)
	case queueKind:
		return v.restoreQueue(value)
	case bindingKind:
		return v.restoreBinding(value)
	}
	return errors.New("its kind is unknown")
}

func (v *VHost) restoreStorage(value []byte) error {
	s := new(storage)
	var round int64
	fields := definition.Fields{"exchange": &s.exchange, "id": &s.id, "abandoned": &s.abandoned, "round": &round}
	if err := fields.Decode(value); err != nil {
		return err
	}
	s.round.Store(round)
	v.addStorage(s, true, true)
	return nil
}

// restorePolicy puts nothing in force, as a later one may overrule it.
func (v *VHost) restorePolicy(value []byte) error {
	var p Policy
	if err := p.fields().Decode(value); err != nil {
		return err
	}
	return v.policies.Add(p)
}

func (v *VHost) restoreExchange(value []byte) error {
	var d DeclareExchange
	l, err := decodeWithLife(d.fields(), value)
	if err != nil {
		return err
	}
	d.Durable = l.durable
	return v.addExchange(d, &Result{restoring: true})
}

func (v *VHost) restoreQueue(value []byte) error {
	var stored storedQueue
	l, err := decodeWithLife(stored.fields(), value)
	if err != nil {
		return err
	}
	v.addQueue(stored, l, true)
	return nil
}

func (v *VHost) restoreBinding(value []byte) error {
	var b Binding
	if err := b.fields().Decode(value); err != nil {
		return err
	}
	from := v.exchanges[b.Source]
	if from == nil {
		return v.NotFound("exchange", b.Source)
	}
	to := v.destination(b.Destination, b.ToExchange)
	if to == nil {
		return v.NotFound(b.destinationKind(), b.Destination)
	}
	_, err := v.addBinding(b.id(), b, from, to)
	return err
}
