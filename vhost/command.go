package vhost

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/amqp"
)

// Command is a change to a vhost's topology. Applying one depends on nothing
// but the command and the topology, so it carries any random name it needs.
type Command interface {
	apply(v *VHost, out *Result) error
}

// deletion is a command that needs something of the messages first, which applying it must not wait for.
type deletion interface {
	// submit is called with no lock held, in the place of Env.Submit.
	submit(v *VHost, by string) (Result, error)
}

// Result is what a command did.
type Result struct {
	Queue    *Queue // the queue that was declared
	Messages int64  // how many were ready in the queue that was deleted
	Existed  bool   // what was declared, set or deleted was there before
	// Lasting says that the answer vouches for stored topology, which an
	// earlier command may still be writing.
	Lasting bool
	Changes []Change
	Events  []Event

	restoring        bool // no one wants the changes
	removesTransient bool // what is transient may be stored, and is to be removed
}

// Change is a piece of topology to store, or with a nil Value to remove.
type Change struct {
	Key   string
	Value []byte
}

func (r *Result) store(key string, value []byte) {
	r.Changes = append(r.Changes, Change{key, value})
}

// expect makes room for changes. Copying very many as the list grows cannot be preempted, and would hold up the whole process.
func (r *Result) expect(changes int) {
	const few = 100
	const besides = 100 // for what the command does after them
	if changes > few {
		r.Changes = slices.Grow(r.Changes, changes+besides)
	}
}

// stores reports whether a piece of topology is written down. A durable one makes the result Lasting.
func (v *VHost) stores(durable bool, out *Result) bool {
	out.Lasting = out.Lasting || durable
	return !v.env.StoresNothing && (durable || out.removesTransient || v.env.Node.StoresTransient())
}

// Do carries out a command of the broker's own.
func (v *VHost) Do(c Command) (Result, error) { return v.DoAs(nil, c) }

// DoAs carries out a command if who may, and returns once its effect will
// survive a crash.
func (v *VHost) DoAs(who Actor, c Command) (Result, error) {
	g := guard{v: v, who: who}
	v.mu.RLock()
	g.authorize(c)
	v.mu.RUnlock()
	if g.err != nil {
		return Result{}, g.err
	}
	by := ""
	if who != nil {
		by = who.Name()
	}
	if d, ok := c.(deletion); ok {
		return d.submit(v, by)
	}
	return v.env.Submit(v, c, by)
}

// Apply is for package topology, which keeps the journal from committing meanwhile,
// and stores the changes. A command that fails has changed nothing.
func (v *VHost) Apply(c Command) (Result, error) {
	l := v.Lock()
	defer l.Unlock()
	return l.Apply(c)
}

// Locked is a vhost whose lock is held, so that no one sees it between two commands.
type Locked struct{ vhost *VHost }

// Lock waits for the vhost's lock. Until Unlock, call only the methods of Locked.
func (v *VHost) Lock() Locked {
	v.mu.Lock()
	return Locked{v}
}

// Unlock undoes Lock.
func (l Locked) Unlock() { l.vhost.mu.Unlock() }

// Apply is that of the VHost.
func (l Locked) Apply(c Command) (out Result, err error) {
	v := l.vhost
	// A connection to a deleted vhost still has to end.
	if _, isRelease := c.(ReleaseOwner); v.destroyed && !isRelease {
		return out, amqp.Errorf(amqp.ConnectionForced, "vhost '%s' is deleted", v.name)
	}
	err = c.apply(v, &out)
	return out, err
}

const reservedPrefix = "amq."

var lineBreaks = strings.NewReplacer("\n", "", "\r", "")

// cleanName drops line breaks, as RabbitMQ does.
func cleanName(name string) string {
	if !strings.ContainsAny(name, "\r\n") {
		return name
	}
	return lineBreaks.Replace(name)
}
