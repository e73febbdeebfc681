package vhost

import (
	"errors"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// Messages that wait in an exchange are a use of it. So an auto-delete exchange
// that loses its last binding is only abandoned, and goes when its storage is
// empty, as a queue expires. In a cluster only that storage's leader can tell,
// so there a deletion if unused is its verdict too.

// abandon is for an auto-delete exchange with no binding left. It reports whether that goes now.
func (v *VHost) abandon(x *exchangeNode, out *Result) (goes bool) {
	s := v.storages[x.declared.Name]
	if s == nil || v.env.AsFirstRelease() {
		return true
	}
	if v.env.Cluster == nil && s.deleteIf(queue.IfEmpty) == nil {
		return true
	}
	v.env.RaiseFormat()
	s.setAbandoned(true, out)
	return false
}

// reclaim is for an exchange that has got a binding.
func (x *exchangeNode) reclaim(out *Result) {
	if x.storage != nil && x.storage.abandoned {
		x.storage.setAbandoned(false, out)
	}
}

func (s *exchangeStorage) setAbandoned(abandoned bool, out *Result) {
	s.abandoned = abandoned
	s.delayed.configure(s.settings())
	if s.delayed.durable {
		out.store(storageKind+s.exchange, s.encode())
	}
}

// deleteIf is for a single node, where it judges and deletes in one step. The exchange must then go too.
func (s *exchangeStorage) deleteIf(only queue.Condition) error {
	s.delayed.goesAsEmpty.Store(true)
	_, err := s.delayed.messages.Delete(only)
	s.deleted = err == nil
	return s.delayed.explain(err)
}

// DropExchange deletes an exchange whose storage has been found empty. The id is the storage's.
type DropExchange struct {
	Name string
	ID   int64
	only queue.Condition
}

func (d DropExchange) apply(v *VHost, out *Result) error {
	x := v.exchanges[d.Name]
	if x == nil || x.storage == nil || x.storage.id != d.ID {
		return nil
	}
	if v.env.Cluster == nil && x.storage.deleteIf(d.only) != nil {
		return nil // it has been bound, or sent a message, since
	}
	x.storage.delayed.goesAsEmpty.Store(true)
	if len(x.outgoing) == 0 {
		out.Existed = true
		v.removeExchanges([]*exchangeNode{x}, out)
		return nil
	}
	// A binding has come since the verdict, which is final for the storage alone.
	v.removeStorage(x, out)
	v.configureExchange(x, out)
	return nil
}

// deleteUnusedInCluster has the storage's leader judge whether messages wait.
func (v *VHost) deleteUnusedInCluster(d DeleteExchange, by string) (Result, error) {
	name := cleanName(d.Name)
	q := v.Delayed(name)
	if q == nil || v.hasBindingsFrom(name) || strings.HasPrefix(name, reservedPrefix) {
		return v.env.Submit(v, d, by)
	}
	if _, err := q.standIn.Deletable(queue.IfEmpty); err != nil && !errors.Is(err, queue.ErrDeleted) {
		return Result{}, q.explain(err)
	}
	if v.env.Cluster.Outdated() {
		return v.env.Submit(v, d, by)
	}
	out, err := v.env.Submit(v, q.Drop(queue.IfEmpty), by)
	if err == nil && v.hasBindingsFrom(name) {
		return out, v.exchangeInUse(name)
	}
	out.Existed = true // the storage's leader may have been the quicker to delete it
	return out, err
}

func (v *VHost) hasBindingsFrom(exchange string) bool {
	v.mu.RLock()
	defer v.mu.RUnlock()
	x := v.exchanges[exchange]
	return x != nil && len(x.outgoing) > 0
}

func (v *VHost) exchangeInUse(name string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "%s in use: it has bindings, and if-unused was set", v.describe("exchange", name))
}
