package stream

import (
	"encoding/binary"
	"flag"
	"fmt"
	"maps"
	"math"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of the model test")
	seedCount = flag.Uint64("seeds", 25, "how many seeds it runs")
)

const streamID = 3

// TestAgreesWithModel compares the stream, after each random step, with a plain list.
func TestAgreesWithModel(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				p := newPair(t, seed)
				defer p.shut()
				steps := []func(){
					p.publish, p.publish, p.publish, p.subscribe, p.grant, p.grant, p.ack, p.ack, p.cancel,
					p.configure, p.reset, p.browse, func() { p.rarely(p.restart) }, func() { p.rarely(p.crash) },
				}
				for i := 0; i < 120; i++ {
					pick(p, steps...)()
					p.compare()
				}
				p.delete()
			})
		})
	}
}

type kept struct {
	arrived int64
	size    int
}

// watcher is a reader, and the model of it.
type watcher struct {
	queue.Subscription
	mu       sync.Mutex
	room     int
	got      []int
	handles  map[int]queue.Handle
	canceled bool

	name                   string
	every                  int // it wants the offsets that are multiples of this
	next, credit, lastSeen int
}

func (w *watcher) Subscribed(s queue.Subscription) { w.Subscription = s }
func (w *watcher) Cancelled()                      { w.canceled = true }

func (w *watcher) Receive(d *queue.Delivery) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.room == 0 {
		return false
	}
	offset := offsetOf(d.Message)
	if record.Seq(offset+1) != d.Seq {
		offset = -1
	}
	w.room, w.got, w.handles[offset] = w.room-1, append(w.got, offset), d.Handle
	return true
}

func offsetOf(m record.Message) int {
	var c record.Content
	m.Open(&c)
	return int(binary.BigEndian.Uint32(c.RoutingKey))
}

// countingStore counts reads, and pins that are not yet released.
type countingStore struct {
	*persist.Store
	mu          sync.Mutex
	reads, pins int
}

func (s *countingStore) add(to *int, n int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	*to += n
}

func (s *countingStore) Runs(lane record.Lane, from record.Seq, budget int) []record.Run {
	s.add(&s.reads, 1)
	return s.Store.Runs(lane, from, budget)
}

func (s *countingStore) Pin(b record.Blob)   { s.add(&s.pins, 1); s.Store.Pin(b) }
func (s *countingStore) Unpin(b record.Blob) { s.add(&s.pins, -1); s.Store.Unpin(b) }

type pair struct {
	*rand.Rand
	queue.Parent
	t        *testing.T
	fs       *vfs.MemFS
	store    *countingStore
	budget   *queue.Budget
	stream   *Stream
	settings queue.Settings
	largest  int

	log      []kept // by offset
	head     int
	places   map[string]int
	watchers []*watcher
}

func newPair(t *testing.T, seed uint64) *pair {
	p := &pair{Rand: rand.New(rand.NewPCG(seed, 0)), t: t, fs: vfs.NewCrashableMem(), settings: queue.Defaults(), places: map[string]int{}}
	p.budget, p.largest = queue.NewBudget(pick[int64](p, 1, 400<<10, 1<<30)), pick(p, 20, 3000, 80_000)
	p.open()
	return p
}

func (*pair) Changed() {}

func (*pair) KeyOf(record.Message) []byte { return nil }

func (*pair) Left(queue.Exit, int64) {}

func (*pair) String() string { return "the stream" }

func pick[T any](p *pair, from ...T) T { return from[p.IntN(len(from))] }

func (p *pair) rarely(step func()) {
	if p.IntN(4) == 0 {
		step()
	}
}

func (p *pair) open() {
	store, err := persist.Open(persist.Options{Dir: "data", FS: p.fs, Log: zerolog.Nop()})
	if err != nil {
		p.t.Fatal(err)
	}
	p.store = &countingStore{Store: store}
	p.stream = Open(&queue.Env{Journal: store, Store: p.store, Clock: clock.System{}, Budget: p.budget}, p, streamID, p.settings, store.Lanes(streamID))
	p.stream.Start()
}

func (p *pair) shut() {
	p.stream.Close()
	p.want("closing", p.store.Close(), nil)
	p.watchers = nil
	time.Sleep(time.Second)
}

func (p *pair) want(what string, got, want any) {
	p.t.Helper()
	if fmt.Sprint(got) != fmt.Sprint(want) {
		p.t.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func (p *pair) restart() {
	p.shut()
	p.open()
}

func (p *pair) crash() {
	disk := p.fs.CrashClone(vfs.CrashCloneCfg{})
	p.shut()
	p.fs = disk
	p.open()
}

type receipt struct{ sync.WaitGroup }

func (r *receipt) Hold()    { r.Add(1) }
func (r *receipt) Release() { r.Done() }

func (p *pair) publish() {
	var batch []record.Message
	for range pick(p, 1, 2, 10, 40) {
		c := record.Content{RoutingKey: binary.BigEndian.AppendUint32(nil, uint32(len(p.log))), Body: make([]byte, p.IntN(p.largest)), TTL: record.Never}
		p.log = append(p.log, kept{time.Now().UnixMilli(), len(c.Body)})
		if p.IntN(20) == 0 && len(c.Body) > 0 {
			blob, w := p.store.NewBlob(uint64(len(c.Body)))
			w.Add(c.Body)
			c.Blob, c.Body = blob, nil
			defer p.store.Store.Unpin(blob)
		}
		batch = append(batch, c.Append(nil))
	}
	var confirm receipt
	_, err := p.stream.Append(batch, &confirm)
	p.want("append", err, nil)
	confirm.Wait()
	p.want("stored when confirmed", p.store.Lanes(streamID)[0].End, len(p.log)+1)
}

func (p *pair) start() (Start, int) {
	since := func(millis int64) int {
		return max(p.head, len(p.log)-len(slices.DeleteFunc(slices.Clone(p.log), func(k kept) bool { return k.arrived < millis })))
	}
	now, back, offset := time.Now().UnixMilli(), int64(p.IntN(30)*1000), p.IntN(len(p.log)+5)
	switch p.IntN(4) {
	case 0:
		n := pick(p, 0, 1, 7)
		return Start{FromEnd, int64(n)}, max(len(p.log)-n, p.head)
	case 1:
		return Start{AtOffset, int64(offset)}, offset
	case 2:
		return Start{AtTime, now - back}, since(now - back)
	}
	return Start{Ago, back}, since(now - back)
}

func (p *pair) subscribe() {
	w := &watcher{name: pick(p, "", "a", "b"), every: pick(p, 1, 1, 3, 50), handles: map[int]queue.Handle{}}
	if w.name != "" && slices.ContainsFunc(p.watchers, func(o *watcher) bool { return o.name == w.name }) {
		return
	}
	o := Options{Name: w.name}
	if o.Start, w.next = p.start(); w.every > 1 {
		o.Wants = func(m record.Message) bool { return offsetOf(m)%w.every == 0 }
	}
	if place, known := p.places[w.name]; known {
		w.next = place
	} else if w.name != "" {
		p.places[w.name] = w.next
	}
	p.want("subscribe", p.stream.Subscribe(w, o), nil)
	p.watchers = append(p.watchers, w)
}

func (p *pair) withWatcher(step func(*watcher)) {
	if len(p.watchers) > 0 {
		step(pick(p, p.watchers...))
	}
}

func (p *pair) grant() {
	p.withWatcher(func(w *watcher) {
		room := pick(p, 1, 5, 100)
		w.mu.Lock()
		w.room, w.credit = w.room+room, w.credit+room
		w.mu.Unlock()
		w.Resume()
	})
}

func (p *pair) ack() {
	p.withWatcher(func(w *watcher) {
		outcome := pick(p, queue.Ack, queue.Ack, queue.Requeue, queue.Discard)
		for _, offset := range slices.Sorted(maps.Keys(w.handles))[:min(len(w.handles), pick(p, 1, 1000))] {
			p.stream.Settle([]queue.Handle{w.handles[offset]}, outcome)
			if delete(w.handles, offset); outcome == queue.Ack && w.name != "" && offset < w.lastSeen {
				p.places[w.name] = max(p.places[w.name], offset+1)
			}
		}
	})
}

func (p *pair) cancel() {
	p.withWatcher(func(w *watcher) {
		p.watchers = slices.DeleteFunc(p.watchers, func(o *watcher) bool { return o == w })
		p.want("the last to go", w.Cancel(), len(p.watchers) == 0)
	})
}

func (p *pair) reset() {
	name := pick(p, "a", "b")
	_, known := p.places[name]
	i := slices.IndexFunc(p.watchers, func(w *watcher) bool { return w.name == name })
	if i < 0 && p.IntN(2) == 0 {
		existed, err := p.stream.ForgetOffset(name)
		p.want("forget", []any{existed, err}, []any{known, nil})
		delete(p.places, name)
		return
	}
	start, offset := p.start()
	var stale []queue.Handle
	if p.places[name] = offset; i >= 0 {
		w := p.watchers[i]
		stale, w.next, w.lastSeen = slices.Collect(maps.Values(w.handles)), offset, 0
		clear(w.handles)
	}
	existed, err := p.stream.SetOffset(name, start)
	p.want("reset", []any{existed, err}, []any{known, nil})
	p.stream.Settle(stale, queue.Ack)
}

// configure waits for the readers to go, as a trim and a read may come in either order.
func (p *pair) configure() {
	if len(p.watchers) == 0 {
		p.settings.MessageTTL = pick(p, queue.Unlimited, 5500, 20_500)
		p.settings.MaxBytes = pick(p, queue.Unlimited, 0, int64(p.largest)*3, int64(p.largest)*60)
		p.stream.Configure(p.settings)
	}
}

func (p *pair) browse() {
	var got, want []int
	for from, end, _ := p.stream.Span(); from < end; {
		var seen []queue.Browsed
		seen, from = p.stream.Browse(from, end, pick(p, 1, 100<<10))
		for _, s := range seen {
			got = append(got, offsetOf(s.Message))
		}
	}
	for offset := p.head; offset < len(p.log); offset++ {
		want = append(want, offset)
	}
	p.want("browsed", got, want)
}

func (p *pair) bytes() (sum int64) {
	for _, k := range p.log[p.head:] {
		sum += int64(k.size)
	}
	return sum
}

func (p *pair) compare() {
	time.Sleep(time.Second)
	synctest.Wait()
	oldHead := p.head
	for p.head < len(p.log) && (time.Now().UnixMilli()-p.log[p.head].arrived > p.settings.MessageTTL ||
		p.bytes() > p.settings.MaxBytes && p.head < len(p.log)-1) {
		p.head++
	}
	status, _ := p.stream.Peek()
	p.want("status", status, queue.Status{Ready: int64(len(p.log) - p.head), ReadyBytes: p.bytes(), Consumers: len(p.watchers)})
	for _, l := range p.store.Lanes(streamID) {
		p.want("stored counts", l.Tally, record.Tally{Live: status.Ready, Bytes: status.ReadyBytes})
	}
	places := map[string]int{}
	for _, o := range p.stream.Offsets() {
		places[o.Name] = int(o.Next)
		p.want("lag", o.Lag, len(p.log)-min(max(int(o.Next), p.head), len(p.log)))
	}
	for _, w := range p.watchers {
		p.compareWatcher(w, oldHead, places[w.name])
	}
	p.want("places", places, p.places)
}

// compareWatcher lets a reader have had, or missed, what was trimmed in this step.
func (p *pair) compareWatcher(w *watcher, oldHead, place int) {
	lastSeen, firstNew := w.lastSeen, slices.Min(append(w.got, math.MaxInt))
	for _, offset := range w.got {
		if offset < max(w.next, oldHead) || offset%w.every != 0 {
			p.t.Fatalf("got %v from %d on, wanting every %d", w.got, w.next, w.every)
		}
		if first := (max(w.next, p.head) + w.every - 1) / w.every * w.every; offset > first {
			p.t.Fatalf("got %v, and missed %d", w.got, first)
		}
		w.next, w.lastSeen, w.credit = offset+1, offset+1, w.credit-1
	}
	w.got = nil
	first := (max(w.next, p.head) + w.every - 1) / w.every * w.every
	if w.credit > 0 && first < len(p.log) {
		p.t.Fatalf("a reader with room lacks %d", first)
	}
	// A filter moves the place over what it has passed by, and no further.
	if old := p.places[w.name]; w.name != "" && w.every > 1 && old >= lastSeen && place > old && place <= min(first, firstNew) {
		p.places[w.name] = place
	}
}

func (p *pair) delete() {
	count, err := p.stream.Delete(0)
	p.want("delete", []any{count, err}, []any{len(p.log) - p.head, nil})
	time.Sleep(time.Second)
	synctest.Wait()
	for _, w := range p.watchers {
		p.want("cancelled", w.canceled, true)
	}
	offsets := 0
	p.store.Scan(p.stream.offsetTable(), nil, func(_, _ []byte) bool { offsets++; return true })
	p.want("lanes, runs, offsets, pins and memory",
		[]int{len(p.store.Lanes(streamID)), len(p.store.Runs(p.stream.lane, 0, math.MaxInt)), offsets, p.store.pins, int(p.budget.Used())}, [5]int{})
}

func TestSeekingDoesNotScan(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := newPair(t, 1)
		defer p.shut()
		p.largest = 20
		for range 1000 {
			p.publish()
			time.Sleep(time.Second)
		}
		_, err := p.stream.SetOffset("a", Start{AtTime, p.log[777].arrived})
		p.want("error", err, nil)
		p.want("offset", p.stream.Offsets()[0].Next, slices.IndexFunc(p.log, func(k kept) bool { return k.arrived == p.log[777].arrived }))
		if p.store.reads > 20 {
			t.Errorf("a seek among 1,000 runs took %d reads", p.store.reads)
		}
	})
}

// stingyJournal commits only when the test says so, and then one chunk.
type stingyJournal struct {
	record.Journal
	source record.Source
}

func (j *stingyJournal) Schedule(s record.Source)       { j.source = s }
func (j *stingyJournal) Collect(w record.Writer, _ int) { j.source.Collect(w, 1) }
func (j *stingyJournal) Committed()                     { j.source.Committed() }

func TestStoredPlaceIsNeverBeyondTheStoredEnd(t *testing.T) {
	for commits := 1; commits <= 3; commits++ {
		synctest.Test(t, func(t *testing.T) {
			p := newPair(t, 1)
			defer p.shut()
			journal := &stingyJournal{Journal: p.store}
			p.stream.env.Journal = journal
			m := (&record.Content{Body: make([]byte, maxRunSize), TTL: record.Never}).Append(nil)
			_, err := p.stream.Append([]record.Message{m, m, m}, nil)
			p.want("errors", []error{err, p.stream.Subscribe(&watcher{}, Options{Name: "a"})}, [2]error{})
			for range commits {
				p.store.Schedule(journal)
				record.Sync(p.store)
			}
			p.crash()
			p.want("offsets", p.stream.Offsets(), []Offset{{Name: "a", Next: int64(commits)}})
		})
	}
}
