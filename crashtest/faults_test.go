package crashtest_test

import (
	"math/rand/v2"
	"slices"
	"time"

	"github.com/leveret/leveret/crashtest"
	"github.com/leveret/leveret/internal/sim"
)

// fault is something that goes wrong, or that an operator does to the nodes.
// Unless it ends by itself, it lasts until the next repair.
type fault struct {
	name  string
	suits func(plan) bool
	do    func(*world)
}

func (f fault) String() string { return f.name }

func always(plan) bool      { return true }
func single(p plan) bool    { return p.nodes == 1 }
func clustered(p plan) bool { return p.nodes > 1 }

// These are the hardest for a single node and for a cluster, so all their seeds have them.
var (
	powerCut = fault{"cut power", always, func(w *world) { w.strike((*process).cutPower) }}
	freeze   = fault{"freeze", always, (*world).freeze}
)

var faults = []fault{
	powerCut,
	{"kill", always, func(w *world) { w.strike((*process).kill) }},
	{"stop", always, func(w *world) { w.stopDuringRush(w.anyHost()) }},
	freeze,
	{"reset connections", always, func(w *world) { w.strike(func(p *process) { w.network.Reset(p.host.ip) }) }},
	{"slow a disk", always, (*world).slowDisk},
	{"fill a disk", always, (*world).fillDisk},
	{"run short of memory", always, (*world).takeMemory},
	{"cut power in an excise", hasBulk, (*world).cutPowerInExcise},

	{"cut all power", clustered, func(w *world) { w.crashAll((*process).cutPower) }},
	{"kill all", clustered, func(w *world) { w.crashAll((*process).kill) }},
	{"stop all", clustered, func(w *world) { w.stopDuringRush(w.hosts...); w.repair() }},
	{"restart one by one", clustered, (*world).restartInTurn},
	{"cut power during a start", clustered, (*world).cutPowerAgain},
	{"kill while another lags", clustered, (*world).killWhileAnotherLags},
	{"a long absence", clustered, (*world).absent},
	{"isolate", clustered, func(w *world) { w.strike(w.isolate) }},
	{"isolate for a while", clustered, (*world).isolateBriefly},
	{"cut a link", clustered, func(w *world) { w.cutLink(true) }},
	{"cut one way", clustered, func(w *world) { w.cutLink(false) }},
	{"delay", clustered, func(w *world) { w.strike(func(*process) { w.network.SetDelay(150 * time.Millisecond) }) }},
	{"lose packets", clustered, func(w *world) { w.strike(func(*process) { w.network.SetLoss(0.3 * w.random.Float64()) }) }},

	{"drain or revive", clustered, (*world).drain},
	{"rebalance", clustered, (*world).rebalance},
	{"move a leader", clustered, (*world).moveLeader},
	{"resize a queue", clustered, (*world).resize},
	{"wipe a disk", clustered, (*world).wipeDisk},
	{"damage a block", clustered, (*world).damageBlock},
	{"start on an old copy", clustered, (*world).startOnOldCopy},
	{"add a node", clustered, (*world).addNode},
	{"forget a node", clustered, (*world).forget},
}

// chooseFaults returns a few, so that each can come again and meet the others.
func chooseFaults(r *rand.Rand, p plan) []fault {
	suitable := slices.DeleteFunc(slices.Clone(faults), func(f fault) bool { return !f.suits(p) })
	r.Shuffle(len(suitable), func(i, j int) { suitable[i], suitable[j] = suitable[j], suitable[i] })
	chosen := suitable[:2+r.IntN(5)]
	if single(p) {
		return append(chosen, powerCut, powerCut)
	}
	return append(chosen, freeze)
}

// repair ends every fault, and starts the nodes that are off. It does not wait.
func (w *world) repair() {
	w.tell("repair")
	w.network.Heal()
	w.network.SetDelay(sim.UsualDelay)
	w.network.SetLoss(0)
	for _, i := range w.random.Perm(len(w.hosts)) {
		h := w.hosts[i]
		h.commitTime.Store(int64(usualCommitTime))
		h.otherMemory.Store(0)
		h.disk.Uncrowd()
		w.start(h)
	}
}

func (w *world) stopDuringRush(hosts ...*host) {
	w.strike(func(*process) {})
	w.load.Load().Disturb()
	w.stop(hosts...)
}

// stopAny ends an idle single node in any of the three ways.
func (w *world) stopAny() {
	h := w.hosts[0]
	oneOf(w.random, h.process.cutPower, h.process.kill, func() { w.stop(h) })()
}

func (w *world) crashAll(crash func(*process)) {
	w.strike(func(*process) {
		var running []*process
		for _, h := range w.hosts {
			if h.process != nil {
				h.process.endpoint.Die()
				running = append(running, h.process)
			}
		}
		for _, p := range running {
			crash(p)
		}
	})
	w.repair()
}

func (w *world) restartInTurn() {
	w.finishParting()
	for _, h := range w.hosts {
		w.awaitHealth()
		w.stopDuringRush(h)
		w.start(h)
	}
}

func (w *world) cutPowerAgain() {
	if h := w.strike((*process).cutPower); h != nil {
		w.cutStartup(h, w.random.IntN(100))
	}
}

// cutStartups may cut the power during recovery, and again during the next.
func (w *world) cutStartups(h *host) {
	for w.random.IntN(4) == 0 {
		w.cutStartup(h, w.random.IntN(50))
	}
}

// cutStartup starts a node, and reports whether it took more than so many steps.
func (w *world) cutStartup(h *host, steps int) bool {
	w.tell("  %s starts, and loses power after %d steps", h.name, steps)
	p := w.prepare(h)
	t := &trap{victim: p, counts: anyStep, steps: steps, act: (*process).cutPower}
	w.set(t)
	p.begin()
	return w.awaitTrap(t, p, 500*time.Millisecond)
}

func hasBulk(p plan) bool { return single(p) && p.hasRow(crashtest.BulkRow) }

func (w *world) cutPowerInExcise() {
	p := w.hosts[0].process
	t := &trap{victim: p, counts: changesDisk, steps: w.random.IntN(12), inside: ").Excise("}
	t.act = func(*process) {
		w.load.Load().Disturb()
		p.cutPower()
	}
	w.set(t)
	w.tell("  in an excise: %t", w.awaitTrap(t, p, 3*time.Second))
}

// anyOutage is mostly just longer than one of the times after which nodes give up on each other.
func (w *world) anyOutage() time.Duration {
	return oneOf[time.Duration](w.random, 0, 1, 3, 3, 4, 7)*time.Second + w.upTo(time.Second)
}

// freeze stops a node's sockets and its disk. Its timers go on, as no test can stop those.
func (p *process) freeze(d time.Duration) {
	p.endpoint.Freeze(d)
	p.links.Freeze(d)
}

func (w *world) freeze() {
	d := w.anyOutage()
	w.strike(func(p *process) { p.freeze(d) })
	if w.random.IntN(3) > 0 {
		time.Sleep(d)
	}
}

// freezeAtEachStep goes through the requests of a row or two, as chance would seldom hit the one step that matters.
func (w *world) freezeAtEachStep() {
	rows := w.delicateRows()
	w.random.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
	for _, row := range rows[:min(len(rows), 2)] {
		for steps := range requestSteps {
			t := &trap{row: row, counts: tellsPeer, steps: steps}
			if row.Name == crashtest.LargeRow {
				t.counts = sendsBulk
			}
			d := 3*time.Second + w.upTo(time.Second)
			w.tell("freeze at step %d", steps)
			w.strikeBy(t, func(p *process) { p.freeze(d) })
			time.Sleep(d + time.Second)
		}
	}
}

func (w *world) slowDisk() {
	w.strike(func(p *process) { p.host.commitTime.Store(int64(time.Millisecond + w.upTo(400*time.Millisecond))) })
}

// fillDisk leaves too little for publishers, or just enough.
func (w *world) fillDisk() {
	w.strike(func(p *process) { p.disk.Crowd(diskFreeLimit + oneOf[int64](w.random, -1<<20, 64<<10)) })
}

// takeMemory is brief, as each second of the alarm costs a real collection.
func (w *world) takeMemory() {
	if h := w.strike(func(p *process) { p.host.otherMemory.Store(memoryWatermark + 1) }); h != nil {
		w.sleepUpTo(1500 * time.Millisecond)
		h.otherMemory.Store(0)
	}
}

// killWhileAnotherLags has a slow follower get all that it lacks together with the news of its leader's end.
func (w *world) killWhileAnotherLags() {
	other := w.anyHost()
	h := w.strike(func(p *process) { w.network.Cut(p.host.ip, other.ip) })
	if h == nil {
		return
	}
	w.strike(func(*process) {
		other.commitTime.Store(int64(400 * time.Millisecond))
		h.process.kill()
		w.network.Heal()
	})
}

// absent keeps a node away for longer than any patience, while the others work.
func (w *world) absent() {
	w.strike((*process).cutPower)
	for range 3 {
		w.sleepUpTo(8 * time.Second)
		w.strike(func(*process) {})
	}
	w.repair()
}

func (w *world) isolate(p *process) {
	for _, other := range w.hosts {
		if other != p.host {
			w.network.Cut(p.host.ip, other.ip)
			w.network.Cut(other.ip, p.host.ip)
		}
	}
}

func (w *world) isolateBriefly() {
	w.strike(w.isolate)
	time.Sleep(w.anyOutage())
	w.network.Heal()
}

func (w *world) cutLink(bothWays bool) {
	w.strike(func(p *process) {
		others := slices.DeleteFunc(slices.Clone(w.hosts), func(h *host) bool { return h == p.host })
		ends := []string{p.host.ip, oneOf(w.random, others...).ip}
		if w.random.IntN(2) == 0 {
			slices.Reverse(ends)
		}
		w.tell("  cuts from %s to %s", ends[0], ends[1])
		w.network.Cut(ends[0], ends[1])
		if bothWays {
			w.network.Cut(ends[1], ends[0])
		}
	})
}
