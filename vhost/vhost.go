// Package vhost is one namespace of exchanges and queues: what may be declared
// and bound, which settings hold, and where a message goes.
//
// Its topology changes only by Commands. Do hands one to Env.Submit, and package
// topology then calls Apply. Errors carry their AMQP reply code.
//
// It holds no message. Those of a Queue are behind a backend.Queue, which the Node
// supplies: a local queue, a stream or a cluster's proxy. The Node also answers
// all else in which a cluster's member differs from a single node.
// Packages publish, transfer and forecast act on what a Router finds.
package vhost

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/meters"
	"github.com/leveret/leveret/vhost/setting"
)

// Env is what a node's vhosts share.
type Env struct {
	Node   Node
	Queues *queue.Env
	Meters *meters.Node
	Log    zerolog.Logger
	// Submit journals a command, has it applied, and returns once it will last.
	// by is the user who asked, or empty.
	Submit func(v *VHost, c Command, by string) (Result, error)
	// Forward is queue.Parent.DeadLetter, for a queue's dead letters and for an exchange's due messages.
	Forward func(from *Queue, letters []queue.Letter) (congested []<-chan struct{})

	// The rest is only for a command that is being applied.

	// AsFirstRelease reports whether commands must do what they did in the first release.
	AsFirstRelease func() bool
	// RaiseFormat comes before a definition that the first release would take to mean something else.
	RaiseFormat func()
	NextQueueID func() uint64
	// DefaultQueueType holds in a vhost that has none.
	DefaultQueueType setting.QueueType
	// StoresNothing spares a Double the work of most Changes.
	StoresNothing bool

	eventBindings atomic.Int64
}

// VHost is a namespace. It is safe for concurrent use.
type VHost struct {
	env     *Env
	name    string
	meters  *meters.VHost
	tracing atomic.Bool
	journal *Journal
	// queueEnv is env.Queues with that journal, for a single node's queues.
	queueEnv queue.Env

	// mu guards the topology. A command holds it alone, and publishers share it for one batch's
	// routing. An unexported function needs it, unless it takes it or says otherwise.
	// Lock order: the journal's Atomically, then mu, then a queue's lock.
	mu        sync.RWMutex
	settings  Settings
	destroyed bool
	exchanges map[string]*exchangeNode
	queues    map[string]*Queue
	// listed has them in about the order in which they were made, and so lie in
	// memory: a pass over many is several times faster than in the map's order.
	listed    []*Queue
	owned     map[Owner]map[*Queue]struct{}
	policies  PolicySet
	repliers  map[string]Replier
	storages  map[string]*storage // by exchange
	federated map[End]Federated

	bindingCount       int
	deduplicatingCount int // of exchanges
}

// Owner identifies the connection that an exclusive queue belongs to. 0 is none.
type Owner uint64

// TraceExchange gets a copy of each publish and delivery while a vhost is traced.
const TraceExchange = "amq.rabbitmq.trace"

var standardExchanges = []DeclareExchange{
	{Name: "", Type: "direct", Durable: true},
	{Name: "amq.direct", Type: "direct", Durable: true},
	{Name: "amq.fanout", Type: "fanout", Durable: true},
	{Name: "amq.topic", Type: "topic", Durable: true},
	{Name: "amq.headers", Type: "headers", Durable: true},
	{Name: "amq.match", Type: "headers", Durable: true},
	{Name: TraceExchange, Type: "topic", Durable: true, Internal: true},
}

// New returns a vhost that has only the standard exchanges. Restore what it stored, and then start it.
func New(env *Env, name string, settings Settings) *VHost {
	v := &VHost{
		env:       env,
		name:      name,
		meters:    env.Meters.NewVHost(),
		exchanges: map[string]*exchangeNode{},
		queues:    map[string]*Queue{},
		owned:     map[Owner]map[*Queue]struct{}{},
		repliers:  map[string]Replier{},
		storages:  map[string]*storage{},
		federated: map[End]Federated{},
	}
	v.queueEnv = *env.Queues
	v.journal = newJournal(env.Queues.Journal, &v.queueEnv)
	v.queueEnv.Journal = v.journal
	v.configure(settings)
	for _, d := range standardExchanges {
		if err := v.addExchange(d, &Result{}); err != nil {
			panic(err)
		}
	}
	return v
}

// Name returns the vhost's name.
func (v *VHost) Name() string { return v.name }

// Env returns what it shares with the node's other vhosts.
func (v *VHost) Env() *Env { return v.env }

// Budget returns the memory budget that all the node's queues share.
func (v *VHost) Budget() *queue.Budget { return v.env.Queues.Budget }

// Meters returns the vhost's totals.
func (v *VHost) Meters() *meters.VHost { return v.meters }

// describe names a resource as RabbitMQ's errors do. Like the errors below, it needs no lock.
func (v *VHost) describe(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, v.name)
}

// NotFound is the error for a "queue" or an "exchange" that is not there.
func (v *VHost) NotFound(kind, name string) error {
	return amqp.Errorf(amqp.NotFound, "no %s", v.describe(kind, name))
}

var errDefaultExchange = amqp.Errorf(amqp.AccessRefused, "operation not permitted on the default exchange")

func reservedName(kind, name string) error {
	return amqp.Errorf(amqp.AccessRefused, "%s name '%s' contains reserved prefix 'amq.*'", kind, name)
}
