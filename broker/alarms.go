package broker

import (
	"runtime/debug"
	"time"

	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/vhost"
)

// freeMemoryInterval spaces the collections that a memory alarm forces.
const freeMemoryInterval = time.Second

func (a *app) startMonitor() {
	var freed time.Time
	var last resource.Alarms
	a.monitor = resource.StartMonitor(resource.Watched{
		UsedMemory: resource.UsedMemory, FreeDisk: a.store.FreeDisk, Log: a.config.Log,
		Looked: func(alarms resource.Alarms) {
			a.amqp.SetAlarm(alarms.Reason())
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
