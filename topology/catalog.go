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

// Catalog is a persist.Catalog that restores definitions with a node's own
// code, so that it refuses exactly what a node would.
type Catalog struct {
	record.Store // only Lanes is called, as no queue is started

	restored  *Topology
	problem   func(string)
	restoring string            // the key
	queues    map[uint64]string // describes each by its id
	whole     map[string]bool   // the keys of the counters, users, vhosts and queues
	repairs   map[string][]byte // a nil value removes the key
	counter   int64             // of queue ids, as stored
	highestID int64             // that a queue has
}

// Restore implements persist.Catalog.
func (c *Catalog) Restore(stored func(func(string, []byte) error) error, problem func(string)) (map[uint64]string, error) {
	c.problem = problem
	c.queues = map[uint64]string{}
	c.whole = map[string]bool{}
	c.repairs = map[string][]byte{}
	c.restored = newTopology(Options{
		Queues:           &queue.Env{Store: c, Clock: clock.System{}, Budget: queue.NewBudget(1)},
		Log:              zerolog.Nop(),
		DefaultQueueType: setting.Classic,
	})
	if err := stored(c.restore); err != nil {
		return nil, err
	}
	c.counter = c.restored.lastQueueID.Load()
	if len(c.whole) > 0 && (!c.whole[countersKind] || c.counter < c.highestID) {
		problem("the counter of queue ids is missing or behind")
	}
	return c.queues, nil
}

func (c *Catalog) restore(key string, value []byte) error {
	host, inner, isContent := splitContentKey(key)
	if isContent && !c.whole[vhostKind+host] {
		c.problem(fmt.Sprintf("the definition of vhost %q is missing", host))
		replacement := c.defineVHost(host)
		if err := c.restored.restore(vhostKind+host, replacement); err != nil {
			return err
		}
	}
	c.restoring = key
	if err := c.restored.restore(key, value); err != nil {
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
	kind, name := cutKind(inner)
	if kind == storageKind {
		c.queues[id] = fmt.Sprintf("exchange %q in vhost %q", name, host)
	} else {
		c.queues[id] = describeQueue(host, name)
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
	storedID := int64(id)
	arguments := amqp.Table{{Name: setting.QueueTypeArgument, Value: string(setting.Classic)}}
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
	c.restored.lastQueueID.Store(max(c.counter, c.highestID))
	if err := c.restored.applyAll(&out, commands...); err != nil {
		panic(err) // none of these commands can fail
	}
	for _, change := range out.Changes {
		c.repairs[change.Key] = change.Value
	}
	c.counter = c.restored.lastQueueID.Load()
	c.repair(countersKind, counterFields(&c.counter))
	return c.repairs
}

func (c *Catalog) defineVHost(name string) []byte {
	return c.repair(vhostKind+name, definition.Fields{"name": &name})
}

func (c *Catalog) repair(key string, fields definition.Fields) []byte {
	c.whole[key] = true
	c.repairs[key] = fields.Encode()
	return c.repairs[key]
}

func describeQueue(host, name string) string { return fmt.Sprintf("queue %q in vhost %q", name, host) }
