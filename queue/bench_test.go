package queue

import (
	"fmt"
	"slices"
	"testing"

	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

// pump appends batches and acknowledges as many messages as it appended.
type pump struct {
	queue    *Queue
	consumer Subscription
	batch    []record.Message
	// The queue's lock guards these two, until full is signalled.
	handles []Handle
	room    int
	full    chan struct{}
}

func newPump(tb testing.TB, env *Env, batchSize int, persistent bool, backlog int) *pump {
	c := record.Content{Body: body(0, 1000), TTL: record.Never, Persistent: persistent}
	p := &pump{
		queue: Open(env, idleParent{}, queueID, true, Defaults(), nil),
		batch: slices.Repeat([]record.Message{c.Append(nil)}, batchSize), full: make(chan struct{}, 1),
	}
	tb.Cleanup(p.queue.Close)
	for range backlog / batchSize {
		p.append()
	}
	if err := p.queue.Subscribe(p, ConsumerOptions{}); err != nil {
		tb.Fatal(err)
	}
	return p
}

func (p *pump) Subscribed(c Subscription) { p.consumer = c }
func (p *pump) Cancelled()                {}

func (p *pump) Receive(d *Delivery) bool {
	if p.room == 0 {
		return false
	}
	p.handles = append(p.handles, d.Handle)
	if p.room--; p.room == 0 {
		p.full <- struct{}{}
	}
	return true
}

func (p *pump) append() {
	if result, _ := p.queue.Append(p.batch, nil); result.Congested != nil {
		<-result.Congested
	}
}

func (p *pump) round() {
	p.queue.mu.Lock()
	p.handles, p.room = p.handles[:0], len(p.batch)
	p.queue.mu.Unlock()
	p.consumer.Resume()
	p.append()
	<-p.full
	p.queue.Settle(p.handles, Ack)
}

func BenchmarkAppendDeliverAck(b *testing.B) {
	for _, backlog := range []int{0, 100_000} {
		for _, persistent := range []bool{false, true} {
			for _, batchSize := range []int{1, 64} {
				b.Run(fmt.Sprintf("backlog=%d/persistent=%t/batch=%d", backlog, persistent, batchSize), func(b *testing.B) {
					p := newPump(b, diskEnv(b), batchSize, persistent, backlog)
					b.ReportAllocs()
					for b.Loop() {
						p.round()
					}
					b.ReportMetric(float64(b.N*batchSize)/b.Elapsed().Seconds(), "msgs/s")
				})
			}
		}
	}
}

func diskEnv(b *testing.B) *Env {
	store, err := persist.Open(persist.Options{Dir: b.TempDir(), Log: zerolog.Nop()})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := store.Close(); err != nil {
			b.Error(err)
		}
	})
	return &Env{Journal: store, Store: store, Clock: &manualClock{now: 1e12}, Budget: NewBudget(ample)}
}

// inlineJournal commits when it is told to, so that only the queue allocates.
// It has no writer: messages that are acknowledged at once need none.
type inlineJournal struct {
	record.Journal
	scheduled record.Source
}

func (j *inlineJournal) Schedule(s record.Source) { j.scheduled = s }
func (j *inlineJournal) Hurry()                   {}

func (j *inlineJournal) commit() {
	if s := j.scheduled; s != nil {
		j.scheduled = nil
		s.Collect(nil, ample)
		s.Committed()
	}
}

func TestHotPathAllocatesPerBatch(t *testing.T) {
	const want = 3 // a run, its entries and its slots
	for _, persistent := range []bool{false, true} {
		for _, batchSize := range []int{1, 50} {
			journal := &inlineJournal{}
			p := newPump(t, &Env{Journal: journal, Clock: &manualClock{now: 1e12}, Budget: NewBudget(ample)}, batchSize, persistent, 0)
			if got := testing.AllocsPerRun(100, func() { p.round(); journal.commit() }); got > want {
				t.Errorf("persistent %t, batches of %d: %v allocations, want %d", persistent, batchSize, got, want)
			}
		}
	}
}

// idleParent is the parent of a queue in which nothing dies.
type idleParent struct{ Parent }

func (idleParent) Changed() {}

func (idleParent) KeyOf(record.Message) []byte { return nil }

func (idleParent) Left(Exit, int64) {}

func (idleParent) String() string { return "the queue" }
