package topology

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

var errShuttingDown = amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")

// journal is a single node's way for commands. A change takes effect at once, in
// the same commit as whatever it does to messages, and only one that concerns
// durable things waits for that commit.
func (t *Topology) journal(by string, change func(*outcome) error) (vhost.Result, error) {
	var out outcome
	t.order.Lock()
	t.awaitNoSlow()
	err := t.applyAndSchedule(&out, change)
	last := t.lastWrite
	t.order.Unlock()
	return t.conclude(&out, by, last, err)
}

// journalIn is journal for a vhost's command, which need not wait for a slow one in another vhost.
func (t *Topology) journalIn(v *vhost.VHost, c vhost.Command, by string) (vhost.Result, error) {
	var out outcome
	change := func(out *outcome) error { return out.applyIn(v, c) }
	t.order.Lock()
	for t.slow[v.Name()] {
		t.slowEnded.Wait()
	}
	if v.IsSlow(c) {
		t.order.Unlock()
		return t.journalSlowly(by, []Command{InVHost{v.Name(), c}}, nil, change)
	}
	err := t.applyAndSchedule(&out, change)
	last := t.lastWrite
	t.order.Unlock()
	return t.conclude(&out, by, last, err)
}

// conclude follows a command, with no lock held. last may be nil, or an earlier command's
// write: one that finds its durable thing there already must wait for that too.
func (t *Topology) conclude(out *outcome, by string, last *write, err error) (vhost.Result, error) {
	t.tellChanged()
	mustLast := out.Lasting || len(out.Changes) > 0
	if err == nil && mustLast && last != nil {
		<-last.done
	}
	t.revoke(out.revoked)
	t.announceAll(out.Events, by)
	return out.Result, err
}

// applyAndSchedule needs t.order.
func (t *Topology) applyAndSchedule(out *outcome, change func(*outcome) error) (err error) {
	if t.isClosed() {
		return errShuttingDown
	}
	t.options.Queues.Journal.Atomically(func() {
		err = change(out)
		if len(out.Changes) > 0 {
			t.storeCounter(out)
			t.schedule(out.Changes)
		}
	})
	return err
}

// schedule needs t.order.
func (t *Topology) schedule(changes []vhost.Change) {
	t.lastWrite = newWrite(changes)
	t.options.Queues.Journal.Schedule(t.lastWrite)
	t.options.Queues.Journal.Hurry()
}

// storeCounter adds the queue counter if that has moved, so that no stored queue's id
// is ever given out again. It needs t.order.
func (t *Topology) storeCounter(out *outcome) {
	if last := t.lastQueueID.Load(); last != t.storedQueueID {
		t.storedQueueID = last
		out.store(countersKind, counterFields(&last).Encode())
	}
}

// write is one commit's changes, as a record.Source.
type write struct {
	changes []vhost.Change
	done    chan struct{}
}

func newWrite(changes []vhost.Change) *write {
	return &write{changes: changes, done: make(chan struct{})}
}

func (w *write) Collect(to record.Writer, _ int) {
	for i, c := range w.changes {
		to.Define(c.Key, c.Value)
		w.changes[i] = vhost.Change{}
	}
	w.changes = nil
}

func (w *write) Committed() { close(w.done) }
