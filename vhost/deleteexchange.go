package vhost

import (
	"errors"
	"strings"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// Messages that wait in an exchange are a use of it. So an auto-delete exchange
// that loses its last binding is only abandoned, and goes when its storage is
// empty, as a queue expires. A command can tell that of a local storage. One behind
// a proxy is judged by its leader, and a DropExchange then acts on the verdict.
//
// A bind or a declaration can come between the two. The exchange then stays, with
// its storage and so its deduplication keys. A verdict therefore holds for one
// round: the storage takes no message while that lasts, and it ends when the
// DropExchange finds the exchange in use.

// Round returns how many verdicts on an exchange's storage have been overturned. It needs no lock.
func (q *Queue) Round() int64 {
	if !q.IsStorage() {
		return 0
	}
	return q.storage.round.Load()
}

// DeleteExchange removes an exchange and its bindings, if it is there.
type DeleteExchange struct {
	Name     string
	IfUnused bool
}

func (d DeleteExchange) submit(v *VHost, by string) (Result, error) {
	name := cleanName(d.Name)
	if d.IfUnused && v.env.Node.AtFirstLevel() {
		if err := v.judgeAtFirstLevel(name); err != nil {
			return Result{}, err
		}
	}
	out, err := v.env.Submit(v, d, by)
	if !errors.Is(err, backend.ErrUnjudged) {
		return out, err
	}
	q := v.Delayed(name)
	if q == nil {
		return Result{}, nil // another has deleted it since
	}
	out, err = q.judgeAndDrop(queue.IfEmpty, by)
	if err == nil && v.Delayed(name) == q {
		return Result{}, v.errExchangeInUse(name)
	}
	return out, err
}

// judgeAtFirstLevel asks beforehand, as there the command deletes whatever waits. It takes the lock.
func (v *VHost) judgeAtFirstLevel(exchange string) error {
	q := v.Delayed(exchange)
	if q == nil {
		return nil
	}
	if _, bindings := v.BindingsAt(End{Name: exchange, IsExchange: true}, true, 0); bindings > 0 {
		return v.errExchangeInUse(exchange)
	}
	_, err := q.Deletable(queue.IfEmpty)
	return err
}

func (d DeleteExchange) apply(v *VHost, out *Result) error {
	name := cleanName(d.Name)
	x := v.exchanges[name]
	switch {
	case name == "":
		return errDefaultExchange
	case strings.HasPrefix(name, reservedPrefix):
		return amqp.Errorf(amqp.AccessRefused, "deletion of system %s not allowed", v.describe("exchange", name))
	case x == nil:
		out.Lasting = true
		return nil
	case d.IfUnused && x.outgoing.len() > 0:
		return v.errExchangeInUse(name)
	}
	if d.IfUnused && x.storage != nil {
		err := x.storage.deleteIf(queue.IfEmpty)
		wasJudgedBeforehand := errors.Is(err, backend.ErrUnjudged) && v.env.AsFirstRelease()
		if err != nil && !wasJudgedBeforehand {
			return err
		}
	}
	out.Existed = true
	v.removeExchanges([]*exchangeNode{x}, out)
	return nil
}

func (v *VHost) errExchangeInUse(name string) error {
	return amqp.Errorf(amqp.PreconditionFailed, "%s in use: it has bindings, and if-unused was set", v.describe("exchange", name))
}

// deleteIf judges and deletes in one step, or fails with backend.ErrUnjudged. After it, the exchange must go too.
func (s *storage) deleteIf(only queue.Condition) error {
	s.queue.deletedAsEmpty.Store(true)
	_, err := s.queue.messages.Delete(only)
	s.queue.deletedAsEmpty.Store(err == nil)
	return s.queue.WithReplyCode(err)
}

// abandon is for an auto-delete exchange with no binding left. It reports whether that goes now.
func (v *VHost) abandon(x *exchangeNode, out *Result) (goes bool) {
	s := v.storages[x.declared.Name]
	if s == nil || v.env.AsFirstRelease() {
		return true
	}
	if err := s.deleteIf(queue.IfEmpty); err == nil {
		return true
	}
	v.env.RaiseFormat()
	s.setAbandoned(true, out)
	return false
}

// reclaim is for an exchange that has been bound or declared again.
func (x *exchangeNode) reclaim(out *Result) {
	if x.storage != nil && x.storage.abandoned {
		x.storage.setAbandoned(false, out)
	}
}

func (s *storage) setAbandoned(abandoned bool, out *Result) {
	s.abandoned = abandoned
	s.queue.messages.Configure(s.settings())
	s.save(out)
}

// DropExchange deletes an exchange whose storage has been found empty. The id is the storage's.
type DropExchange struct {
	Name string
	ID   int64
	// Asked says that a client wants it deleted if unused. Otherwise it was abandoned.
	Asked bool
	// Round is that of the verdict, or an earlier one.
	Round int64 `cbor:",omitempty"`
	// only is as in DropQueue.
	only queue.Condition
}

func (d DropExchange) apply(v *VHost, out *Result) error {
	x := v.exchanges[d.Name]
	if x == nil || x.storage == nil || x.storage.id != d.ID || x.storage.round.Load() != d.Round {
		return nil
	}
	s := x.storage
	if d.only != 0 {
		if err := s.deleteIf(d.only); err != nil {
			return err // it has been bound, or sent a message, since
		}
	}
	if isUnused := s.abandoned || d.Asked && x.outgoing.len() == 0; !isUnused {
		s.round.Add(1)
		s.save(out)
		return nil
	}
	s.queue.deletedAsEmpty.Store(true)
	out.Existed = true
	v.removeExchanges([]*exchangeNode{x}, out)
	return nil
}

// removeExchanges also removes each auto-delete exchange that this leaves without bindings.
func (v *VHost) removeExchanges(doomed []*exchangeNode, out *Result) {
	for i := 0; i < len(doomed); i++ {
		x := doomed[i]
		if isThere := v.exchanges[x.declared.Name] == x; isThere {
			doomed = append(doomed, v.removeExchange(x, out)...)
		}
	}
}

// removeExchange returns the auto-delete exchanges that must now go too.
func (v *VHost) removeExchange(x *exchangeNode, out *Result) (abandoned []*exchangeNode) {
	name := x.declared.Name
	delete(v.exchanges, name)
	x.tally.Retire()
	v.federate(x.end(), nil)
	x.wakeWatches()
	v.removeStorage(x, out)
	out.note(v, "exchange.deleted", "name", name)
	if v.stores(x.durable, out) {
		out.store(exchangeKind+name, nil)
	}
	out.expect(x.outgoing.len())
	for b := range x.outgoing.all {
		v.removeBinding(b, out)
	}
	return v.removeIncoming(&x.destination, out)
}
