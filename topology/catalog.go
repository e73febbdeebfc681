package topology

import (
	"fmt"
	"strings"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist/definition"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// These start the keys that package vhost gives to queues, and to what exchanges store.
const queueKind, storageKind = "3", "0"

// Catalog is a persist.Catalog that restores definitions with a node's own
// code, so that it refuses exactly what a node would.
type Catalog struct {
	record.Store // only Lanes is called, as no queue is started

	restored  *Topology
	problem   func(string)
	restoring string // the key
	queues    map[uint64]string
	whole     map[string]bool // the keys of the counters, users, vhosts and queues
	repairs   map[string][]byte
	counter   int64
	highestID int64
}

// Restore implements persist.Catalog.
func (c *Catalog) Restore(stored func(func(string, []byte) error) error, problem func(string)) (map[uint64]string, error) {
	c.problem, c.queues, c.whole, c.repairs = problem, map[uint64]string{}, map[string]bool{}, map[string][]byte{}
	t := newTopology(Options{
		Queues: &queue.Env{Store: c, Clock: clock.System{}, Budget: queue.NewBudget(1)}, Log: zerolog.Nop(), DefaultQueueType: setting.Classic,
	})
	if err := stored(func(key string, value []byte) error { return c.restore(t.restore, key, value) }); err != nil {
		return nil, err
	}
	c.restored, c.counter = t, t.lastQueueID
	if len(c.whole) > 0 && (!c.whole[countersKind] || c.counter < c.highestID) {
		problem("the counter of queue ids is missing or behind")
	}
	return c.queues, nil
}

func (c *Catalog) restore(restore func(string, []byte) error, key string, value []byte) error {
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
	return nil
}

// Lanes learns the id of the queue that is being restored.
func (c *Catalog) Lanes(id uint64) []record.LaneState {
	host, inner, _ := splitContentKey(c.restoring)
	if c.queues[id] = describeQueue(host, inner[1:]); inner[:1] == storageKind {
		c.queues[id] = fmt.Sprintf("exchange %q in vhost %q", inner[1:], host)
	}
	c.highestID = max(c.highestID, int64(id))
	return nil
}

// Adopt implements persist.Catalog.
func (c *Catalog) Adopt(id uint64) string {
	prefix := contentKey("/", queueKind)
	name := fmt.Sprintf("salvaged-%d", id)
	for c.whole[prefix+name] {
		name += "+"
	}
	storedID, arguments := int64(id), amqp.Table{{Name: "x-queue-type", Value: string(setting.Classic)}}
	c.repair(prefix+name, definition.Fields{"name": &name, "id": &storedID, "arguments": &arguments})
	c.highestID = max(c.highestID, storedID)
	if !c.whole[vhostKind+"/"] {
		c.defineVHost("/")
	}
	return describeQueue("/", name)
}

// Repairs implements persist.Catalog. If no user is left, it makes the guest anew.
func (c *Catalog) Repairs() map[string][]byte {
	var commands []Command
	for _, v := range c.restored.VHosts() {
		commands = append(commands, InVHost{VHost: v.Name(), Command: vhost.RepairExchanges{}})
	}
	if len(c.restored.users) == 0 {
		everything := auth.Permission{User: auth.Guest, VHost: "/", Configure: ".*", Write: ".*", Read: ".*"}
		commands = append(commands, Seed(everything, auth.NewPassword(auth.SHA256, auth.Guest), []string{auth.Administrator})...)
	}
	var out outcome
	c.restored.lastQueueID = max(c.counter, c.highestID)
	if err := c.restored.applyAll(&out, commands...); err != nil {
		panic(err)
	}
	for _, change := range out.Changes {
		c.repairs[change.Key] = change.Value
	}
	c.counter = c.restored.lastQueueID
	c.repair(countersKind, definition.Fields{"last-queue-id": &c.counter})
	return c.repairs
}

func (c *Catalog) defineVHost(name string) []byte {
	return c.repair(vhostKind+name, definition.Fields{"name": &name})
}

func (c *Catalog) repair(key string, fields definition.Fields) []byte {
	c.whole[key], c.repairs[key] = true, fields.Encode()
	return c.repairs[key]
}

func describeQueue(host, name string) string { return fmt.Sprintf("queue %q in vhost %q", name, host) }
