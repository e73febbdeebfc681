package vhost

import (
	"errors"
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
)

// DeleteQueue removes a queue, its messages and its bindings, if it is there.
type DeleteQueue struct {
	Name              string
	IfUnused, IfEmpty bool
	Owner             Owner
}

func (d DeleteQueue) doomed(v *VHost) []*Queue {
	if q := v.queues[cleanName(d.Name)]; q != nil {
		return []*Queue{q}
	}
	return nil
}

func (d DeleteQueue) apply(v *VHost, out *Result) error {
	q := v.queues[cleanName(d.Name)]
	if q == nil {
		out.Lasting = true
		return nil
	}
	out.Existed = true
	if err := q.checkAccess(d.Owner); err != nil {
		return err
	}
	q.goesAsEmpty.Store(d.IfEmpty)
	return q.explain(v.removeQueue(q, d.only(), out))
}

func (d DeleteQueue) only() (only queue.Condition) {
	if d.IfUnused {
		only |= queue.IfUnused
	}
	if d.IfEmpty {
		only |= queue.IfEmpty
	}
	return only
}

// DropQueue is the broker's own deletion of a queue. The id keeps it from a successor of the same name.
type DropQueue struct {
	Name string
	ID   int64
	// AsEmpty says that the queue's leader has judged a deletion if empty.
	AsEmpty bool `cbor:",omitempty"`
	only    queue.Condition
}

func (r DropQueue) doomed(v *VHost) []*Queue { return DeleteQueue{Name: r.Name}.doomed(v) }

func (r DropQueue) apply(v *VHost, out *Result) error {
	if q := v.queues[r.Name]; q != nil && q.stored.id == r.ID {
		out.Existed = true
		q.goesAsEmpty.Store(r.AsEmpty)
		if err := v.removeQueue(q, r.only, out); !errors.Is(err, queue.ErrInUse) {
			return err
		}
	}
	return nil
}

// ReleaseOwner removes the exclusive queues of a connection that has ended.
type ReleaseOwner struct{ Owner Owner }

func (r ReleaseOwner) doomed(v *VHost) []*Queue { return slices.Collect(maps.Keys(v.owned[r.Owner])) }

func (r ReleaseOwner) apply(v *VHost, out *Result) error {
	for q := range v.owned[r.Owner] {
		if err := v.removeQueue(q, 0, out); err != nil {
			return err
		}
	}
	return nil
}

func (v *VHost) unlist(q *Queue) {
	delete(v.queues, q.stored.name)
	last := len(v.listed) - 1
	v.listed[last].place = q.place
	v.listed[q.place] = v.listed[last]
	v.listed = slices.Delete(v.listed, last, last+1)
}

func (v *VHost) removeQueue(q *Queue, only queue.Condition, out *Result) (err error) {
	if out.Messages, err = q.messages.Delete(only); err != nil {
		return err
	}
	v.unlist(q)
	v.federate(End{Name: q.stored.name}, nil)
	q.configureScreen(v, nil, nil)
	q.meter.Retire()
	v.env.Meters.Churn.Add(stats.QueueDeleted, 1)
	out.note(v, "queue.deleted", "name", q.stored.name, "type", q.kind.Module())
	if delete(v.owned[q.owner], q); len(v.owned[q.owner]) == 0 {
		delete(v.owned, q.owner)
	}
	if v.stores(q.durable, out) {
		out.store(queueKind+q.stored.name, nil)
	}
	v.removeExchanges(v.removeIncoming(&q.destination, out), out)
	return nil
}

// Drop returns the command that deletes this very queue, whatever its state.
// met is the condition that its leader has found it to meet, if any.
func (q *Queue) Drop(met queue.Condition) Command { return q.dropInRound(met, q.Round()) }

func (q *Queue) dropInRound(met queue.Condition, round int64) Command {
	if s := q.storage; s != nil {
		return DropExchange{Name: s.exchange, ID: s.id, Asked: met&queue.IfEmpty != 0, Round: round}
	}
	return DropQueue{Name: q.stored.name, ID: q.stored.id, AsEmpty: met&queue.IfEmpty != 0}
}

// lettersHeldBack refuses a deletion, as its user has not asked for the loss of what is on its way elsewhere.
func (q *Queue) lettersHeldBack() error {
	return amqp.Errorf(amqp.PreconditionFailed,
		"%s has dead letters that a disk alarm holds back: free some disk space, or purge the queue to discard them", q.String())
}

// deleteNamedInCluster never sends a condition in a command, where no node could judge it.
func (v *VHost) deleteNamedInCluster(d DeleteQueue, by string) (Result, error) {
	name := cleanName(d.Name)
	q := v.FindQueue(name)
	if q == nil && d.only() == 0 {
		return v.env.Submit(v, d, by)
	}
	if q == nil {
		// This node may not have heard of the queue yet. It is current after a
		// command of its own, and this one does nothing, as no queue has the id 0.
		if _, err := v.env.Submit(v, DropQueue{Name: name}, by); err != nil {
			return Result{}, err
		}
		q = v.FindQueue(name)
	}
	if q == nil {
		return Result{}, nil
	}
	if err := q.checkAccess(d.Owner); err != nil {
		return Result{}, err
	}
	heldBack, err := q.standIn.FlushDeadLetters()
	if heldBack && !d.IfEmpty {
		return Result{}, q.lettersHeldBack()
	}
	if errors.Is(err, ErrNoLeader) && d.only() == 0 {
		return v.dropInCluster(q.Drop(0), 0, by) // a queue that has lost its majority can still be deleted
	}
	if errors.Is(err, ErrNoLeader) {
		return Result{}, q.explain(err)
	}
	return v.deleteInCluster(q, d.only(), by)
}

// deleteInCluster asks the leader what only it knows, as a command's effect
// must depend on nothing but the topology.
func (v *VHost) deleteInCluster(q *Queue, only queue.Condition, by string) (Result, error) {
	drop := q.Drop(only) // first, so that its round is no later than the verdict's
	count, err := q.Deletable(only)
	if err != nil {
		return Result{}, err
	}
	return v.dropInCluster(drop, count, by)
}

// Deletable fails if the queue does not meet the condition. It returns how many messages would go.
// In a cluster, a queue that meets a condition is then sure to be deleted.
func (q *Queue) Deletable(only queue.Condition) (int64, error) {
	count, err := q.messages.Deletable(only)
	if errors.Is(err, queue.ErrDeleted) || only == 0 && errors.Is(err, ErrNoLeader) {
		return 0, nil
	}
	return count, q.explain(err)
}

func (v *VHost) dropInCluster(drop Command, count int64, by string) (Result, error) {
	out, err := v.env.Submit(v, drop, by)
	out.Existed = true // its leader may have been the quicker to delete it
	out.Messages = count
	return out, err
}

// retire deletes an auto-delete or expired queue, and reports whether that got an answer.
func (q *Queue) retire(only queue.Condition) (answered bool) {
	var err error
	if q.standIn != nil {
		_, err = q.standIn.FlushDeadLetters()
		if err == nil {
			_, err = q.vhost.deleteInCluster(q, only, "")
		}
	} else if s := q.storage; s != nil {
		_, err = q.vhost.Do(DropExchange{Name: s.exchange, ID: s.id, only: only})
	} else {
		_, err = q.vhost.Do(DropQueue{Name: q.stored.name, ID: q.stored.id, only: only})
	}
	if err != nil {
		q.vhost.env.Log.Debug().Err(err).Str("queue", q.Name()).Msg("an unused queue was not deleted")
	}
	return !isUndecided(err)
}

// isUndecided reports whether a request failed because too much of the cluster was out of reach.
func isUndecided(err error) bool {
	var reason *amqp.Error
	return errors.Is(err, ErrNoLeader) || errors.As(err, &reason) && reason.Code == amqp.InternalError
}
