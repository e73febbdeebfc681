package vhost

import (
	"cmp"
	"strings"

	"github.com/leveret/leveret/amqp"
)

// Command is a change to a vhost's topology. Applying one depends on nothing
// but the command and the topology, so it carries any random name it needs.
type Command interface {
	apply(v *VHost, out *Result) error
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

	restoring      bool // no one wants the changes
	leavingCluster bool // what is transient is stored, and is to be removed
}

// Change is a piece of topology to store, or with a nil Value to remove.
type Change struct {
	Key   string
	Value []byte
}

// Do carries out a command of the broker's own.
func (v *VHost) Do(c Command) (Result, error) { return v.DoAs(nil, c) }

// DoAs carries out a command if who may, and returns once its effect will
// survive a crash.
func (v *VHost) DoAs(who Actor, c Command) (Result, error) {
	g := guard{v: v, who: who}
	var doomed []*Queue
	v.mu.RLock()
	g.authorize(c)
	if c, deletes := c.(interface{ doomed(*VHost) []*Queue }); deletes {
		doomed = c.doomed(v)
	}
	v.mu.RUnlock()
	if g.err != nil {
		return Result{}, g.err
	}
	d, isDeletion := c.(DeleteQueue)
	if isDeletion && v.env.Cluster != nil {
		return v.deleteNamedInCluster(d, actorName(who))
	}
	// What died before the queue did still reaches its target.
	for _, q := range doomed {
		l := q.local.Load()
		if l == nil {
			continue
		}
		heldBack, _ := l.FlushDeadLetters()
		if heldBack && isDeletion && !d.IfEmpty {
			return Result{}, cmp.Or(q.checkAccess(d.Owner), q.lettersHeldBack())
		}
	}
	by := actorName(who)
	if d, deletes := c.(DeleteExchange); deletes && d.IfUnused && v.env.Cluster != nil {
		return v.deleteUnusedInCluster(d, by)
	}
	return v.env.Submit(v, c, by)
}

func actorName(who Actor) string {
	if who == nil {
		return ""
	}
	return who.Name()
}

// Apply is for the topology journal, which calls it inside Journal.Atomically
// and stores the changes. A command that fails has changed nothing.
func (v *VHost) Apply(c Command) (out Result, err error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if _, releases := c.(ReleaseOwner); v.destroyed && !releases {
		return out, amqp.Errorf(amqp.ConnectionForced, "vhost '%s' is deleted", v.name)
	}
	err = c.apply(v, &out)
	return out, err
}

func (r *Result) store(key string, value []byte) {
	r.Changes = append(r.Changes, Change{key, value})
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
