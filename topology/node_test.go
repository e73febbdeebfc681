package topology

import (
	"errors"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/setting"
)

// node is a topology on a disk in memory.
type node struct {
	*vhost.VHost
	t        testing.TB
	disk     vfs.FS
	store    *persist.Store
	topology *Topology
}

func startNode(t *testing.T) *node {
	n := &node{t: t, disk: vfs.NewMem()}
	n.open()
	t.Cleanup(n.close)
	return n
}

func (n *node) open() {
	var err error
	n.store, err = persist.Open(persist.Options{Dir: "data", FS: n.disk})
	n.must(err)
	n.topology, err = Open(Options{
		Queues: &queue.Env{Journal: n.store, Store: n.store, Clock: clock.System{}, Budget: queue.NewBudget(1 << 20)},
		Stored: n.store.Definitions, DefaultQueueType: setting.Classic,
		IsOfFirstRelease: n.store.OpenedInFirstFormat, RaiseFormat: n.store.RaiseFormat,
	})
	n.must(err)
	_, err = n.topology.Do("", PutVHost{Name: "/"})
	n.must(err)
	n.VHost = n.topology.VHost("/")
}

func (n *node) close() {
	n.topology.Close()
	n.must(n.store.Close())
}

func (n *node) restart() {
	n.close()
	n.open()
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) do(commands ...vhost.Command) {
	n.t.Helper()
	for _, c := range commands {
		_, err := n.Do(c)
		n.must(err)
	}
}

func (n *node) wantRefusal(c vhost.Command, code amqp.Code, text string) {
	n.t.Helper()
	var refusal *amqp.Error
	if _, err := n.Do(c); !errors.As(err, &refusal) || refusal.Code != code || !strings.Contains(refusal.Detail, text) {
		n.t.Errorf("%+v: got %v, want %v with %q", c, err, code, text)
	}
}

func (n *node) queue(name string) *vhost.Queue {
	n.t.Helper()
	q, err := n.Queue(name, 0)
	n.must(err)
	return q
}

// publish sends a persistent message for each priority, with that as its body,
// and returns how many were refused.
func (n *node) publish(queue string, priorities ...uint8) (refused int) {
	n.t.Helper()
	var publishes []publish.Message
	for _, p := range priorities {
		publishes = append(publishes, publish.Message{Content: record.Content{
			RoutingKey: []byte(queue), Properties: []byte{0, 0}, Body: []byte{'0' + p}, Priority: p, Persistent: true, TTL: record.Never,
		}})
	}
	var batch publish.Batch
	_, err := batch.Add(n.VHost, nil, publishes)
	n.must(err)
	return len(batch.Deliver(nil).Refused)
}

func (n *node) wantBodies(queue, want string) {
	n.t.Helper()
	got := ""
	for {
		d, _, err := n.queue(queue).Get(true)
		if n.must(err); d.Message == nil {
			break
		}
		var c record.Content
		d.Message.Open(&c)
		got += string(c.Body)
	}
	if got != want {
		n.t.Errorf("%s held %q, want %q", queue, got, want)
	}
}

// table takes names and values in turn, and an int for an int64.
func table(pairs ...any) (t amqp.Table) {
	for i := 0; i < len(pairs); i += 2 {
		value := pairs[i+1]
		if n, ok := value.(int); ok {
			value = int64(n)
		}
		t = append(t, amqp.Field{Name: pairs[i].(string), Value: value})
	}
	return t
}

func declare(name string, arguments ...any) vhost.Command {
	return vhost.DeclareQueue{Name: name, Durable: true, Arguments: table(arguments...)}
}

func edit(name string, arguments ...any) vhost.Command {
	return vhost.EditQueue{Name: name, Arguments: table(arguments...)}
}

func policy(operator bool, definition ...any) vhost.Command {
	return vhost.SetPolicy{Name: "p", Operator: operator, Pattern: "^q$", ApplyTo: "queues", Definition: table(definition...)}
}
