package cluster

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/backend"
	"github.com/leveret/leveret/vhost/publish"
)

// label names a message, and is how its body starts.
type label struct{ publisher, number uint32 }

const largeBody = 2*persist.PieceSize + 100

func (l label) body(size int) []byte {
	return bytes.Repeat(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, l.publisher), l.number), size/8+1)
}

// receipt hears what a client's channel would.
type receipt struct {
	sync.WaitGroup
	mu      sync.Mutex
	refused []int
}

func (r *receipt) Hold()    { r.Add(1) }
func (r *receipt) Release() { r.Done() }

func (r *receipt) Refuse(indexes []int) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.refused = append(r.refused, indexes...)
}

// publish returns what waits for the answers, and gives the labels that are confirmed.
func (b *boot) publish(exchange, key string, size int, labels ...label) (confirmed func() []label) {
	var publishes []publish.Message
	for _, l := range labels {
		c := record.Content{Exchange: []byte(exchange), RoutingKey: []byte(key), Properties: []byte{0, 0}, Body: l.body(size), TTL: record.Never}
		c.Persistent = l.publisher%3 != 0 // a replicated queue keeps both kinds
		if size == largeBody {
			blob, w := b.store.NewBlob(uint64(len(c.Body)))
			w.Add(c.Body)
			c.Blob, c.Body = blob, nil
			defer b.store.Unpin(blob)
		}
		publishes = append(publishes, publish.Message{Content: c})
	}
	var batch publish.Batch
	r := new(receipt)
	if _, err := batch.Add(b.vhost, b.Topology().Grant("guest", "/"), publishes); err != nil {
		return func() []label { return nil }
	}
	batch.Deliver(r)
	return func() (confirmed []label) {
		r.Wait()
		for i, l := range labels {
			if !slices.Contains(r.refused, i) && b.ctx.Err() == nil {
				confirmed = append(confirmed, l)
			}
		}
		return confirmed
	}
}

type delivery struct {
	label
	queue.Delivery
}

// reader is a consumer whose client takes its deliveries from a channel.
type reader struct {
	queue.Subscription
	t          testing.TB
	boot       *boot
	queue      *vhost.Queue
	deliveries chan queue.Delivery
}

func (r *reader) Subscribed(s queue.Subscription) { r.Subscription = s }
func (*reader) Cancelled()                        {}

func (r *reader) Receive(d *queue.Delivery) bool {
	if len(r.deliveries) == cap(r.deliveries) {
		return false
	}
	if blob := d.Message.Blob(); blob.ID != 0 {
		r.boot.store.Pin(blob)
	}
	r.deliveries <- *d
	return true
}

func (b *boot) consume(t testing.TB, name string, c backend.Consume) (*reader, error) {
	r := &reader{t: t, boot: b, queue: b.vhost.FindQueue(name), deliveries: make(chan queue.Delivery, 2*c.Prefetch)}
	if r.queue == nil {
		return nil, fmt.Errorf("no queue %q", name)
	}
	return r, r.queue.Subscribe(r, c)
}

// open checks that a body is whole, and releases its blob.
func (b *boot) open(t testing.TB, d queue.Delivery) delivery {
	var c record.Content
	if d.Message.Open(&c); c.Blob.ID != 0 {
		for c.Body = nil; uint64(len(c.Body)) < c.Blob.Size; {
			var err error
			c.Body, err = b.store.ReadBlob(c.Body, c.Blob, uint64(len(c.Body)))
			if err != nil {
				panic(err)
			}
		}
		b.store.Unpin(c.Blob)
	}
	l := label{binary.BigEndian.Uint32(c.Body), binary.BigEndian.Uint32(c.Body[4:])}
	if !bytes.Equal(c.Body, l.body(len(c.Body)-8)) {
		t.Errorf("message %v is damaged", l)
	}
	return delivery{l, d}
}

func (r *reader) settle(d delivery, outcome queue.Outcome) {
	r.queue.Settle([]queue.Handle{d.Handle}, outcome)
	r.Resume()
}

// drain takes all that is ready.
func (w *world) drain(b *boot, name string) (all []delivery) {
	for q := b.vhost.FindQueue(name); ; {
		d, _, err := q.Get(true)
		if w.must(err); d.Message == nil {
			return all
		}
		all = append(all, b.open(w.t, d))
	}
}
