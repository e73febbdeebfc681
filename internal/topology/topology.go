// Package topology holds a node's vhosts and users, and journals the commands
// that change them. Commands are applied one at a time, and the changes that
// they make are stored in that order.
package topology

import (
	"net/netip"
	"sync"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// Options is what a Topology is made from.
type Options struct {
	Queues *queue.Env
	Log    zerolog.Logger
	// DefaultQueueType holds in each vhost that names none of its own.
	DefaultQueueType vhost.QueueType
	// Stored calls use with all that the journal was told to Define, in order of key.
	Stored func(use func(key string, value []byte) error) error
}

// Topology is safe for concurrent use.
type Topology struct {
	options Options
	env     vhost.Env
	// These two do not change after Open.
	vhosts map[string]*vhost.VHost
	users  map[string]auth.User

	// mu orders the commands. Lock order: the journal's Atomically, mu, a vhost's lock.
	mu            sync.Mutex
	lastQueueID   int64
	storedQueueID int64
	lastWrite     *write
	closed        bool
}

// Open restores the stored topology and starts its queues. On a new node it
// makes the vhost "/" and the guest.
func Open(o Options) (*Topology, error) {
	t := &Topology{options: o, vhosts: map[string]*vhost.VHost{}, users: map[string]auth.User{}}
	t.env = vhost.Env{Queues: o.Queues, Log: o.Log, Submit: t.submit, NextQueueID: t.nextQueueID}
	isNew := true
	err := o.Stored(func(key string, value []byte) error {
		isNew = false
		return t.restore(key, value)
	})
	if err == nil && isNew {
		err = t.seed()
	}
	if err != nil {
		return nil, err
	}
	t.storedQueueID = t.lastQueueID
	for _, v := range t.vhosts {
		v.Start()
	}
	return t, nil
}

// Close stops all queues. Their last writes are scheduled when it returns.
func (t *Topology) Close() {
	t.mu.Lock()
	t.closed = true
	t.mu.Unlock()
	for _, v := range t.vhosts {
		v.Close()
	}
}

// VHost returns a vhost, or nil.
func (t *Topology) VHost(name string) *vhost.VHost { return t.vhosts[name] }

// Authenticate checks a login. Its errors are package auth's.
func (t *Topology) Authenticate(name, password string, from netip.Addr) error {
	return t.users[name].Check(password, from)
}

func (t *Topology) nextQueueID() uint64 {
	t.lastQueueID++
	return uint64(t.lastQueueID)
}

// submit is the single node's topology journal. The command takes effect at
// once, in the same commit as whatever it does to messages, and only a command
// about durable things waits for that commit.
func (t *Topology) submit(v *vhost.VHost, c vhost.Command) (result vhost.Result, err error) {
	var last *write
	t.options.Queues.Journal.Atomically(func() {
		t.mu.Lock()
		defer t.mu.Unlock()
		if t.closed {
			err = amqp.Errorf(amqp.ConnectionForced, "the broker is shutting down")
			return
		}
		if result, err = v.Apply(c); len(result.Changes) > 0 {
			t.store(t.qualify(v, result.Changes))
		}
		last = t.lastWrite
	})
	if last != nil && err == nil && (result.Lasting || len(result.Changes) > 0) {
		<-last.done
	}
	return result, err
}

func (t *Topology) store(changes []vhost.Change) {
	t.lastWrite = &write{changes, make(chan struct{})}
	t.options.Queues.Journal.Schedule(t.lastWrite)
	t.options.Queues.Journal.Hurry()
}

// write is one command's changes, as a record.Source.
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
