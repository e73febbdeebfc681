package broker

import (
	"runtime/debug"
	"time"

	"github.com/leveret/leveret/internal/resource"
)

// freeMemoryInterval spaces the collections that a memory alarm forces.
const freeMemoryInterval = time.Second

func (b *Broker) startMonitor() {
	var freed time.Time
	b.monitor = resource.StartMonitor(resource.Watched{
		UsedMemory: resource.UsedMemory, FreeDisk: b.store.FreeDisk, Log: b.config.Log,
		Looked: func(alarms resource.Alarms) {
			b.amqp.SetAlarm(alarms.Reason())
			b.store.SetDiskShort(alarms.Disk)
			// With publishers blocked, nothing else would start a collection.
			if alarms.Memory && time.Since(freed) >= freeMemoryInterval {
				debug.FreeOSMemory()
				freed = time.Now()
			}
		},
	}, b.config.MemoryHighWatermark, b.config.DiskFreeLimit)
}

// SetMemoryHighWatermark changes Config.MemoryHighWatermark while the node runs.
func (b *Broker) SetMemoryHighWatermark(bytes int64) { b.monitor.SetWatermark(bytes) }

// SetDiskFreeLimit changes Config.DiskFreeLimit while the node runs.
func (b *Broker) SetDiskFreeLimit(bytes int64) { b.monitor.SetDiskFreeLimit(bytes) }
