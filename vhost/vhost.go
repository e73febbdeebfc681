// Package vhost is one namespace of exchanges and queues, and its rules: what
// may be declared and bound, which settings hold, where a publish goes and
// where a dead message goes next.
//
// Its topology changes only by Commands. Do hands one to the node's topology
// journal, which calls Apply. Errors carry their AMQP reply code.
package vhost

import (
	"fmt"
	"maps"
	"slices"
	"sync"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/queue"
)

// Env is what a node's vhosts share.
type Env struct {
	Queues *queue.Env
	Log    zerolog.Logger
	// Submit journals a command, has it applied, and returns once it will last.
	Submit func(*VHost, Command) (Result, error)
	// NextQueueID is called only during Apply.
	NextQueueID func() uint64
}

// VHost is a namespace. It is safe for concurrent use.
type VHost struct {
	env              *Env
	name             string
	defaultQueueType QueueType

	// mu guards the topology. Publishers share it for one batch's routing.
	// Lock order: the journal's Atomically, then mu, then a queue's lock.
	mu        sync.RWMutex
	exchanges map[string]*exchangeNode
	queues    map[string]*Queue
	owned     map[Owner]map[*Queue]struct{}
	policies  map[policyName]*policy
	repliers  map[string]Replier
}

// Owner identifies the connection that an exclusive queue belongs to. 0 is none.
type Owner uint64

// New returns a vhost that has only the standard exchanges. Restore what it
// stored, then Start it.
func New(env *Env, name string, defaultQueueType QueueType) *VHost {
	v := &VHost{
		env: env, name: name, defaultQueueType: defaultQueueType,
		exchanges: map[string]*exchangeNode{}, queues: map[string]*Queue{}, owned: map[Owner]map[*Queue]struct{}{},
		policies: map[policyName]*policy{}, repliers: map[string]Replier{},
	}
	for name, kind := range map[string]string{
		"": "direct", "amq.direct": "direct", "amq.fanout": "fanout", "amq.topic": "topic",
		"amq.headers": "headers", "amq.match": "headers",
	} {
		if err := v.addExchange(DeclareExchange{Name: name, Type: kind, Durable: true}); err != nil {
			panic(err)
		}
	}
	return v
}

// Name returns the vhost's name.
func (v *VHost) Name() string { return v.name }

// Start lets restored queues expire and dead-letter, now that all are there.
func (v *VHost) Start() {
	for _, q := range v.allQueues() {
		q.messages.Start()
	}
}

// Close stops every queue, and leaves what is stored.
func (v *VHost) Close() {
	for _, q := range v.allQueues() {
		q.messages.Close()
	}
}

func (v *VHost) allQueues() []*Queue {
	v.mu.RLock()
	defer v.mu.RUnlock()
	return slices.Collect(maps.Values(v.queues))
}

// describe names a resource as RabbitMQ's errors do.
func (v *VHost) describe(kind, name string) string {
	return fmt.Sprintf("%s '%s' in vhost '%s'", kind, name, v.name)
}

func (v *VHost) notFound(kind, name string) error {
	return amqp.Errorf(amqp.NotFound, "no %s", v.describe(kind, name))
}
