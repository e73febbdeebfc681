package broker

import (
	"runtime/debug"
	"sync"
	"time"

	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/server"
	"github.com/leveret/leveret/vhost"
)

// freeMemoryInterval spaces the collections that a memory alarm forces.
const freeMemoryInterval = time.Second

// alarmGate blocks publishers while any node of the cluster is short of room.
type alarmGate struct {
	server *server.Server

	mu              sync.Mutex
	here, elsewhere resource.Alarms
}

func (g *alarmGate) set(side *resource.Alarms, to resource.Alarms) {
	g.mu.Lock()
	defer g.mu.Unlock()
	*side = to
	g.server.SetAlarm(g.here.Or(g.elsewhere).Reason())
}

func (a *app) startMonitor() {
	var freed time.Time
	var last resource.Alarms
	gate := &alarmGate{server: a.amqp}
	if a.cluster != nil {
		a.cluster.WatchAlarms(func(alarms resource.Alarms) { gate.set(&gate.elsewhere, alarms) })
	}
	a.monitor = resource.StartMonitor(resource.Watched{
		UsedMemory: a.rig.UsedMemory, FreeDisk: a.store.FreeDisk, Log: a.config.Log,
		Looked: func(alarms resource.Alarms) {
			if gate.set(&gate.here, alarms); a.cluster != nil {
				a.cluster.SetAlarms(alarms)
			}
			a.store.SetDiskShort(alarms.Disk)
			a.announceAlarm("memory", last.Memory, alarms.Memory)
			a.announceAlarm("disk", last.Disk, alarms.Disk)
			last = alarms
			// With publishers blocked, nothing else would start a collection.
			if alarms.Memory && time.Since(freed) >= freeMemoryInterval {
				debug.FreeOSMemory()
				freed = time.Now()
			}
		},
	}, a.config.MemoryHighWatermark, a.config.DiskFreeLimit)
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
