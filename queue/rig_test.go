package queue

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
)

const (
	queueID = 7
	ample   = 1 << 30
)

// rig is one queue on a real store in a synctest bubble. The queue's clock is
// manual, so the store's own timers can run out without a message ageing.
type rig struct {
	*Queue
	t         *testing.T
	fs        *vfs.MemFS
	store     *persist.Store
	spy       *spy
	clock     *manualClock
	budget    *Budget
	durable   bool
	lastID    int
	tampered  bool
	outdated  bool // as in a cluster at its first level
	unique    bool // publishes go through AppendUnique
	unchecked bool // or they come as dead letters do, whatever their keys
	// pause is called where a read, a commit or a dead-lettering can be slow.
	pause func(stage)

	ownerMu  sync.Mutex
	keeping  bool
	dropping bool // no target takes a letter; set while the queue is at rest
	letters  []death
	expiries int
	onLetter func(d death, kept bool)
	// A step takes stepLetters, unless that is 0, at letterCost each.
	stepLetters, letterCost int
	// congested is what the dead letters' targets answer.
	congested []<-chan struct{}
}

type death struct {
	id     int
	reason record.State
}

func withRig(t *testing.T, budget int64, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{
			t: t, fs: vfs.NewCrashableMem(), clock: &manualClock{now: 1e12},
			budget: NewBudget(budget), durable: true, pause: func(stage) {},
		}
		defer r.shut()
		test(r)
	})
}

func (r *rig) open(s Settings) {
	store, err := persist.Open(persist.Options{
		Dir: "data", FS: r.fs, Log: zerolog.Nop(),
		OnFailure: func(err error) { panic(fmt.Errorf("%s: %w", r.t.Name(), err)) },
	})
	if err != nil {
		r.t.Fatal(err)
	}
	r.store, r.spy = store, newSpy(r, store)
	r.Queue = Open(&Env{Journal: r.spy, Store: r.spy, Clock: r.clock, Budget: r.budget, AtFirstLevel: func() bool { return r.outdated }}, r, queueID, r.durable, s, store.Lanes(queueID))
	r.Start()
}

func (r *rig) shut() {
	if r.store == nil {
		return
	}
	r.Close()
	if notices := r.store.Trouble().Notices; len(notices) > 0 && !r.tampered {
		r.t.Errorf("a whole store is taken for damaged: %+v", notices)
	}
	if err := r.store.Close(); err != nil {
		r.t.Error(err)
	}
	r.store = nil
	r.rest()
}

// rest lets everything end that needs no client and no time on the queue's clock.
func (r *rig) rest() {
	time.Sleep(100 * time.Millisecond)
	synctest.Wait()
}

// pass moves the queue's clock on and rests at each timer.
func (r *rig) pass(millis int64) {
	r.clock.advance(millis, r.rest)
	r.rest()
}

func (r *rig) DeadLetter(letters []Letter) []<-chan struct{} {
	r.ownerMu.Lock()
	defer r.ownerMu.Unlock()
	for i, l := range letters {
		disk, _ := r.budget.Disk()
		if disk == DiskFull || disk == DiskShort && !l.Urgent || r.stepLetters > 0 && i >= r.stepLetters {
			letters[i].Later = true
			continue
		}
		letters[i].Cost = r.letterCost
		d := death{idOf(l.Message), l.Reason}
		// A letter may pass a damaged body on. Its next queue finds that.
		if blob := l.Message.Blob(); !r.tampered || blob.ID == 0 || r.store.CheckBody(blob) == nil {
			r.identify(l.Message)
		}
		letters[i].Kept, r.letters = r.keeping, append(r.letters, d)
		letters[i].Taken = !r.keeping && !r.dropping
		if r.onLetter != nil {
			r.onLetter(d, r.keeping)
		}
	}
	return r.congested
}

func (r *rig) setDisk(state Disk) { r.budget.SetDisk(state, math.MaxInt64) }

func (r *rig) Changed() {}

// KeyOf gives ids that differ by a multiple of keyPeriod the same key.
func (r *rig) KeyOf(m record.Message) []byte {
	if !r.unique {
		return nil
	}
	return fmt.Append(nil, idOf(m)%keyPeriod)
}

const keyPeriod = 1 << 20

func (r *rig) Left(Exit, int64) {}

func (r *rig) String() string { return "the queue" }

func (r *rig) Expired() {
	r.ownerMu.Lock()
	defer r.ownerMu.Unlock()
	r.expiries++
}

func (r *rig) keep(keeping bool) {
	r.ownerMu.Lock()
	defer r.ownerMu.Unlock()
	r.keeping = keeping
}

func (r *rig) takeLetters() (letters []death) {
	r.ownerMu.Lock()
	defer r.ownerMu.Unlock()
	letters, r.letters = r.letters, nil
	return letters
}

// draft describes a message. Its id travels as the routing key.
type draft struct {
	id, size   int
	ttl        int64
	priority   uint8
	persistent bool
	blob       bool
	delay      int64 // for all of a batch, or none
}

var filler = bytes.Repeat([]byte("0123456789abcdef"), 1<<16)

func body(id, size int) []byte { return filler[id%16:][:size] }

func idOf(m record.Message) int {
	var c record.Content
	m.Open(&c)
	return int(binary.BigEndian.Uint32(c.RoutingKey))
}

// identify also checks that the body is whole, wherever it is.
func (r *rig) identify(m record.Message) int {
	var c record.Content
	m.Open(&c)
	id := idOf(m)
	if c.Blob.ID != 0 {
		if r.spy.pinsOf(c.Blob) == 0 {
			r.t.Errorf("message %d left the queue with its blob unpinned", id)
		}
		c.Body, _ = r.store.ReadBlob(nil, c.Blob, 0) // the comparison shows a failure
	}
	if !bytes.Equal(c.Body, body(id, m.BodySize())) {
		r.t.Errorf("message %d has another's body", id)
	}
	return id
}

// number gives the drafts their ids, from 1.
func (r *rig) number(drafts []draft) []draft {
	for i := range drafts {
		if drafts[i].id == 0 {
			r.lastID++
			drafts[i].id = r.lastID
		}
	}
	return drafts
}

func (r *rig) publish(drafts ...draft) (refused []int, confirm *receipt) {
	confirm = &receipt{t: r.t, holds: 1}
	var batch []record.Message
	for _, d := range r.number(drafts) {
		c := record.Content{
			RoutingKey: binary.BigEndian.AppendUint32(nil, uint32(d.id)), Body: body(d.id, d.size),
			TTL: d.ttl, Priority: d.priority, Persistent: d.persistent,
		}
		if d.blob {
			blob, w := r.store.NewBlob(uint64(d.size))
			w.Add(c.Body)
			c.Blob, c.Body = blob, nil
			defer r.store.Unpin(blob)
		}
		batch = append(batch, c.Append(nil))
		r.spy.expect(d.id, confirm)
	}
	var result Appended
	var err error
	if len(drafts) > 0 && drafts[0].delay != 0 {
		result, err = r.Delay(batch, func(m record.Message) int64 { return drafts[idOf(m)-drafts[0].id].delay }, confirm)
	} else if r.unique && !r.unchecked {
		result, err = r.AppendUnique(batch, confirm)
	} else {
		result, err = r.Append(batch, confirm)
	}
	if err != nil {
		r.t.Fatal(err)
	}
	confirm.Release()
	return result.Refused, confirm
}

// get returns an id of 0 if the queue is empty.
func (r *rig) get(noAck bool) (id int, d Delivery, left int64) {
	d, left, err := r.Get(noAck)
	if err != nil {
		r.t.Fatal(err)
	}
	if d.Message != nil {
		id = r.identify(d.Message)
		if blob := d.Message.Blob(); blob.ID != 0 {
			r.spy.Unpin(blob)
		}
	}
	return id, d, left
}

func (r *rig) drain() (ids []int) {
	for id, _, _ := r.get(true); id != 0; id, _, _ = r.get(true) {
		ids = append(ids, id)
	}
	return ids
}

// browse pages through all messages, the delayed ones last.
func (r *rig) browse(budget int) (all []Browsed) {
	for from, end, _ := r.Span(); from < end; {
		var seen []Browsed
		seen, from = r.Browse(from, end, budget)
		all = append(all, seen...)
	}
	for from := (record.Due{}); from.At != record.Never; {
		var seen []Browsed
		seen, from = r.BrowseDelayed(from, budget)
		all = append(all, seen...)
	}
	return all
}

// extract takes out those of the chosen for which gone says so.
func (r *rig) extract(chosen []Browsed, gone func(id int) bool) {
	equal(r.t, "extract", r.Extract(chosen, Moved, func(found []int) (verdicts []bool) {
		for _, i := range found {
			verdicts = append(verdicts, gone(r.identify(chosen[i].Message)))
		}
		return verdicts
	}), nil)
}

// checkAtRest requires that every count equals what it counts, in memory and
// on disk, and that nothing is left waiting.
func (r *rig) checkAtRest() {
	r.t.Helper()
	q := r.Queue
	q.mu.Lock()
	defer q.mu.Unlock()
	var counted Status
	var resident, window int
	for _, l := range q.lanes {
		var stored, cold record.Tally
		for _, run := range r.store.Runs(l.id, 0, math.MaxInt) {
			stored = stored.Plus(tallyOf(run.Slots))
			if _, inMemory := l.runs.search(run.Last()); !inMemory {
				cold = cold.Plus(tallyOf(run.Slots))
				bound := l.known
				if tallyOf(run.Slots).Live == 0 {
					bound = l.firstCold()
				}
				equal(r.t, "a cold run lies beyond what is known", run.Entries[0].Seq >= bound, true)
			}
		}
		equal(r.t, "stored tally", l.stored, stored)
		equal(r.t, "cold tally", l.cold, cold)
		counted.Ready, counted.ReadyBytes = counted.Ready+cold.Live, counted.ReadyBytes+cold.Bytes
		for _, run := range l.runs {
			equal(r.t, "run tally", run.tally, tallyOf(run.slots))
			equal(r.t, "an empty run stays", run.tally.Empty(), false)
			if run.entries != nil {
				resident += run.size
			}
			if run.ready > 0 {
				window += run.size
			}
			for _, s := range run.slots {
				switch {
				case s.State == record.Ready:
					counted.Ready, counted.ReadyBytes = counted.Ready+1, counted.ReadyBytes+int64(s.BodySize)
				case s.State == record.Held:
					counted.Unacked, counted.UnackedBytes = counted.Unacked+1, counted.UnackedBytes+int64(s.BodySize)
				case s.State.Dead():
					counted.Dead++
				}
			}
		}
	}
	var waiting record.Tally
	runs, _ := r.store.WaitingRuns(queueID, record.Due{}, record.Never, math.MaxInt)
	for _, run := range runs {
		for _, s := range run.Slots {
			if s.State != record.Settled {
				waiting = waiting.Plus(s.Tally(record.Waiting))
			}
		}
	}
	equal(r.t, "waiting tally", q.waiting.total(), waiting)
	equal(r.t, "messages that the books cannot explain", q.unexplained(), 0)
	equal(r.t, "counts", Status{Ready: q.ready, ReadyBytes: q.readyBytes, Unacked: q.held, UnackedBytes: q.heldBytes, Dead: q.dead}, counted)
	equal(r.t, "resident, window, charged", [3]int{q.resident, q.window, int(r.budget.Used())}, [3]int{resident, window, resident})
	equal(r.t, "over budget", r.budget.Used() > r.budget.limit, false)
	equal(r.t, "reading, dead-lettering, purging, scheduled, overflowed",
		[5]bool{q.readComing(), q.deadLettering, q.purging, q.scheduled, q.overflowed && !q.deleted}, [5]bool{})
	equal(r.t, "bytes in flight at the gate", r.budget.gate.inFlight, 0)
	equal(r.t, "unwritten bytes", q.unwrittenBytes, 0)
	equal(r.t, "unconfirmed messages", r.spy.unconfirmed(), 0)
}

func tallyOf(slots []record.Slot) (t record.Tally) {
	for _, s := range slots {
		if s.State.Dead() {
			t.Dead++
		} else if s.State != record.Settled {
			t.Live, t.Bytes = t.Live+1, t.Bytes+int64(s.BodySize)
		}
	}
	return t
}

// checkNothingLeft is for a queue that is deleted, or has all its messages settled.
func (r *rig) checkNothingLeft() {
	r.t.Helper()
	r.checkAtRest()
	equal(r.t, "memory in use", r.budget.Used(), 0)
	equal(r.t, "pinned blobs", r.spy.pinned(), 0)
	for _, l := range r.lanes {
		equal(r.t, "runs on disk", len(r.store.Runs(l.id, 0, 1)), 0)
		_, first := r.store.DueRuns(l.id, record.Due{}, -1, 1)
		equal(r.t, "first entry of the due index", first.At, record.Never)
	}
	for _, l := range r.store.Lanes(queueID) {
		equal(r.t, "a deleted queue has a lane", r.deleted, false)
		equal(r.t, "a stored lane's tally", l.Tally, record.Tally{})
	}
}

func equal[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s: got %+v, want %+v", what, got, want)
	}
}

func same[T comparable](t *testing.T, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Fatalf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

// receiver takes as many deliveries as it has room for.
type receiver struct {
	Subscription
	mu        sync.Mutex
	room      int
	cancelled bool
	take      func(*Delivery)
}

func (c *receiver) Subscribed(s Subscription) { c.Subscription = s }
func (c *receiver) Cancelled()                { c.cancelled = true }

func (c *receiver) Receive(d *Delivery) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.room == 0 {
		return false
	}
	c.room--
	c.take(d)
	return true
}

func (c *receiver) grant(room int) {
	c.mu.Lock()
	c.room += room
	c.mu.Unlock()
	c.Resume()
}

type manualClock struct {
	mu     sync.Mutex
	now    int64
	timers []*manualTimer
}

type manualTimer struct {
	at   int64
	fire func()
}

func (c *manualClock) millis() int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.now
}

func (c *manualClock) Now() time.Time { return time.UnixMilli(c.millis()) }

func (c *manualClock) AfterFunc(_ time.Time, d time.Duration, f func()) func() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	timer := &manualTimer{c.now + d.Milliseconds(), f}
	c.timers = append(c.timers, timer)
	return func() bool {
		c.mu.Lock()
		defer c.mu.Unlock()
		before := len(c.timers)
		c.timers = slices.DeleteFunc(c.timers, func(t *manualTimer) bool { return t == timer })
		return len(c.timers) < before
	}
}

// advance fires each timer at its own time, and calls fired after it.
func (c *manualClock) advance(millis int64, fired func()) {
	c.mu.Lock()
	defer c.mu.Unlock()
	end := c.now + millis
	for {
		slices.SortFunc(c.timers, func(a, b *manualTimer) int { return int(a.at - b.at) })
		if len(c.timers) == 0 || c.timers[0].at > end {
			c.now = end
			return
		}
		timer := c.timers[0]
		c.now, c.timers = timer.at, c.timers[1:]
		c.mu.Unlock()
		timer.fire()
		fired()
		c.mu.Lock()
	}
}
