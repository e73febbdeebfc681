// Package topology holds a node's vhosts, users, permissions and parameters.
// What is inside a vhost is left to package vhost.
//
// They change only by a [Command]. Commands are applied one at a time, and their
// changes are stored in that order. A single node applies one at once and journals
// its effect (journal.go). In a cluster it goes through the Raft log, and every
// node applies it (replicated.go), so its effect may depend on nothing that differs
// between nodes. Several commands that must all succeed, as those of an import,
// are first tried on a copy (rehearse.go). On a single node, a slow command keeps
// waiting only the vhosts that it reaches (slow.go).
//
// Loading judges nothing again: what was accepted once is restored as it is (load.go).
package topology

import (
	"cmp"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/meters"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/setting"
)

// Options is what a Topology is made from.
type Options struct {
	Queues *queue.Env
	Log    zerolog.Logger
	// DefaultQueueType holds in each vhost that names none of its own.
	DefaultQueueType setting.QueueType
	// EventVHost is the vhost that has the event exchange, whenever it exists.
	EventVHost string
	// StatsInterval is the time between samples; 0 is stats.DefaultInterval.
	StatsInterval time.Duration
	Cluster       Cluster // nil on a single node
	// IsOfFirstRelease reports whether the definitions mean what they did in that release. It is
	// nil, as is RaiseFormat, for a topology that is only looked at. Only commands and Open call them.
	IsOfFirstRelease func() bool
	RaiseFormat      func()
	// Stored calls use with all that the journal was told to Define, in order of key.
	Stored func(use func(key string, value []byte) error) error
}

// Topology is safe for concurrent use.
type Topology struct {
	options   Options
	env       vhost.Env
	forwarder publish.Forwarder
	isNew     bool
	// isIncomplete is set by load, and does not change afterwards.
	isIncomplete bool
	closing      chan struct{}
	changed      atomic.Pointer[chan struct{}] // nil until someone asks
	onRevocation atomic.Pointer[func(Revocation)]

	lastQueueID atomic.Int64

	// A command has its turn while it holds order, or is the slow one (slow.go). order guards this block.
	// Lock order: order, the journal's Atomically, then mu and the vhosts' locks. Only a command holds both of those.
	order sync.Mutex
	// slow has the names of the vhosts that a slow command has claimed. It is nil while there is none.
	slow          map[string]bool
	slowEnded     sync.Cond
	storedQueueID int64  // lastQueueID as the store has it, or -1
	credentials   uint64 // the last that a user was given
	lastWrite     *write
	eventVHost    string // as the node that asked has it
	stopSampling  func() bool
	upgraded      bool // a single node has migrated what the first release stored

	// To change these, a command needs its turn and mu; to read them, either will do.
	mu         sync.RWMutex
	hosts      map[string]*host
	users      map[string]*auth.User
	globals    parameters
	placements map[string]Placement
	notes      map[string]LinkNote
	// epoch moves whenever they change.
	epoch atomic.Uint64
}

func newTopology(o Options) *Topology {
	t := &Topology{
		options:       o,
		closing:       make(chan struct{}),
		storedQueueID: -1,
		eventVHost:    o.EventVHost,
		hosts:         map[string]*host{},
		users:         map[string]*auth.User{},
		globals:       parameters{},
		placements:    map[string]Placement{},
		notes:         map[string]LinkNote{},
	}
	t.slowEnded.L = &t.order
	sampler := stats.NewSampler(cmp.Or(o.StatsInterval, stats.DefaultInterval), o.Queues.Clock.Now())
	t.env = vhost.Env{
		Queues:           o.Queues,
		Meters:           meters.NewNode(sampler),
		Log:              o.Log,
		Node:             o.Cluster,
		Forward:          t.forwarder.Forward,
		DefaultQueueType: o.DefaultQueueType,
		Submit:           t.submit,
		NextQueueID:      t.nextQueueID,
		AsFirstRelease:   t.asFirstRelease,
		RaiseFormat:      t.raiseFormat,
	}
	if o.Cluster == nil {
		t.env.Node = vhost.SingleNode(o.Queues)
	}
	return t
}

func (t *Topology) raiseFormat() {
	if t.options.RaiseFormat != nil {
		t.options.RaiseFormat()
	}
}

// Open restores the stored topology and starts its queues.
func Open(o Options) (*Topology, error) {
	t := newTopology(o)
	if err := t.load(); err != nil {
		return nil, err
	}
	if o.Cluster == nil {
		if err := t.upgradeSingleNode(); err != nil {
			return nil, err
		}
		if err := t.tidySingleNode(); err != nil {
			return nil, err
		}
	}
	for _, h := range t.hosts {
		h.Start()
	}
	if v := t.VHost(o.EventVHost); v != nil && o.Cluster == nil {
		if _, err := v.Do(vhost.AddEventExchange{}); err != nil {
			return nil, err
		}
	}
	t.env.Meters.Sampler.Prime()
	t.sampleLater()
	return t, nil
}

// tidySingleNode undoes what a cluster or a salvage has left in the vhosts.
func (t *Topology) tidySingleNode() error {
	for _, h := range t.hosts {
		for _, c := range []vhost.Command{vhost.RemoveTransient{}, vhost.RepairExchanges{}} {
			if _, err := h.Do(c); err != nil {
				return err
			}
		}
	}
	return nil
}

// IsNew reports whether nothing was stored when the topology was opened.
func (t *Topology) IsNew() bool { return t.isNew }

// Meters returns the node's totals.
func (t *Topology) Meters() *meters.Node { return t.env.Meters }

func (t *Topology) sampleLater() {
	t.order.Lock()
	defer t.order.Unlock()
	if t.isClosed() {
		return
	}
	clock := t.options.Queues.Clock
	t.stopSampling = clock.AfterFunc(clock.Now(), t.env.Meters.Sampler.Interval(), t.sample)
}

func (t *Topology) sample() {
	t.sampleLater() // first, so that the interval does not grow by the time that a sample takes
	t.env.Meters.Sampler.Tick(t.options.Queues.Clock.Now())
}

func (t *Topology) isClosed() bool {
	select {
	case <-t.closing:
		return true
	default:
		return false
	}
}

// Close stops all queues. Their last writes are scheduled when it returns.
func (t *Topology) Close() {
	t.order.Lock()
	close(t.closing)
	t.awaitNoSlow()
	t.stopSampling()
	t.order.Unlock()
	for _, v := range t.VHosts() {
		v.Close()
	}
	t.forwarder.Wait()
}

func (t *Topology) nextQueueID() uint64 { return uint64(t.lastQueueID.Add(1)) }

// EventsWanted reports whether Announce would reach anyone.
func (t *Topology) EventsWanted() bool { return t.env.EventsWanted() }

// Announce publishes an event, if events are wanted. No lock may be held.
func (t *Topology) Announce(e vhost.Event) {
	if !t.EventsWanted() {
		return
	}
	if v := t.VHost(t.options.EventVHost); v != nil {
		publish.Announce(v, e, t.options.Queues.Clock.Now())
	}
}
