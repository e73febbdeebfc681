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

// withLife adds the fields of what is transient, which only a cluster stores.
func withLife(f definition.Fields, durable bool, owner Owner) definition.Fields {
	if !durable {
		f["transient"], f["owner"] = new(true), new(int64(owner))
	}
	return f
}

func decodeWithLife(f definition.Fields, value []byte) (durable bool, _ Owner, err error) {
	var transient bool
	var owner int64
	f["transient"], f["owner"] = &transient, &owner
	err = f.Decode(value)
	return !transient, Owner(owner), err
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
		s, err := decodeStorage(value)
		if err != nil {
			return err
		}
		v.addStorage(s, true, v.env.Queues.Store.Lanes(uint64(s.id)))
		return nil
	case policyKind:
		var p Policy
		if err := p.fields().Decode(value); err != nil {
			return err
		}
		_, _, err := v.addPolicy(p) // it acts once all are there, as a later one may overrule it
		return err
	case exchangeKind:
		var d DeclareExchange
		var err error
		if d.Durable, _, err = decodeWithLife(d.fields(), value); err != nil {
			return err
		}
		return v.addExchange(d, &Result{restoring: true})
	case queueKind:
		var s storedQueue
		durable, owner, err := decodeWithLife(s.fields(), value)
		if err != nil {
			return err
		}
		v.addQueue(s, durable, owner, v.env.Queues.Store.Lanes(uint64(s.id)))
		return nil
	case bindingKind:
		var b Binding
		if err := b.fields().Decode(value); err != nil {
			return err
		}
		return v.restoreBinding(b)
	}
	return errors.New("its kind is unknown")
}

func (v *VHost) restoreBinding(b Binding) error {
	from, to := v.exchanges[b.Source], v.destination(b.Destination, b.ToExchange)
	if from == nil {
		return v.notFound("exchange", b.Source)
	}
	if to == nil {
		return v.notFound(b.destinationKind(), b.Destination)
	}
	_, err := v.addBinding(b, from, to)
	return err
}
