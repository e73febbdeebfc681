package topology

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/sim"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/setting"
)

// large names the vhost of the slow commands. The name is in each of its stored keys, so a few thousand are a large commit.
var large = strings.Repeat("v", 250)

const (
	largeBindings = 4000
	largeQueues   = 1100
)

// slowCommands each act on the vhost that fillLarge makes.
var slowCommands = []struct {
	name string
	do   func(*Topology) error
	// rehearses says that the command reads the clock before it is applied.
	rehearses bool
}{
	{name: "delete a queue", do: func(t *Topology) error { return doInLarge(t, t.VHost(large).FindQueue("q").Drop(0)) }},
	{name: "delete an exchange", do: func(t *Topology) error { return doInLarge(t, vhost.DeleteExchange{Name: "x"}) }},
	{name: "unbind the last of an auto-delete exchange", do: func(t *Topology) error {
		return doInLarge(t, vhost.Unbind{Binding: vhost.Binding{Source: "fleeting", Destination: "q"}})
	}},
	{name: "set a policy", do: func(t *Topology) error { return doInLarge(t, trimming) }},
	{name: "delete the vhost", do: func(t *Topology) error {
		_, err := t.Do("", DeleteVHost{Name: large})
		return err
	}},
	{name: "import", rehearses: true, do: func(t *Topology) error {
		commands := []Command{PutUser{Name: "new"}, PutVHost{Name: "new"}, InVHost{"new", declare("q")}, InVHost{large, trimming}}
		for i := range largeBindings {
			commands = append(commands, InVHost{large, declare(fmt.Sprint("new", i))})
		}
		return t.DoAll("", commands...)
	}},
}

// trimming drops messages, and by deduplicating it has the format raised.
var trimming = vhost.SetPolicy{Name: "p", Pattern: "^q", ApplyTo: "queues", Definition: table("max-length", 1, "message-deduplication", true)}

func doInLarge(t *Topology, c vhost.Command) error {
	_, err := t.VHost(large).Do(c)
	return err
}

// fillLarge leaves the node using the vhost "/".
func (n *node) fillLarge() {
	delays := table("x-delayed-type", "topic") // so that deleting them reads the clock
	commands := []Command{
		PutVHost{Name: large},
		InVHost{large, declare("q")},
		InVHost{large, vhost.DeclareExchange{Name: "x", Type: "x-delayed-message", Durable: true, Arguments: delays}},
		InVHost{large, vhost.DeclareExchange{Name: "fleeting", Type: "x-delayed-message", Durable: true, AutoDelete: true, Arguments: delays}},
		InVHost{large, vhost.Bind{Binding: vhost.Binding{Source: "fleeting", Destination: "q"}}},
	}
	for i := range largeBindings {
		for _, b := range []vhost.Binding{{Destination: "q"}, {Destination: "fleeting", ToExchange: true}} {
			b.Source = "x"
			b.Key = fmt.Sprint("key.", i)
			commands = append(commands, InVHost{large, vhost.Bind{Binding: b}})
		}
	}
	for i := range largeQueues {
		commands = append(commands, InVHost{large, declare(fmt.Sprint("q", i))})
	}
	n.must(n.topology.DoAll("", commands...))
	n.VHost = n.topology.VHost(large)
	for _, name := range []string{"q", "q0", "q1"} {
		n.publish(name, 1, 2, 3)
	}
	record.Sync(n.store)
	n.VHost = n.topology.VHost("/")
}

// trap holds up the first goroutine that passes it once it is set.
type trap struct {
	isSet           atomic.Bool
	caught, release chan struct{}
}

func (t *trap) pass() {
	if t.isSet.CompareAndSwap(true, false) {
		close(t.caught)
		<-t.release
	}
}

type trappedClock struct {
	clock.System
	pass func()
}

func (c trappedClock) Now() time.Time {
	c.pass()
	return time.Now()
}

// trappedNode has a trap for each place at which a command can be held.
type trappedNode struct {
	*node
	atClock, atFormat, atLargeCommit trap
}

func startTrappedNode(t *testing.T) *trappedNode {
	n := &trappedNode{node: &node{t: t}}
	var err error
	n.store, err = persist.Open(persist.Options{Dir: "data", FS: vfs.NewMem(), Committing: func(bytes int) func() {
		if bytes > 1<<20 {
			n.atLargeCommit.pass()
		}
		return func() {}
	}})
	n.must(err)
	n.topology, err = Open(Options{
		Queues: &queue.Env{Journal: n.store, Store: n.store, Clock: trappedClock{pass: n.atClock.pass}, Budget: queue.NewBudget(1 << 20)},
		Stored: n.store.Definitions, DefaultQueueType: setting.Classic, RaiseFormat: n.atFormat.pass,
		StatsInterval: time.Hour, // so that only the command reads the clock
	})
	n.must(err)
	t.Cleanup(n.close)
	n.must(n.topology.DoAll("", PutVHost{Name: "/"}, InVHost{"/", declare("bystander")}))
	n.fillLarge()
	return n
}

// confirmation is a publish.Receipt.
type confirmation struct{ sync.WaitGroup }

func (c *confirmation) Hold()        { c.Add(1) }
func (c *confirmation) Release()     { c.Done() }
func (c *confirmation) Refuse([]int) { panic("the message is refused") }

// wantServiceWhile does what a client of another vhost would, with a command in the trap. A failure is a hang.
func (n *trappedNode) wantServiceWhile(in *trap, do func(*Topology) error) {
	in.caught = make(chan struct{})
	in.release = make(chan struct{})
	in.isSet.Store(true)
	done := make(chan error)
	go func() { done <- do(n.topology) }()
	select {
	case <-in.caught:
	case err := <-done:
		n.t.Fatalf("the command has passed the trap, and returned %v", err)
	}

	n.topology.Grant("guest", "/")
	var batch publish.Batch
	var confirmed confirmation
	n.route(&batch, "bystander", record.Content{Persistent: true, Body: []byte("a")})
	batch.Deliver(&confirmed)
	confirmed.Wait()
	n.do(declare("meanwhile"))
	id := n.queue("meanwhile").ID()

	close(in.release)
	n.must(<-done)
	n.wantBodies("bystander", "a")
	var stored int64
	n.must(n.store.Definitions(func(key string, value []byte) error {
		if key != countersKind {
			return nil
		}
		return counterFields(&stored).Decode(value)
	}))
	if last := n.topology.LastQueueID(); uint64(stored) != last || last < id {
		n.t.Errorf("the stored counter is %d, with the last id %d and a queue that has %d", stored, last, id)
	}
}

func TestAnotherVHostIsServedWhileASlowCommandIsApplied(t *testing.T) {
	for _, c := range slowCommands {
		t.Run(c.name, func(t *testing.T) {
			n := startTrappedNode(t)
			in := &n.atClock
			if c.rehearses {
				in = &n.atFormat
			}
			n.wantServiceWhile(in, c.do)
		})
	}
}

func TestAnotherVHostIsServedWhileASlowCommandIsWritten(t *testing.T) {
	for _, c := range slowCommands {
		if c.name == "set a policy" {
			continue // which writes little
		}
		t.Run(c.name, func(t *testing.T) {
			n := startTrappedNode(t)
			n.wantServiceWhile(&n.atLargeCommit, c.do)
		})
	}
}

// summarize opens a disk's store, and counts its definitions and the messages of each queue that has any.
// It starts no queue, so a policy does not act again.
func summarize(t *testing.T, disk *sim.Disk) string {
	store, err := persist.Open(persist.Options{Dir: "data", FS: disk})
	if err != nil {
		t.Fatal(err)
	}
	n := &node{t: t}
	defer func() { n.must(store.Close()) }()
	definitions := 0
	var messages []string
	n.must(store.Definitions(func(string, []byte) error {
		definitions++
		return nil
	}))
	for id := range store.LastQueue() + 1 {
		var count int64
		for _, lane := range store.Lanes(id) {
			count += lane.Tally.Count()
		}
		if count > 0 {
			messages = append(messages, fmt.Sprint(count, " in queue ", id))
		}
	}
	return fmt.Sprintf("%d definitions, and the messages %q", definitions, messages)
}

// The power is cut before each write, sync and change to a folder that the command causes.
func TestASlowCommandIsWholeOrAbsentAfterAPowerCut(t *testing.T) {
	for seed, c := range slowCommands {
		t.Run(c.name, func(t *testing.T) {
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			disk := sim.NewDisk(1 << 30)
			var mu sync.Mutex
			var isCutting bool
			var images []*sim.Disk
			changes := 0
			disk.Changing = func() {
				mu.Lock()
				defer mu.Unlock()
				if isCutting {
					changes++
					images = append(images, disk.AfterPowerCut([]int{0, 50, 100}[changes%3], random))
				}
			}
			setCutting := func(on bool) {
				mu.Lock()
				defer mu.Unlock()
				isCutting = on
			}
			n := &node{t: t, disk: disk}
			n.open()
			defer n.close()
			n.fillLarge()

			before := summarize(t, disk.AfterPowerCut(0, random))
			setCutting(true)
			n.must(c.do(n.topology))
			setCutting(false)
			answered := disk.AfterPowerCut(0, random)
			record.Sync(n.store)
			after := summarize(t, disk.Copy())
			if got := summarize(t, answered); got != after || after == before {
				t.Fatalf("after its answer a power cut leaves %s, want %s in place of %s", got, after, before)
			}
			outcomes := map[string]int{}
			for _, image := range images {
				outcomes[summarize(t, image)]++
			}
			if outcomes[before] == 0 || outcomes[after] == 0 || len(outcomes) != 2 {
				t.Errorf("power cuts leave %v, want both %s and %s", outcomes, before, after)
			}
			t.Log(outcomes)
		})
	}
}
