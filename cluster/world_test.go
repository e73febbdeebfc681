package cluster

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/amqp"
	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/cluster/mesh"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

var (
	firstSeed = flag.Uint64("seed", 1, "the first seed of a simulated cluster")
	seedCount = flag.Uint64("seeds", 1, "how many seeds each test of a healthy cluster runs")
	verbose   = flag.Bool("nodelog", false, "print the simulated nodes' logs")
)

// world is a cluster on a simulated network, disks and clocks.
type world struct {
	t               testing.TB
	random          *rand.Rand // the test's goroutine's own
	network         *network
	hosts           []*host
	shared          atomic.Pointer[[]*host] // hosts, for other goroutines
	logForTheAbsent int64
}

// host is a machine. Only the test's goroutine starts and stops it.
type host struct {
	address  string
	disk     *vfs.MemFS
	diskSize atomic.Int64 // 0 is unknown
	slept    atomic.Int64 // what only its wall clock has counted
	skew     time.Duration
	knows    mesh.Level // 0 is the latest
	life     *life      // nil while it is off
	current  atomic.Pointer[boot]

	forgotten atomic.Bool
}

// life is from power on to power off.
type life struct {
	endpoint *endpoint
	ctx      context.Context
	cancel   func()
	graceful atomic.Bool
	done     chan struct{}
}

// boot is a node that serves. Its clients end with ctx.
type boot struct {
	*Node
	ctx     context.Context
	store   *persist.Store
	vhost   *vhost.VHost
	clients sync.WaitGroup
}

type skewed struct {
	clock.System
	host *host
}

func (c skewed) Now() time.Time {
	return time.Now().Add(c.host.skew + time.Duration(c.host.slept.Load()))
}

func withWorld(t *testing.T, seed uint64, size int, test func(*world)) {
	synctest.Test(t, func(t *testing.T) {
		w := &world{t: t, random: rand.New(rand.NewPCG(seed, 0)), network: newNetwork(seed)}
		for i := range size {
			w.addHost(i + 1)
		}
		defer func() {
			for _, h := range w.hosts {
				w.cutPower(h)
			}
			time.Sleep(time.Minute)
		}()
		test(w)
	})
}

func (w *world) addHost(number int) *host {
	h := &host{address: fmt.Sprintf("n%d:1", number), disk: vfs.NewCrashableMem(), skew: time.Duration(w.random.IntN(20)-10) * time.Minute}
	w.setHosts(append(slices.Clone(w.hosts), h))
	return h
}

func (w *world) setHosts(hosts []*host) {
	w.hosts = hosts
	w.shared.Store(&hosts)
}

func (w *world) startAll() {
	for _, i := range w.random.Perm(len(w.hosts)) {
		w.start(w.hosts[i])
	}
	w.awaitHealth()
}

func (w *world) start(h *host) {
	if h.life != nil {
		return
	}
	l := &life{endpoint: w.network.newEndpoint(h.address), done: make(chan struct{})}
	l.ctx, l.cancel = context.WithCancel(context.Background())
	h.life = l
	disk := h.disk
	go func() {
		defer close(l.done)
		for l.ctx.Err() == nil {
			w.run(h, l, disk)
		}
	}()
}

func seed(single *topology.Topology) error {
	if !single.IsNew() {
		return nil
	}
	return single.DoAll("", topology.Seed(auth.Permission{User: "guest", VHost: "/", Configure: ".*", Write: ".*", Read: ".*"}, auth.Password{Algorithm: auth.SHA256}, nil)...)
}

func (w *world) openStore(h *host, disk *vfs.MemFS) (*persist.Store, topology.Options) {
	log := zerolog.Nop()
	if *verbose {
		log = zerolog.New(zerolog.ConsoleWriter{Out: os.Stdout, NoColor: true, TimeFormat: "04:05"}).With().Timestamp().Str("on", h.address).Logger()
	}
	store, err := persist.Open(persist.Options{Dir: "data", FS: sizedDisk{disk, h}, Log: zerolog.Nop(), OnFailure: func(err error) { panic(fmt.Errorf("%s: %w", w.t.Name(), err)) }})
	if err != nil {
		panic(err)
	}
	return store, topology.Options{
		Queues: &queue.Env{Journal: store, Store: store, Clock: skewed{host: h}, Budget: queue.NewBudget(1 << 20)},
		Log:    log, DefaultQueueType: setting.Classic, EventVHost: "/", Stored: store.Definitions,
	}
}

func (w *world) run(h *host, l *life, disk *vfs.MemFS) {
	store, options := w.openStore(h, disk)
	ctx, restart := context.WithCancel(l.ctx)
	defer restart()
	var peers []string
	for _, other := range *w.shared.Load() {
		peers = append(peers, other.address)
	}
	n, err := Start(ctx, Options{
		Name: h.address, Network: l.endpoint, Listen: h.address, Peers: peers, Store: store, Log: options.Log, Topology: options,
		Seed: seed, Restart: restart, Removed: l.cancel, LogForTheAbsent: w.logForTheAbsent, knows: h.knows,
	})
	if err == nil {
		b := &boot{Node: n, ctx: ctx, store: store, vhost: n.Topology().VHost("/")}
		h.current.Store(b)
		<-ctx.Done()
		if h.current.Store(nil); l.graceful.Load() {
			b.clients.Wait()
			n.Close()
		} else {
			n.stop()
			b.clients.Wait()
		}
	} else if errors.Is(err, mesh.ErrRemoved) && h.forgotten.Load() {
		l.cancel()
	} else if ctx.Err() == nil {
		w.t.Errorf("%s does not start: %v", h.address, err)
		l.cancel()
	}
	if err := store.Close(); err != nil {
		w.t.Error(err)
	}
}

// cutPower keeps a random part of what was not synced. No one is told.
func (w *world) cutPower(hosts ...*host) {
	hosts = slices.DeleteFunc(slices.Clone(hosts), func(h *host) bool { return h.life == nil })
	for _, h := range hosts {
		h.life.endpoint.die()
	}
	for _, h := range hosts {
		h.life.cancel() // from here on its clients believe nothing
		h.disk = h.disk.CrashClone(vfs.CrashCloneCfg{UnsyncedDataPercent: w.random.IntN(101), RNG: rand.New(rand.NewPCG(w.random.Uint64(), 0))})
	}
	for _, h := range hosts {
		<-h.life.done
		h.life = nil
	}
}

// kill is the end of a process, whose sockets the system closes.
func (w *world) kill(h *host) {
	if h.life != nil {
		h.life.endpoint.die()
		w.network.reset(h.address)
		w.cutPower(h)
	}
}

func (w *world) stop(h *host) {
	if l := h.life; l != nil {
		l.graceful.Store(true)
		l.cancel()
		<-l.done
		h.life = nil
	}
}

func (w *world) isolate(h *host) {
	for _, other := range w.hosts {
		if other != h {
			w.network.cut(h.address, other.address)
			w.network.cut(other.address, h.address)
		}
	}
}

func (w *world) eventually(what string, limit time.Duration, check func() error) {
	w.t.Helper()
	for end := time.Now().Add(limit); ; time.Sleep(20 * time.Millisecond) {
		if err := check(); err == nil {
			return
		} else if time.Now().After(end) {
			w.t.Fatalf("%s, after %v: %v", what, limit, err)
		}
	}
}

func (w *world) must(err error) {
	w.t.Helper()
	if err != nil {
		w.t.Fatal(err)
	}
}

// awaitHealth waits until every node that is on serves, and every queue has all its replicas in sync.
func (w *world) awaitHealth() {
	w.t.Helper()
	w.eventually("the cluster heals", time.Minute, func() error {
		on := slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return h.life == nil })
		for _, h := range on {
			b := h.current.Load()
			if b == nil || !b.InMajority() {
				return fmt.Errorf("%s does not serve", h.address)
			}
			if members := b.Members(); len(members) != len(on) || slices.ContainsFunc(members, func(m MemberStatus) bool { return !m.Up || !m.Voter }) {
				return fmt.Errorf("%s has the members %+v", h.address, members)
			}
			for _, q := range b.survey() {
				whole := q.leader != 0 && len(q.members) == min(q.queue.Replicas(), len(on))
				for _, m := range q.members {
					whole = whole && m.InSync && m.Voter && slices.Contains(q.Replicas, m.ID)
				}
				if !whole {
					return fmt.Errorf("%s has queue %q as %+v", h.address, q.queue.Name(), q)
				}
			}
		}
		return nil
	})
}

// any returns a node that serves, or nil.
func (w *world) any(random *rand.Rand) *boot {
	hosts := *w.shared.Load()
	for _, i := range random.Perm(len(hosts)) {
		if b := hosts[i].current.Load(); b != nil {
			return b
		}
	}
	return nil
}

func (w *world) declare(b *boot, name string, arguments ...amqp.Field) *vhost.Queue {
	w.t.Helper()
	out, err := b.vhost.Do(vhost.DeclareQueue{Name: name, Durable: true, Arguments: arguments})
	w.must(err)
	return out.Queue
}

// wantEqualReplicas compares all that the replicas have stored.
func (w *world) wantEqualReplicas() {
	w.t.Helper()
	time.Sleep(time.Second) // until then, all may be equally far behind their logs
	w.eventually("the replicas are equal", 10*time.Second, func() error {
		for _, q := range w.any(w.random).survey() {
			var first []any
			for _, h := range w.hosts {
				b := h.current.Load()
				if b == nil {
					continue
				}
				lanes := b.store.Lanes(q.id)
				if !slices.Contains(q.nodes(), b.Self) {
					if len(lanes) > 0 {
						return fmt.Errorf("%s keeps queue %q, of which it has no replica", h.address, q.queue.Name())
					}
					continue
				}
				contents := []any{lanes}
				for _, l := range lanes {
					contents = append(contents, b.store.Runs(l.Lane, 0, math.MaxInt))
				}
				waiting, _ := b.store.WaitingRuns(q.id, record.Due{}, record.Never, math.MaxInt)
				if contents = append(contents, waiting); first == nil {
					first = contents
				} else if !reflect.DeepEqual(first, contents) {
					return fmt.Errorf("queue %q differs on %s: %+v and %+v", q.queue.Name(), h.address, first[0], lanes)
				}
			}
		}
		return nil
	})
}
