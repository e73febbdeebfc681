package topology

import (
	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// journal is a single node's way for commands. A change takes effect at once, in
// the same commit as whatever it does to messages, and only one that concerns
// durable things waits for that commit. check, which may be nil, can refuse it first.
func (t *Topology) journal(by string, check func() error, change func(*outcome) error) (vhost.Result, error) {
	var out outcome
	t.order.Lock()
	err := t.applyAndSchedule(&out, check, change)
	// That may be an earlier command's: one that finds its durable thing there already must wait for it too.
	last := t.lastWrite
	t.order.Unlock()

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
func (t *Topology) applyAndSchedule(out *outcome, check func() error, change func(*outcome) error) (err error) {
	if t.isClosed() {
		return amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")
	}
	if check != nil {
		if err := check(); err != nil {
			return err
		}
	}
	journal := t.options.Queues.Journal
	journal.Atomically(func() {
		err = change(out)
		if len(out.Changes) == 0 {
			return
		}
		t.storeCounter(out)
		t.lastWrite = &write{changes: out.Changes, done: make(chan struct{})}
		journal.Schedule(t.lastWrite)
		journal.Hurry()
	})
	return err
}

// storeCounter adds the queue counter if that has moved, so that no stored queue's id
// is ever given out again. It needs t.order.
func (t *Topology) storeCounter(out *outcome) {
	if t.storedQueueID != t.lastQueueID {
		t.storedQueueID = t.lastQueueID
		out.store(countersKind, t.counters().Encode())
	}
}

// write is one commit's changes, as a record.Source.
type write struct {
	changes []vhost.Change
	done    chan struct{}
}

func (w *write) Collect(to record.Writer, _ int) {
	for _, c := range w.changes {
		to.Define(c.Key, c.Value)
	}
	w.changes = nil
}

func (w *write) Committed() { close(w.done) }
