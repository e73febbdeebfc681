package view

import (
	"math"
	"os"
	"runtime"
	"runtime/metrics"
	"slices"
	"strconv"
	"time"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/version"
)

// Node is what a view of the node needs beyond its topology and its hub.
type Node struct {
	Monitor  *resource.Monitor
	Started  time.Time
	DataDir  string
	FreeDisk int64
	Contexts []Object
}

// erlangCounters are always 0. Tools fail to decode a node without them.
var erlangCounters = []string{
	"context_switches", "io_read_count", "io_read_bytes", "io_read_avg_time", "io_write_count", "io_write_bytes", "io_write_avg_time",
	"io_sync_count", "io_sync_avg_time", "io_seek_count", "io_seek_avg_time", "io_reopen_count", "mnesia_ram_tx_count",
	"mnesia_disk_tx_count", "msg_store_read_count", "msg_store_write_count", "queue_index_read_count", "queue_index_write_count",
}

// Node describes the node.
func (v *View) Node(n Node) Object {
	watermark, diskLimit := n.Monitor.Limits()
	alarms := n.Monitor.Alarms()
	o := append(versions(),
		"name", v.node, "type", "disc", "running", true, "being_drained", false, "os_pid", strconv.Itoa(os.Getpid()), "uptime", time.Since(n.Started).Milliseconds(),
		"processors", runtime.GOMAXPROCS(0), "run_queue", runtimeNumber("/sched/goroutines/runnable:goroutines"),
		"mem_limit", watermark, "mem_alarm", alarms.Memory, "mem_calculation_strategy", "rss",
		"disk_free_limit", diskLimit, "disk_free_alarm", alarms.Disk,
		"fd_total", resource.FileLimit(), "sockets_total", v.hub.Limits.Connections, "proc_total", math.MaxInt32,
		"db_dir", n.DataDir, "log_files", []string{}, "config_files", []string{}, "contexts", n.Contexts, "enabled_plugins", version.Plugins(),
		"applications", []Object{{"name", "leveret", "description", "Leveret", "version", version.Leveret()}},
		"auth_mechanisms", v.mechanisms(),
		"partitions", []string{}, "cluster_links", []Object{}, "net_ticktime", 0,
		"metrics_gc_queue_length", zeros("connection_closed", "channel_closed", "consumer_deleted", "exchange_deleted", "queue_deleted",
			"vhost_deleted", "node_node_deleted", "channel_consumer_deleted"),
	)
	o = slices.Concat(o,
		unsampled("mem_used", resource.UsedMemory()), unsampled("disk_free", n.FreeDisk), unsampled("fd_used", openFiles()),
		unsampled("sockets_used", v.hub.ConnectionCount()), unsampled("proc_used", runtime.NumGoroutine()),
		unsampled("gc_num", runtimeNumber("/gc/cycles/total:gc-cycles")), unsampled("gc_bytes_reclaimed", runtimeNumber("/gc/heap/frees:bytes")),
	)
	for _, name := range erlangCounters {
		o = append(o, unsampled(name, 0)...)
	}
	return read(v.topology.Meters().Churn.Meter).add(o, churn, v.nodeStats)
}

func (v *View) mechanisms() (all []Object) {
	for _, name := range auth.Mechanisms() {
		all = append(all, Object{"name", name, "description", "SASL " + name, "enabled", slices.Contains(v.hub.SASL.Mechanisms, name)})
	}
	return all
}

// Logins describes the attempts by one protocol.
func Logins(c auth.AttemptCount) Object {
	return Object{"protocol", c.Protocol, "auth_attempts", c.Succeeded + c.Failed, "auth_attempts_succeeded", c.Succeeded, "auth_attempts_failed", c.Failed}
}

// Memory divides the process's memory under RabbitMQ's headings, in bytes or in per cent.
func (v *View) Memory(relative bool) Object {
	var queued int64
	for _, host := range v.topology.VHosts() {
		for _, q := range host.Queues() {
			queued += q.Status().Memory
		}
	}
	total := resource.UsedMemory()
	heap := runtimeNumber("/memory/classes/heap/objects:bytes")
	stacks := runtimeNumber("/memory/classes/heap/stacks:bytes")
	free := runtimeNumber("/memory/classes/heap/free:bytes")
	show := func(bytes int64) int64 {
		if relative {
			bytes = 100 * bytes / max(total, 1)
		}
		return max(bytes, 0)
	}
	o := Object{
		"binary", show(queued), "other_proc", show(heap + stacks - queued), "allocated_unused", show(free),
		"other_system", show(total - heap - stacks - free), "strategy", "rss",
	}
	o = append(o, zeros(
		"connection_readers", "connection_writers", "connection_channels", "connection_other", "queue_procs", "quorum_queue_procs",
		"quorum_queue_dlx_procs", "stream_queue_procs", "stream_queue_replica_reader_procs", "stream_queue_coordinator_procs", "plugins",
		"metadata_store", "metrics", "mgmt_db", "mnesia", "quorum_ets", "metadata_store_ets", "other_ets", "msg_index", "code", "atom",
		"reserved_unallocated",
	)...)
	if relative {
		return append(o, "total", 100)
	}
	return append(o, "total", Object{"erlang", heap + stacks, "allocated", heap + stacks + free, "rss", total})
}

func runtimeNumber(name string) int64 {
	sample := []metrics.Sample{{Name: name}}
	metrics.Read(sample)
	if sample[0].Value.Kind() != metrics.KindUint64 {
		return 0
	}
	return int64(sample[0].Value.Uint64())
}

// openFiles is 0 where the system does not list them.
func openFiles() int64 {
	open, _ := resource.OpenFiles()
	return int64(open)
}
