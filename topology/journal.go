package topology

import (
	"cmp"
	"fmt"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/vhost"
)

// Command is a change to the node's topology. Applying one depends on nothing
// but the command and the topology. One that fails has changed nothing, and
// its error carries an AMQP reply code.
type Command interface {
	apply(t *Topology, out *outcome) error
}

// outcome is what commands did. The keys of its changes are whole.
type outcome struct {
	vhost.Result
	revoked []Revocation
}

func (o *outcome) store(key string, value []byte) {
	o.Changes = append(o.Changes, vhost.Change{Key: key, Value: value})
}

func (o *outcome) note(key string, headers ...any) {
	o.Events = append(o.Events, vhost.NewEvent(key, headers...))
}

// Revocation names a user or a vhost that was deleted. The other name is empty.
// With CutOff, it is the whole node that the cluster had given up.
type Revocation struct {
	User, VHost string
	CutOff      bool
}

// OnRevocation has f called, with no lock held, after each deletion.
func (t *Topology) OnRevocation(f func(Revocation)) { t.revoked.Store(&f) }

// InVHost is one of a vhost's commands, whatever the permissions.
type InVHost struct {
	VHost   string
	Command vhost.Command
}

func (c InVHost) apply(t *Topology, out *outcome) error {
	h, err := t.host(c.VHost)
	if err != nil {
		return err
	}
	return out.applyIn(h.VHost, c.Command)
}

func (o *outcome) applyIn(v *vhost.VHost, c vhost.Command) error {
	r, err := v.Apply(c)
	for _, change := range r.Changes {
		o.store(contentKey(v.Name(), change.Key), change.Value)
	}
	r.Changes, r.Events, r.Lasting = o.Changes, append(o.Events, r.Events...), r.Lasting || o.Lasting
	o.Result = r
	return err
}

func (t *Topology) submit(v *vhost.VHost, c vhost.Command, by string) (vhost.Result, error) {
	if t.options.Cluster != nil {
		if t.VHost(v.Name()) != v {
			return v.Apply(c) // it is deleted, and says so
		}
		return t.replicate(by, false, InVHost{v.Name(), c})
	}
	return t.journal(by, nil, func(out *outcome) error { return out.applyIn(v, c) })
}

// Do carries out a command for the user by, and returns once its effect will
// survive a crash. It reports whether what the command names was there before.
func (t *Topology) Do(by string, c Command) (existed bool, err error) {
	var result vhost.Result
	if t.options.Cluster != nil {
		result, err = t.replicate(by, false, c)
	} else {
		result, err = t.journal(by, nil, func(out *outcome) error { return t.applyAll(out, c) })
	}
	if failed, ok := err.(*CommandError); ok { //nolint:errorlint // applyAll's own, never wrapped
		err = failed.Err
	}
	return result.Existed, err
}

// CommandError says which of several commands failed.
type CommandError struct {
	Index int
	Err   error
}

func (e *CommandError) Error() string { return fmt.Sprintf("command %d: %v", e.Index+1, e.Err) }
func (e *CommandError) Unwrap() error { return e.Err }

// DoAll carries out all of the commands, in one commit, or none and returns a
// *CommandError. They must only declare and set: whether a deletion succeeds
// depends on messages and consumers, which a rehearsal lacks.
func (t *Topology) DoAll(by string, commands ...Command) error {
	if t.options.Cluster != nil {
		_, err := t.replicate(by, true, commands...)
		return err
	}
	_, err := t.journal(by, func() error { return t.rehearse(commands) }, func(out *outcome) error { return t.applyAll(out, commands...) })
	return err
}

// Rehearse returns what DoAll would, and changes nothing.
func (t *Topology) Rehearse(commands ...Command) error {
	t.order.Lock()
	defer t.order.Unlock()
	return t.rehearse(commands)
}

func (t *Topology) applyAll(out *outcome, commands ...Command) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.epoch.Add(1)
	for i, c := range withPoliciesLast(commands) {
		if err := c.apply(t, out); err != nil {
			return &CommandError{i, err}
		}
	}
	out.Lasting = true
	return nil
}

// journal is the single node's topology journal. A change takes effect at
// once, in the same commit as whatever it does to messages, and only one that
// concerns durable things waits for that commit.
func (t *Topology) journal(by string, check func() error, change func(*outcome) error) (_ vhost.Result, err error) {
	var out outcome
	t.order.Lock()
	if t.isClosed() {
		err = amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")
	} else if check != nil {
		err = check()
	}
	if err == nil {
		t.options.Queues.Journal.Atomically(func() {
			if err = change(&out); len(out.Changes) > 0 {
				t.store(&out)
			}
		})
	}
	last := t.lastWrite
	t.order.Unlock()
	t.tellChanged()
	if last != nil && err == nil && (out.Lasting || len(out.Changes) > 0) {
		<-last.done
	}
	t.revoke(out.revoked)
	t.announceAll(out.Events, by)
	return out.Result, err
}

// internalUser is RabbitMQ's name for the broker in an event.
const internalUser = "rmq-internal"

func (t *Topology) revoke(revoked []Revocation) {
	for _, r := range revoked {
		if f := t.revoked.Load(); f != nil {
			(*f)(r)
		}
	}
}

func (t *Topology) announceAll(events []vhost.Event, by string) {
	for _, e := range events {
		e.Headers = e.Headers.With("user_who_performed_action", cmp.Or(by, internalUser))
		t.Announce(e)
	}
}

// storeCounter adds the queue counter if that has moved, so that no stored queue's id
// is ever given out again.
func (t *Topology) storeCounter(out *outcome) {
	if t.storedQueueID != t.lastQueueID {
		t.storedQueueID = t.lastQueueID
		out.store(countersKind, t.counters().Encode())
	}
}

func (t *Topology) store(out *outcome) {
	t.storeCounter(out)
	t.lastWrite = &write{out.Changes, make(chan struct{})}
	t.options.Queues.Journal.Schedule(t.lastWrite)
	t.options.Queues.Journal.Hurry()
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
