package broker

import (
	"runtime/debug"
	"sync"
	"time"

	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/vhost"
)

const (
	// freeMemoryInterval spaces the collections that a memory alarm forces.
	freeMemoryInterval = time.Second
	// With less than half of the limit free, and less than this, the broker makes no work for itself.
	diskFloor = 64 << 20
	// alarmedCredit is what dead letters and due messages may write between two looks under a disk alarm.
	alarmedCredit = 1 << 20
)

// brake holds back publishers, and the work that the broker makes for
// itself, while any node of the cluster is short of room.
type brake struct {
	hub    *session.Hub
	budget *queue.Budget

	mu              sync.Mutex
	here, elsewhere resource.Alarms
	looked          bool
	// finishing says that the queues are still owed copies from before the start, which no letter may overtake.
	finishing   bool
	free, limit int64 // this node's disk
}

// newBudget returns one that lets no dead letter or due message move before the monitor's first look.
func newBudget(limit int64) *queue.Budget {
	budget := queue.NewBudget(limit)
	budget.SetDisk(queue.DiskFull, 0)
	return budget
}

func (b *brake) noteDisk(free, limit int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.free = free
	b.limit = limit
}

func (b *brake) setHere(alarms resource.Alarms) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.here = alarms
	b.looked = true
	b.hub.Relieve(alarms.Memory, b.limit-b.free)
	b.apply()
}

func (b *brake) setElsewhere(alarms resource.Alarms) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.elsewhere = alarms
	b.apply()
}

func (b *brake) endFinishing() {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.finishing {
		b.finishing = false
		b.apply()
	}
}

// apply needs b.mu held. A memory alarm holds back only publishers: letters
// that leave free memory, and their steps are bounded.
func (b *brake) apply() {
	alarms := b.here.Or(b.elsewhere)
	b.hub.SetAlarm(alarms.Reason())
	switch {
	case !b.looked:
	case b.free < min(b.limit/2, diskFloor):
		b.budget.SetDisk(queue.DiskFull, 0)
	case alarms.Disk:
		b.budget.SetDisk(queue.DiskShort, alarmedCredit)
	case b.finishing:
		b.budget.SetDisk(queue.DiskAmple, 0)
	default:
		// For a while, what is written takes room in a log and in a table.
		b.budget.SetDisk(queue.DiskAmple, max((b.free-b.limit)/2, 1))
	}
}

// startMonitor returns what to call after FinishCommits.
func (a *app) startMonitor() (finished func()) {
	chunks, _ := a.store.Chunks() // FinishCommits reports any damage
	a.store.UnpinChunks(chunks)
	alarmBrake := &brake{hub: a.hub, budget: a.budget, finishing: len(chunks) > 0}
	if a.cluster != nil {
		a.cluster.WatchAlarms(alarmBrake.setElsewhere)
	}
	watcher := &alarmWatcher{app: a, brake: alarmBrake}
	a.monitor = resource.StartMonitor(resource.Watched{
		UsedMemory: a.rig.UsedMemory, FreeDisk: a.store.FreeDisk, DiskSeen: alarmBrake.noteDisk, Looked: watcher.looked, Log: a.config.Log,
	}, a.config.MemoryHighWatermark, a.config.DiskFreeLimit)
	return alarmBrake.endFinishing
}

// alarmWatcher tells the node's parts what the monitor sees. The monitor's calls do not overlap.
type alarmWatcher struct {
	app     *app
	brake   *brake
	last    resource.Alarms
	freedAt time.Time
}

func (w *alarmWatcher) looked(alarms resource.Alarms) {
	a := w.app
	w.brake.setHere(alarms)
	if a.cluster != nil {
		a.cluster.SetAlarms(alarms)
	}
	a.store.SetDiskShort(alarms.Disk)
	a.announceAlarm("memory", w.last.Memory, alarms.Memory)
	a.announceAlarm("disk", w.last.Disk, alarms.Disk)
	w.last = alarms
	// With publishers blocked, nothing else would start a collection.
	if alarms.Memory && time.Since(w.freedAt) >= freeMemoryInterval {
		debug.FreeOSMemory()
		w.freedAt = time.Now()
	}
}

func (a *app) announceAlarm(source string, was, is bool) {
	if was == is {
		return
	}
	key := "alarm.cleared"
	if is {
		key = "alarm.set"
	}
	a.topology.Announce(vhost.NewEvent(key, "source", source, "node", a.config.NodeName))
}

// SetMemoryHighWatermark overrides Config.MemoryHighWatermark until the app stops.
func (b *Broker) SetMemoryHighWatermark(bytes int64) {
	if a := b.app.Load(); a != nil {
		a.monitor.SetWatermark(bytes)
	}
}

// SetDiskFreeLimit overrides Config.DiskFreeLimit until the app stops.
func (b *Broker) SetDiskFreeLimit(bytes int64) {
	if a := b.app.Load(); a != nil {
		a.monitor.SetDiskFreeLimit(bytes)
	}
}
