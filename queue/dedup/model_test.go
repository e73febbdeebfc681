package dedup

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"strings"
	"sync"
	"sync/atomic"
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
	seedCount = flag.Uint64("seeds", 12, "how many seeds it runs")
)

type rig struct {
	t      *testing.T
	fs     *vfs.MemFS
	store  *persist.Store
	filter *Filter
	size   int64
}

func withRig(t *testing.T, size int64, test func(*rig)) {
	synctest.Test(t, func(t *testing.T) {
		r := &rig{t: t, fs: vfs.NewCrashableMem(), size: size}
		r.open()
		defer r.shut()
		test(r)
	})
}

func (r *rig) open() {
	var err error
	if r.store, err = persist.Open(persist.Options{Dir: "data", FS: r.fs, Log: zerolog.Nop()}); err != nil {
		r.t.Fatal(err)
	}
	r.filter = Open(&queue.Env{Journal: r.store, Store: r.store, Clock: clock.System{}}, 5, true, func(int64) {})
	r.filter.Resize(r.size)
}

func (r *rig) shut() {
	r.filter.Close()
	if err := r.store.Close(); err != nil {
		r.t.Error(err)
	}
}

// offer returns which keys are repeats, and keeps the others.
func (r *rig) offer(keys []string, ttl int64, lasting bool, receipt queue.Receipt) (repeats []bool) {
	c := r.filter.NewCheck()
	var probes []*Probe
	for _, key := range keys {
		probes = append(probes, c.Add(Key('S', []byte(key)), ttl))
	}
	if err := c.Read(); err != nil {
		r.t.Error(err)
	}
	r.store.Atomically(func() {
		Begin(c)
		for i, p := range probes {
			repeats = append(repeats, !p.Claim(i, lasting))
		}
		for i, repeat := range repeats {
			if !repeat {
				probes[i].Keep(lasting)
			}
		}
		c.End(receipt)
	})
	return repeats
}

func (r *rig) stored(name record.TableName) (count int64) {
	r.store.Scan(r.filter.table(name), nil, func(_, _ []byte) bool { count++; return true })
	return count
}

// TestAgreesWithModel compares the filter with a map that forgets nothing,
// while commits and sweeps are under way.
func TestAgreesWithModel(t *testing.T) {
	for seed := *firstSeed; seed < *firstSeed+*seedCount; seed++ {
		t.Run(fmt.Sprint("seed=", seed), func(t *testing.T) {
			d := rand.New(rand.NewPCG(seed, 0))
			pick := func(from ...int64) int64 { return from[d.IntN(len(from))] }
			withRig(t, pick(2, 128, 1500, 5000), func(r *rig) { agree(r, d, pick) })
		})
	}
}

func agree(r *rig, d *rand.Rand, pick func(...int64) int64) {
	model := map[string]entry{}
	next, floor := uint64(1), uint64(1)
	variety, ageing, padding := int(r.size*pick(1, 2, 5)), d.IntN(2) == 0, strings.Repeat("-", int(pick(0, 50)))
	for range 150 {
		switch d.IntN(40) {
		case 0:
			record.Sync(r.store)
			disk := r.fs.CrashClone(vfs.CrashCloneCfg{})
			r.shut()
			r.fs = disk
			r.open()
			for key, e := range model {
				if !e.lasting {
					delete(model, key)
				}
			}
		case 1:
			r.filter.Keys() // a filter that has not been used applies only its last size
			r.size = pick(2, 128, 1500, 5000)
			r.filter.Resize(r.size)
		case 2:
			r.filter.Keys()
			r.filter.Resize(0)
			r.filter.Resize(r.size)
			clear(model)
		}
		time.Sleep(time.Duration(pick(0, 0, 1, 10, 700)) * time.Millisecond)
		keys, ttl, lasting := make([]string, pick(1, 10, 600)), record.Never, d.IntN(5) > 0
		for i := range keys {
			keys[i] = fmt.Sprint(padding, d.IntN(variety+1))
		}
		if ageing {
			ttl = pick(500, 3000)
		}
		now := time.Now().UnixMilli()
		for i, repeat := range r.offer(keys, ttl, lasting, nil) {
			floor = max(floor, next-min(uint64(r.size), next))
			e := model[keys[i]]
			if want := e.number >= floor && e.expires > now && (e.lasting || !lasting); repeat != want {
				r.t.Fatalf("key %q, last seen as %+v, is a repeat at number %d: got %t", keys[i], e, next, repeat)
			}
			if !repeat {
				model[keys[i]], next = entry{number: next, expires: now + min(ttl, record.Never-now), lasting: lasting}, next+1
			}
		}
		floor = max(floor, next-min(uint64(r.size), next))
	}
	time.Sleep(time.Minute)
	synctest.Wait()
	most := r.size + sweepKeys + pageKeys
	if ageing {
		most = 0
	}
	if keys, pages := r.stored(record.Keys), r.stored(record.KeyOrder); keys > most || pages > most || len(r.filter.recent) > keptKeys {
		r.t.Errorf("%d keys on %d pages are stored and %d in memory, with a size of %d", keys, pages, len(r.filter.recent), r.size)
	}
	r.filter.Resize(0)
	record.Sync(r.store)
	if left := r.stored(record.Keys) + r.stored(record.KeyOrder) + r.stored(record.KeyCounts); left > 0 {
		r.t.Errorf("%d records are left of a filter that is off", left)
	}
}

func TestEachKeyPassesOnceAmongManyPublishers(t *testing.T) {
	const keys = 6000
	withRig(t, 1_000_000, func(r *rig) {
		var passed [keys]atomic.Int32
		var publishers sync.WaitGroup
		for p := range 4 {
			publishers.Go(func() {
				for first := 0; first < keys; first += 100 {
					var batch []string
					for i := range 100 {
						batch = append(batch, fmt.Sprint((first+i+p/2*1500)%keys))
					}
					for i, repeat := range r.offer(batch, record.Never, true, nil) {
						if !repeat {
							passed[(first+i+p/2*1500)%keys].Add(1)
						}
					}
					r.store.Hurry()
				}
			})
		}
		publishers.Wait()
		for key := range passed {
			if n := passed[key].Load(); n != 1 {
				t.Fatalf("key %d passed %d times", key, n)
			}
		}
	})
}

type receipt struct{ released func() }

func (receipt) Hold()      {}
func (r receipt) Release() { r.released() }

func TestRepeatIsConfirmedAfterItsOriginal(t *testing.T) {
	withRig(t, 10, func(r *rig) {
		storedThen := make(chan int64)
		r.offer([]string{"order"}, record.Never, true, nil)
		r.offer([]string{"order"}, record.Never, true, receipt{func() { storedThen <- r.stored(record.Keys) }})
		if n := <-storedThen; n != 1 {
			t.Errorf("%d keys were stored when the repeat was confirmed", n)
		}
	})
}
