package backend

import (
	"fmt"
	"sync/atomic"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

// Leadership is the part of a cluster's proxy that needs no other node. It keeps
// what is in force, and opens the queue whenever this node comes to lead it.
type Leadership struct {
	Spec
	// The Parent's Commands lock guards these two.
	settings queue.Settings
	rule     *KeyRule

	present atomic.Pointer[term] // nil unless this node leads the queue
}

// term is one time that a node leads a queue.
type term struct {
	leadership *Leadership
	local      Local
	changed    func()
	ended      atomic.Bool
}

func (t *term) end() {
	t.ended.Store(true)
	t.leadership.present.CompareAndSwap(t, nil)
}

// NewLeadership returns that of a queue which this node does not lead yet.
func NewLeadership(spec Spec, settings queue.Settings) *Leadership {
	return &Leadership{Spec: spec, settings: settings}
}

// Lead opens the queue on this node, with a journal of its own. changed is queue.Parent.Changed.
func (l *Leadership) Lead(env *queue.Env, lanes []record.LaneState, changed func()) Local {
	commands := l.Parent.Commands()
	commands.Lock()
	defer commands.Unlock()
	t := &term{leadership: l, changed: changed}
	t.local = open(&common{Spec: l.Spec, env: env, term: t}, l.settings, lanes)
	t.local.Deduplicate(l.rule)
	l.present.Store(t)
	return t.local
}

// Local implements Queue.
func (l *Leadership) Local() Local {
	if t := l.present.Load(); t != nil {
		return t.local
	}
	return nil
}

// Configure implements Queue.
func (l *Leadership) Configure(settings queue.Settings) {
	l.settings = settings
	if local := l.Local(); local != nil {
		local.Configure(settings)
	}
}

// Deduplicate implements Queue.
func (l *Leadership) Deduplicate(rule *KeyRule) {
	l.rule = rule
	if local := l.Local(); local != nil {
		local.Deduplicate(rule)
	}
}

// CloseKeys implements Queue. A leader closes those of its own Local.
func (*Leadership) CloseKeys() {}

// Keeps implements Queue. A cluster keeps transient messages too.
func (l *Leadership) Keeps(bool) bool { return l.Durable }

// Offsets implements Queue.
func (l *Leadership) Offsets() (Offsets, error) {
	if !l.IsStream() {
		return Offsets{}, l.notAStream()
	}
	local := l.Local()
	if local == nil {
		return Offsets{}, LedElsewhere(l.Parent)
	}
	return local.Offsets()
}

// LedElsewhere refuses what only the node that leads a queue can do.
func LedElsewhere(queue fmt.Stringer) error {
	return amqp.Errorf(amqp.PreconditionFailed, "%s is not led by this node just now: try again", queue)
}
