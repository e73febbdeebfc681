package vhost

import (
	"errors"
	"maps"
	"slices"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/backend"
)

// A queue is deleted in three steps, of which only the last is a command:
//
//  1. It sends its dead letters, so what died before it still reaches its target.
//  2. It judges the condition, as only its leader can. Through a proxy, that verdict is final.
//  3. A DropQueue removes it. A local queue judges once more, as it may have changed since.

// DeleteQueue removes a queue, its messages and its bindings, if it is there.
type DeleteQueue struct {
	Name              string
	IfUnused, IfEmpty bool
	Owner             Owner
}

func (d DeleteQueue) submit(v *VHost, by string) (Result, error) {
	q, err := v.findCurrent(cleanName(d.Name), by)
	if q == nil {
		return Result{}, err
	}
	if err := q.checkAccess(d.Owner); err != nil {
		return Result{}, err
	}
	only := d.condition()
	// Under an alarm, dead letters wait. They then hold off if-empty, and are not hurried for it.
	if disk, _ := v.Budget().Disk(); d.IfEmpty && disk != queue.DiskAmple {
		return q.judgeAndDrop(only, by)
	}
	heldBack, err := q.messages.FlushDeadLetters()
	hasNoLeader := errors.Is(err, backend.ErrNoLeader)
	switch {
	case heldBack && !d.IfEmpty:
		// Its user has not asked for the loss of what is on its way elsewhere.
		return Result{}, amqp.Errorf(amqp.PreconditionFailed,
			"%s has dead letters that a disk alarm holds back: free some disk space, or purge the queue to discard them", q)
	case hasNoLeader && only == 0:
		return v.submitDrop(q.Drop(0), 0, by) // a queue that has lost its majority can still be deleted
	case hasNoLeader:
		return Result{}, q.WithReplyCode(err)
	}
	return q.judgeAndDrop(only, by)
}

// findCurrent returns nil only if there is surely no such queue. It takes the lock.
func (v *VHost) findCurrent(name, by string) (*Queue, error) {
	if q := v.FindQueue(name); q != nil {
		return q, nil
	}
	// This node may not have heard of the queue yet, or its deletion may not be written. Both
	// are past after a command of its own, and this one does nothing, as no queue has the id 0.
	if _, err := v.env.Submit(v, DropQueue{Name: name}, by); err != nil {
		return nil, err
	}
	return v.FindQueue(name), nil
}

func (d DeleteQueue) condition() (only queue.Condition) {
	if d.IfUnused {
		only |= queue.IfUnused
	}
	if d.IfEmpty {
		only |= queue.IfEmpty
	}
	return only
}

// apply is for what a node of the first release has sent, whose conditions no other node judged.
func (d DeleteQueue) apply(v *VHost, out *Result) error {
	q := v.queues[cleanName(d.Name)]
	if q == nil {
		return nil
	}
	if err := q.checkAccess(d.Owner); err != nil {
		return err
	}
	return DropQueue{Name: q.Name(), ID: q.stored.id, AsEmpty: d.IfEmpty}.apply(v, out)
}

// Deletable fails if the queue does not meet the condition. It returns how many messages would go.
// Through a proxy, a queue that meets a condition is then sure to be deleted.
func (q *Queue) Deletable(only queue.Condition) (int64, error) {
	count, err := q.messages.Deletable(only)
	if errors.Is(err, queue.ErrDeleted) || only == 0 && errors.Is(err, backend.ErrNoLeader) {
		return 0, nil
	}
	return count, q.WithReplyCode(err)
}

// judgeAndDrop must be called with no lock held.
func (q *Queue) judgeAndDrop(only queue.Condition, by string) (Result, error) {
	drop := q.Drop(only) // first, so that its round is no later than the verdict's
	count, err := q.Deletable(only)
	if err != nil {
		return Result{}, err
	}
	return q.vhost.submitDrop(drop, count, by)
}

// submitDrop is given the count of messages that came with the verdict. It must be called with no lock held.
func (v *VHost) submitDrop(drop Command, count int64, by string) (Result, error) {
	out, err := v.env.Submit(v, drop, by)
	if !out.Existed || out.Messages == backend.Uncounted {
		out.Messages = count
	}
	out.Existed = true // its leader may have been the quicker to delete it
	return out, err
}

// Retire deletes an auto-delete or expired queue, if it still meets the condition. It reports whether that got an answer.
func (q *Queue) Retire(only queue.Condition) (answered bool) {
	_, err := q.messages.FlushDeadLetters()
	if err == nil {
		_, err = q.judgeAndDrop(only, "")
	}
	if err != nil {
		q.vhost.env.Log.Debug().Err(err).Str("queue", q.Name()).Msg("an unused queue was not deleted")
	}
	return !isUndecided(err)
}

// FinishDeletion deletes a queue that its leader has found to meet a condition, in
// the given Round. It reports whether that got an answer.
func (q *Queue) FinishDeletion(met queue.Condition, round int64) (answered bool) {
	_, err := q.vhost.Do(q.dropInRound(met, round))
	return !isUndecided(err)
}

// isUndecided reports whether a request failed because too much of the cluster was out of reach.
func isUndecided(err error) bool {
	var reason *amqp.Error
	return errors.Is(err, backend.ErrNoLeader) || errors.As(err, &reason) && reason.Code == amqp.InternalError
}

// Drop returns the command that deletes this very queue. met is the condition that it was found to meet, if any.
func (q *Queue) Drop(met queue.Condition) Command { return q.dropInRound(met, q.Round()) }

func (q *Queue) dropInRound(met queue.Condition, round int64) Command {
	asEmpty := met&queue.IfEmpty != 0
	if q.IsStorage() {
		return DropExchange{Name: q.storage.exchange, ID: q.stored.id, Asked: asEmpty, Round: round, only: met}
	}
	return DropQueue{Name: q.Name(), ID: q.stored.id, AsEmpty: asEmpty, only: met}
}

// DeletedAsEmpty reports whether a deletion, if the queue has had one, said that there was no message.
func (q *Queue) DeletedAsEmpty() bool { return q.deletedAsEmpty.Load() }

// DropQueue is the last step of a deletion. The id keeps it from a successor of the same name.
type DropQueue struct {
	Name string
	ID   int64
	// AsEmpty says that the queue has met the condition if-empty.
	AsEmpty bool `cbor:",omitempty"`
	// only is judged again. It is lost on the way through a cluster's log, where it need not be.
	only queue.Condition
}

func (d DropQueue) apply(v *VHost, out *Result) error {
	q := v.queues[d.Name]
	if q == nil || q.stored.id != d.ID {
		out.Lasting = true
		return nil
	}
	out.Existed = true
	q.deletedAsEmpty.Store(d.AsEmpty)
	return q.WithReplyCode(v.removeQueue(q, d.only, out))
}

// ReleaseOwner removes the exclusive queues of a connection that has ended.
type ReleaseOwner struct{ Owner Owner }

func (r ReleaseOwner) submit(v *VHost, by string) (Result, error) {
	v.mu.RLock()
	owned := slices.Collect(maps.Keys(v.owned[r.Owner]))
	v.mu.RUnlock()
	for _, q := range owned {
		if local := q.Local(); local != nil { // an exclusive queue is on its connection's node
			_, _ = local.FlushDeadLetters() // it goes with whatever is left
		}
	}
	return v.env.Submit(v, r, by)
}

func (r ReleaseOwner) apply(v *VHost, out *Result) error {
	for q := range v.owned[r.Owner] {
		if err := v.removeQueue(q, 0, out); err != nil {
			return err
		}
	}
	return nil
}

func (v *VHost) removeQueue(q *Queue, only queue.Condition, out *Result) error {
	count, err := q.messages.Delete(only)
	if err != nil {
		return err
	}
	out.Messages = count
	v.unlist(q)
	v.federate(End{Name: q.Name()}, nil)
	q.meter.Retire()
	v.env.Meters.Churn.Add(stats.QueueDeleted, 1)
	out.note(v, "queue.deleted", "name", q.Name(), "type", q.kind.Module())
	if v.stores(q.durable, out) {
		out.store(queueKind+q.Name(), nil)
	}
	abandoned := v.removeIncoming(&q.destination, out)
	v.removeExchanges(abandoned, out)
	return nil
}

func (v *VHost) unlist(q *Queue) {
	delete(v.queues, q.Name())
	last := len(v.listed) - 1
	v.listed[last].place = q.place
	v.listed[q.place] = v.listed[last]
	v.listed = slices.Delete(v.listed, last, last+1)

	delete(v.owned[q.owner], q)
	if len(v.owned[q.owner]) == 0 {
		delete(v.owned, q.owner)
	}
}
