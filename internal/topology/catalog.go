package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/auth"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/definition"
	"github.com/leveret/leveret/internal/topology"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
)

// The keys of definitions, as docs/storage.md lists them.
const (
	countersKey = "c"
	userKind    = "u"
	vhostKind   = "v"
	contentKind = "w"
	queueKind   = "3"
)

// catalog is a persist.Catalog that restores definitions with a node's own
// code, so that it refuses exactly what a node would.
type catalog struct {
	record.Store // only Lanes is called, as no queue is started

	problem   func(string)
	restoring string // the key
	queues    map[uint64]string
	whole     map[string]bool // the keys of the counters, users, vhosts and queues
	repairs   map[string][]byte
	hasUser   bool
	counter   int64
	highestID int64
}

var errNotStarted = errors.New("the topology is not to be started")

func (c *catalog) Restore(stored func(func(string, []byte) error) error, problem func(string)) (map[uint64]string, error) {
	c.problem, c.queues, c.whole, c.repairs = problem, map[uint64]string{}, map[string]bool{}, map[string][]byte{}
	_, err := topology.Open(topology.Options{
		Queues: &queue.Env{Store: c, Clock: clock.System{}, Budget: queue.NewBudget(1)},
		Log:    zerolog.Nop(), DefaultQueueType: vhost.Classic,
		Stored: func(restore func(string, []byte) error) error {
			err := stored(func(key string, value []byte) error { return c.restore(restore, key, value) })
			if err == nil {
				err = errNotStarted
			}
			return err
		},
	})
	if !errors.Is(err, errNotStarted) {
		return nil, err
	}
	if len(c.whole) > 0 && !c.hasUser {
		problem("no user is left; a salvage makes guest anew")
	}
	if len(c.whole) > 0 && (!c.whole[countersKey] || c.counter < c.highestID) {
		problem("the counter of queue ids is missing or behind")
	}
	return c.queues, nil
}

func (c *catalog) restore(restore func(string, []byte) error, key string, value []byte) error {
	host, inner, isContent := splitContentKey(key)
	if isContent && !c.whole[vhostKind+host] {
		c.problem(fmt.Sprintf("the definition of vhost %q is missing", host))
		if err := restore(vhostKind+host, c.defineVHost(host)); err != nil {
			return err
		}
	}
	c.restoring = key
	if err := restore(key, value); err != nil {
		c.problem(err.Error())
		c.repairs[key] = nil
		return nil
	}
	if !isContent || strings.HasPrefix(inner, queueKind) {
		c.whole[key] = true
	}
	c.hasUser = c.hasUser || strings.HasPrefix(key, userKind)
	if key == countersKey {
		return definition.Fields{"last-queue-id": &c.counter}.Decode(value)
	}
	return nil
}

// Lanes learns the id of the queue that is being restored.
func (c *catalog) Lanes(id uint64) []record.LaneState {
	host, inner, _ := splitContentKey(c.restoring)
	c.queues[id] = describeQueue(host, strings.TrimPrefix(inner, queueKind))
	c.highestID = max(c.highestID, int64(id))
	return nil
}

func (c *catalog) Adopt(id uint64) string {
	const prefix = contentKind + "\x01/" + queueKind
	name := fmt.Sprintf("salvaged-%d", id)
	for c.whole[prefix+name] {
		name += "+"
	}
	storedID, arguments := int64(id), amqp.Table{{Name: "x-queue-type", Value: string(vhost.Classic)}}
	c.repair(prefix+name, definition.Fields{"name": &name, "id": &storedID, "arguments": &arguments})
	c.highestID = max(c.highestID, storedID)
	if !c.whole[vhostKind+"/"] {
		c.defineVHost("/")
	}
	return describeQueue("/", name)
}

func (c *catalog) Repairs() map[string][]byte {
	if !c.hasUser {
		guest := auth.NewUser(auth.Guest, auth.Guest)
		c.repair(userKind+guest.Name, definition.Fields{"name": &guest.Name, "password-hash": &guest.PasswordHash})
		if !c.whole[vhostKind+"/"] {
			c.defineVHost("/")
		}
	}
	c.counter = max(c.counter, c.highestID)
	c.repair(countersKey, definition.Fields{"last-queue-id": &c.counter})
	return c.repairs
}

func (c *catalog) defineVHost(name string) []byte {
	return c.repair(vhostKind+name, definition.Fields{"name": &name})
}

func (c *catalog) repair(key string, fields definition.Fields) []byte {
	c.whole[key], c.repairs[key] = true, fields.Encode()
	return c.repairs[key]
}

func splitContentKey(key string) (host, inner string, ok bool) {
	if !strings.HasPrefix(key, contentKind) || len(key) < 2 || len(key) <= 2+int(key[1]) {
		return "", "", false
	}
	return key[2 : 2+int(key[1])], key[2+int(key[1]):], true
}

func describeQueue(host, name string) string { return fmt.Sprintf("queue %q in vhost %q", name, host) }
