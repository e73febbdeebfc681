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
	// apply needs its turn. It also needs t.mu, unless the command mayBeSlow.
	apply(t *Topology, out *outcome) error
}

// mayBeSlow reports whether a command's work grows with the contents of a vhost.
func mayBeSlow(c Command) bool {
	switch c.(type) {
	case InVHost, DeleteVHost:
		return true
	}
	return false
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

// submit is vhost.Env.Submit.
func (t *Topology) submit(v *vhost.VHost, c vhost.Command, by string) (vhost.Result, error) {
	if t.options.Cluster == nil {
		return t.journalIn(v, c, by)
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
	change := func(out *outcome) error { return t.applyAll(out, c) }
	switch {
	case t.options.Cluster != nil:
		result, err = t.replicate(by, false, c)
	case mayBeSlow(c):
		result, err = t.journalSlowly(by, []Command{c}, nil, change)
	default:
		result, err = t.journal(by, change)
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
	_, err := t.journalSlowly(by, commands, check, change)
	return err
}

// applyAll stops at the first command that fails. It needs its turn.
// No one sees a vhost between two of the commands.
func (t *Topology) applyAll(out *outcome, commands ...Command) error {
	out.locked = map[*vhost.VHost]vhost.Locked{}
	for _, v := range t.existing(t.reachedBy(commands)) {
		out.locked[v] = v.Lock()
	}
	defer out.unlockAll()
	for i, c := range withPoliciesLast(commands) {
		if err := t.applyOne(out, c); err != nil {
			return &CommandError{Index: i, Err: err}
		}
	}
	out.Lasting = true
	return nil
}

func (t *Topology) applyOne(out *outcome, c Command) error {
	// Every vhost's clients need t.mu, so a slow command takes it itself, and only briefly.
	if !mayBeSlow(c) {
		t.mu.Lock()
		defer t.mu.Unlock()
		t.epoch.Add(1)
	}
	return c.apply(t, out)
}

// existing returns those of the named vhosts that there are. It needs its turn or t.mu.
func (t *Topology) existing(names map[string]bool) (all []*vhost.VHost) {
	for name := range names {
		if h := t.hosts[name]; h != nil {
			all = append(all, h.VHost)
		}
	}
	return all
}

// reachedBy returns the names of the vhosts that commands add, delete or change the contents of.
// It needs its turn or t.mu.
func (t *Topology) reachedBy(commands []Command) map[string]bool {
	names := map[string]bool{}
	for _, c := range commands {
		switch c := c.(type) {
		case InVHost:
			names[c.VHost] = true
		case DeleteVHost:
			names[c.Name] = true
		case PutVHost:
			if t.hosts[c.Name] == nil {
				names[c.Name] = true
			}
		}
	}
	return names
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
