package vhost

import (
	"errors"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// Messages that wait in an exchange are a use of it. So an auto-delete exchange
// that loses its last binding is only abandoned, and goes when its storage is
// empty, as a queue expires. In a cluster only that storage's leader can tell,
// so there a deletion if unused is its verdict too.
//
// A bind or a declaration can come between that verdict and the deletion. The exchange
// then stays, with its storage and so its deduplication keys. A verdict therefore
// holds for one round: the storage takes no message while that lasts, and it ends
// when the deletion finds the exchange in use.

// Round returns how many verdicts on an exchange's storage have been overturned. It needs no lock.
func (q *Queue) Round() int64 {
	if q.storage == nil {
		return 0
	}
	return q.storage.round.Load()
}

// IsStorage reports whether the queue is an exchange's own.
func (q *Queue) IsStorage() bool { return q.storage != nil }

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

// reclaim is for an exchange that has been bound or declared again.
func (x *exchangeNode) reclaim(out *Result) {
	if x.storage != nil && x.storage.abandoned {
		x.storage.setAbandoned(false, out)
	}
}

func (s *exchangeStorage) setAbandoned(abandoned bool, out *Result) {
	s.abandoned = abandoned
	s.delayed.configure(s.settings())
	s.save(out)
}

// deleteIf is for a single node, where it judges and deletes in one step. The exchange must then go too.
func (s *exchangeStorage) deleteIf(only queue.Condition) error {
	s.delayed.goesAsEmpty.Store(true)
	_, err := s.delayed.messages.Delete(only)
	return s.delayed.explain(err)
}

// DropExchange deletes an exchange whose storage has been found empty. The id is the storage's.
type DropExchange struct {
	Name string
	ID   int64
	// Asked says that a client wants it deleted if unused. Otherwise it was abandoned.
	Asked bool
	// Round is that of the verdict, or an earlier one.
	Round int64 `cbor:",omitempty"`
	only  queue.Condition
}

func (d DropExchange) apply(v *VHost, out *Result) error {
	x := v.exchanges[d.Name]
	if x == nil || x.storage == nil || x.storage.id != d.ID || v.env.Cluster != nil && x.storage.round.Load() != d.Round {
		return nil
	}
	if v.env.Cluster == nil && x.storage.deleteIf(d.only) != nil {
		return nil // it has been bound, or sent a message, since
	}
	if x.storage.abandoned || d.Asked && len(x.outgoing) == 0 {
		x.storage.delayed.goesAsEmpty.Store(true)
		out.Existed = true
		v.removeExchanges([]*exchangeNode{x}, out)
		return nil
	}
	// It has been bound or declared since the verdict.
	x.storage.round.Add(1)
	x.storage.save(out)
	return nil
}

// errUnjudged is how all nodes refuse a deletion if unused, of an exchange in which messages may wait.
var errUnjudged = errors.New("only its storage's leader can tell whether the exchange is in use")

// deleteUnusedInCluster has the storage's leader judge whether messages wait.
func (v *VHost) deleteUnusedInCluster(d DeleteExchange, by string) (Result, error) {
	name := cleanName(d.Name)
	if v.env.Cluster.AtFirstLevel() {
		if err := v.judgeAtFirstLevel(name); err != nil {
			return Result{}, err
		}
	}
	out, err := v.env.Submit(v, d, by)
	if !errors.Is(err, errUnjudged) {
		return out, err
	}
	q := v.Delayed(name)
	if q == nil {
		return Result{}, nil // another has deleted it since
	}
	out, err = v.deleteInCluster(q, queue.IfEmpty, by)
	if err == nil && v.Delayed(name) == q {
		return Result{}, v.exchangeInUse(name)
	}
	return out, err
}

// judgeAtFirstLevel asks beforehand, as there the command deletes whatever waits.
func (v *VHost) judgeAtFirstLevel(exchange string) error {
	q := v.Delayed(exchange)
	if q == nil {
		return nil
	}
	if v.hasBindingsFrom(exchange) {
		return v.exchangeInUse(exchange)
	}
	_, err := q.Deletable(queue.IfEmpty)
	return err
}

// deleteIfEmpty is a deletion if unused, for the storage of an exchange with no binding.
func (s *exchangeStorage) deleteIfEmpty() error {
	switch env := s.vhost.env; {
	case env.Cluster == nil:
		return s.deleteIf(queue.IfEmpty)
	case env.AsFirstRelease():
		return nil
	}
	return errUnjudged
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
