package topology

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/leveret/leveret/vhost"
)

// Command is a change to the node's topology. Applying one depends on nothing
// but the command and the topology. One that fails has changed nothing, and
// its error carries an AMQP reply code. A new one also needs a name in wire.go.
type Command interface {
	// apply needs t.order and t.mu, except for an InVHost, which needs only the first.
	apply(t *Topology, out *outcome) error
}

// outcome is what commands did. Unlike a vhost's, the keys of its changes are whole.
type outcome struct {
	vhost.Result
	revoked []Revocation
}

// store takes a nil value to remove the key.
func (o *outcome) store(key string, value []byte) {
	o.Changes = append(o.Changes, vhost.Change{Key: key, Value: value})
}

// note adds an event. Its headers are names and values in turn.
func (o *outcome) note(key string, headers ...any) {
	o.Events = append(o.Events, vhost.NewEvent(key, headers...))
}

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

// applyIn adds a command's changes and events to those before it. The rest of its result replaces theirs.
func (o *outcome) applyIn(v *vhost.VHost, c vhost.Command) error {
	result, err := v.Apply(c)
	for _, change := range result.Changes {
		o.store(contentKey(v.Name(), change.Key), change.Value)
	}
	result.Changes = o.Changes
	result.Events = append(o.Events, result.Events...)
	result.Lasting = result.Lasting || o.Lasting
	o.Result = result
	return err
}

// submit is vhost.Env.Submit.
func (t *Topology) submit(v *vhost.VHost, c vhost.Command, by string) (vhost.Result, error) {
	if t.options.Cluster == nil {
		return t.journal(by, nil, func(out *outcome) error { return out.applyIn(v, c) })
	}
	if t.VHost(v.Name()) != v {
		return v.Apply(c) // it is deleted, and says so
	}
	return t.replicate(by, false, InVHost{v.Name(), c})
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
	if failed, ok := errors.AsType[*CommandError](err); ok {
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
	check := func() error { return t.rehearse(commands) }
	change := func(out *outcome) error { return t.applyAll(out, commands...) }
	_, err := t.journal(by, check, change)
	return err
}

// applyAll stops at the first command that fails. It needs t.order.
func (t *Topology) applyAll(out *outcome, commands ...Command) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.epoch.Add(1)
	for i, c := range withPoliciesLast(commands) {
		if err := c.apply(t, out); err != nil {
			return &CommandError{Index: i, Err: err}
		}
	}
	out.Lasting = true
	return nil
}

// What follows a command is told with no lock held.

// Revocation names a user or a vhost that was deleted. The other name is empty.
// With CutOff, it is the whole node that the cluster had given up.
type Revocation struct {
	User, VHost string
	CutOff      bool
}

// OnRevocation has f called, with no lock held, after each deletion.
func (t *Topology) OnRevocation(f func(Revocation)) { t.onRevocation.Store(&f) }

func (t *Topology) revoke(revoked []Revocation) {
	tell := t.onRevocation.Load()
	if tell == nil {
		return
	}
	for _, r := range revoked {
		(*tell)(r)
	}
}

// Changed returns a channel that is closed by the next command, of any kind.
// What is read after the call holds until then.
func (t *Topology) Changed() <-chan struct{} {
	for {
		if c := t.changed.Load(); c != nil {
			return *c
		}
		fresh := make(chan struct{})
		t.changed.CompareAndSwap(nil, &fresh)
	}
}

func (t *Topology) tellChanged() {
	c := t.changed.Swap(nil)
	if c != nil {
		close(*c)
	}
}

// internalUser is RabbitMQ's name for the broker in an event.
const internalUser = "rmq-internal"

func (t *Topology) announceAll(events []vhost.Event, by string) {
	for _, e := range events {
		e.Headers = e.Headers.With("user_who_performed_action", cmp.Or(by, internalUser))
		t.Announce(e)
	}
}
