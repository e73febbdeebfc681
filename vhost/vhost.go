// Package vhost is one namespace of exchanges and queues, and its rules: what
// may be declared and bound, which settings hold, where a publish goes and
// where a dead message goes next.
//
// Its topology changes only by Commands. Do hands one to the node's topology
// journal, which calls Apply. Errors carry their AMQP reply code.
package vhost

import (
	"fmt"
	"sync"
	"sync/atomic"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost/setting"
)

// Env is what a node's vhosts share.
type Env struct {
	Queues *queue.Env
	Meters *Meters
	Log    zerolog.Logger
	// Submit journals a command, has it applied, and returns once it will last.
	// by is the user who asked, or empty.
	Submit func(v *VHost, c Command, by string) (Result, error)
	// AsFirstRelease reports whether commands must do what they did in the first release. Only a command may call it.
	AsFirstRelease func() bool
	// RaiseFormat comes before a definition that the first release would take to mean something else.
	RaiseFormat func()
	// NextQueueID is called only during Apply.
	NextQueueID func() uint64
	// DefaultQueueType holds in a vhost that has none. It is read only during Apply.
	DefaultQueueType setting.QueueType
	Cluster          Cluster // nil on a single node

	eventBindings atomic.Int64
	owing         sync.WaitGroup // one for each Owed
}

// VHost is a namespace. It is safe for concurrent use.
type VHost struct {
	env     *Env
	name    string
	meters  meterSet
	tracing atomic.Bool

	// mu guards the topology. Publishers share it for one batch's routing.
	// Lock order: the journal's Atomically, then mu, then a queue's lock.
	mu        sync.RWMutex
	settings  Settings
	destroyed bool
	exchanges map[string]*exchangeNode
	queues    map[string]*Queue
	// listed has them in about the order in which they were made, and so lie in
	// memory: a pass over many is several times faster than in the map's order.
	listed   []*Queue
	owned    map[Owner]map[*Queue]struct{}
	policies map[policyName]*policy
	repliers map[string]Replier
	storages map[string]*exchangeStorage
	screens  int // those that are on
	bindings int

	federated map[End]Federated
}

// Owner identifies the connection that an exclusive queue belongs to. 0 is none.
type Owner uint64

// New returns a vhost that has only the standard exchanges. Restore what it
// stored, then Start it.
func New(env *Env, name string, settings Settings) *VHost {
	v := &VHost{
		env: env, name: name, meters: newMeterSet(env.Meters),
		exchanges: map[string]*exchangeNode{}, queues: map[string]*Queue{}, owned: map[Owner]map[*Queue]struct{}{},
		policies: map[policyName]*policy{}, repliers: map[string]Replier{}, storages: map[string]*exchangeStorage{},
		federated: map[End]Federated{},
	}
	v.Configure(settings)
	for name, kind := range map[string]string{
		"": "direct", "amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic",
		"amq.headers": "headers", "amq.match": "headers", TraceExchange: "topic",
	} {
		if err := v.addExchange(DeclareExchange{Name: name, Type: kind, Durable: true, Internal: name == TraceExchange}, &Result{}); err != nil {
			panic(err)
		}
	}
	return v
}

// Name returns the vhost's name.
func (v *VHost) Name() string { return v.name }

// describe names a resource as RabbitMQ's errors do.
func (v *VHost) describe(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, v.name)
}

func (v *VHost) notFound(kind, name string) error {
	return amqp.Errorf(amqp.NotFound, "no %s", v.describe(kind, name))
}

var errDefaultExchange = amqp.Errorf(amqp.AccessRefused, "operation not permitted on the default exchange")

func reservedName(kind, name string) error {
	return amqp.Errorf(amqp.AccessRefused, "%s name '%s' contains reserved prefix 'amq.*'", kind, name)
}
