package vhost_test

import (
	"errors"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/meters"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/setting"
)

// queueMemory makes a step 256 kB.
const queueMemory = 4 << 20

// node is one vhost on a disk in memory, in a synctest bubble, whose time is virtual.
type node struct {
	*vhost.VHost
	t         testing.TB
	disk      vfs.FS
	store     *persist.Store
	env       *vhost.Env
	forwarder publish.Forwarder

	order  sync.Mutex // held while a command is applied
	lastID uint64
}

func withNode(t *testing.T, test func(*node)) {
	synctest.Test(t, func(t *testing.T) {
		n := &node{t: t, disk: vfs.NewMem()}
		n.open()
		defer n.close()
		test(n)
	})
}

func (n *node) open() {
	var err error
	n.store, err = persist.Open(persist.Options{Dir: "data", FS: n.disk})
	n.must(err)
	queues := &queue.Env{Journal: n.store, Store: n.store, Clock: clock.System{}, Budget: queue.NewBudget(queueMemory)}
	n.env = &vhost.Env{
		Node:             vhost.SingleNode(queues),
		Queues:           queues,
		Forward:          n.forwarder.Forward,
		Meters:           meters.NewNode(stats.NewSampler(time.Minute, time.Now())),
		Submit:           n.submit,
		AsFirstRelease:   func() bool { return false },
		RaiseFormat:      n.store.RaiseFormat,
		NextQueueID:      func() uint64 { n.lastID++; return n.lastID },
		DefaultQueueType: setting.Classic,
	}
	n.VHost = vhost.New(n.env, "/", vhost.Settings{MaxQueues: -1})
	n.must(n.store.Definitions(n.Restore))
	n.Start()
}

func (n *node) close() {
	n.rest()
	n.shut()
}

func (n *node) shut() {
	n.Close()
	n.forwarder.Wait()
	n.must(n.store.Close())
}

func (n *node) restart() {
	n.close()
	n.open()
}

// submit is the least that a topology journal does.
func (n *node) submit(v *vhost.VHost, c vhost.Command, _ string) (out vhost.Result, err error) {
	n.order.Lock()
	n.store.Atomically(func() {
		out, err = v.Apply(c)
		n.store.Schedule(definitions(out.Changes))
	})
	n.order.Unlock()
	record.Sync(n.store)
	return out, err
}

type definitions []vhost.Change

func (d definitions) Collect(w record.Writer, _ int) {
	for _, c := range d {
		w.Define(c.Key, c.Value)
	}
}

func (definitions) Committed() {}

// rest lets all end that needs no client, and takes a tenth of a second.
func (n *node) rest() { n.pass(100 * time.Millisecond) }

func (n *node) pass(d time.Duration) {
	time.Sleep(d)
	synctest.Wait()
}

func (n *node) setDisk(state queue.Disk) { n.Budget().SetDisk(state, math.MaxInt64) }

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

func (n *node) wantError(err error, code amqp.Code, text string) {
	n.t.Helper()
	var refusal *amqp.Error
	if !errors.As(err, &refusal) || refusal.Code != code || !strings.Contains(refusal.Detail, text) {
		n.t.Errorf("got %v, want %v with %q", err, code, text)
	}
}

func (n *node) wantRefusal(c vhost.Command, code amqp.Code, text string) {
	n.t.Helper()
	_, err := n.Do(c)
	n.wantError(err, code, text)
}

func (n *node) queue(name string) *vhost.Queue {
	n.t.Helper()
	q, err := n.Queue(name, 0)
	n.must(err)
	return q
}

// content is a persistent message. It takes the names and values of headers in turn.
func content(exchange, key, body string, headers ...any) record.Content {
	properties := amqp.Properties{Present: amqp.HasHeaders}
	for _, field := range table(headers...) {
		properties.Headers = amqp.AppendField(properties.Headers, field.Name, field.Value)
	}
	return record.Content{
		Exchange: []byte(exchange), RoutingKey: []byte(key), Properties: properties.Append(nil), Body: []byte(body),
		Persistent: true, TTL: record.Never,
	}
}

// receipt is a publisher's confirm.
type receipt struct {
	sync.WaitGroup
	refused []int
}

func (r *receipt) Hold()                { r.Add(1) }
func (r *receipt) Release()             { r.Done() }
func (r *receipt) Refuse(indexes []int) { r.refused = append(r.refused, indexes...) }

// offer publishes one batch, and returns the places of the messages that are not confirmed.
func (n *node) offer(messages ...record.Content) (refused []int) {
	n.t.Helper()
	publishes := make([]publish.Message, len(messages))
	for i, c := range messages {
		publishes[i].Content = c
	}
	var batch publish.Batch
	_, err := batch.Add(n.VHost, nil, publishes)
	n.must(err)
	confirm := new(receipt)
	batch.Deliver(confirm)
	confirm.Wait()
	slices.Sort(confirm.refused)
	return slices.Compact(confirm.refused)
}

func (n *node) publish(messages ...record.Content) {
	n.t.Helper()
	if refused := n.offer(messages...); len(refused) > 0 {
		n.t.Fatalf("the messages %v are refused", refused)
	}
}

// fill sends a message with each body straight to a queue.
func (n *node) fill(name string, bodies ...string) {
	n.t.Helper()
	for _, body := range bodies {
		n.publish(content("", name, body))
	}
}

// settleNext gets a message, and settles it.
func (n *node) settleNext(name string, outcome queue.Outcome) {
	n.t.Helper()
	n.queue(name).Settle([]queue.Handle{n.hold(name)}, outcome)
	n.rest()
}

func (n *node) hold(name string) queue.Handle {
	n.t.Helper()
	d, _, err := n.queue(name).Get(false)
	n.must(err)
	if d.Message == nil {
		n.t.Fatalf("%s is empty", name)
	}
	return d.Handle
}

// wantBodies empties a queue.
func (n *node) wantBodies(name string, want ...string) {
	n.t.Helper()
	n.rest()
	var got []string
	for {
		d, _, err := n.queue(name).Get(true)
		n.must(err)
		if d.Message == nil {
			break
		}
		var c record.Content
		d.Message.Open(&c)
		got = append(got, string(c.Body))
	}
	if !slices.Equal(got, want) {
		n.t.Errorf("%s held %.20q, want %.20q", name, got, want)
	}
}

// table takes names and values in turn, and an int for an int64.
func table(pairs ...any) (t amqp.Table) {
	for i := 0; i < len(pairs); i += 2 {
		value := pairs[i+1]
		if number, ok := value.(int); ok {
			value = int64(number)
		}
		t = append(t, amqp.Field{Name: pairs[i].(string), Value: value})
	}
	return t
}

func declare(name string, arguments ...any) vhost.DeclareQueue {
	return vhost.DeclareQueue{Name: name, Durable: true, Arguments: table(arguments...)}
}

func exchange(name, kind string, arguments ...any) vhost.DeclareExchange {
	return vhost.DeclareExchange{Name: name, Type: kind, Durable: true, Arguments: table(arguments...)}
}

func delaying(name, kind string) vhost.DeclareExchange {
	return exchange(name, "x-delayed-message", "x-delayed-type", kind)
}

func bind(exchange, queue, key string) vhost.Bind {
	return vhost.Bind{Binding: vhost.Binding{Source: exchange, Destination: queue, Key: key}}
}

func unbind(exchange, queue, key string) vhost.Unbind {
	return vhost.Unbind(bind(exchange, queue, key))
}

func bindExchange(from, to string) vhost.Bind {
	return vhost.Bind{Binding: vhost.Binding{Source: from, Destination: to, ToExchange: true}}
}
