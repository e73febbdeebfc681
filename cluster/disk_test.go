package cluster

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/resource"
)

// sizedDisk says how much is free once its host has a size.
type sizedDisk struct {
	vfs.FS
	host *host
}

func (d sizedDisk) GetDiskUsage(string) (vfs.DiskUsage, error) {
	size := d.host.diskSize.Load()
	if size == 0 {
		return vfs.DiskUsage{}, errors.ErrUnsupported
	}
	return vfs.DiskUsage{AvailBytes: uint64(max(size-usedBytes(d.FS, "data/store"), 0))}, nil
}

func usedBytes(disk vfs.FS, dir string) (bytes int64) {
	names, _ := disk.List(dir)
	for _, name := range names {
		if info, err := disk.Stat(dir + "/" + name); err == nil && info.IsDir() {
			bytes += usedBytes(disk, dir+"/"+name)
		} else if err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// logBytes adds up the entries that a node keeps for its queues.
func (b *boot) logBytes() (bytes int) {
	for _, q := range b.survey() {
		for index := range uint64(200) {
			for _, entry := range b.store.ReadLog(q.id, index, index+1, math.MaxInt) {
				bytes += len(entry)
			}
		}
	}
	return bytes
}

// passThrough leaves each queue empty.
func (w *world) passThrough(b *boot, queues, rounds, size int) {
	for round := range rounds {
		for i := range queues {
			b.publish("", fmt.Sprint(i), size, labels(round, 1)...)()
			w.wantContents(b, fmt.Sprint(i), labels(round, 1))
		}
	}
	time.Sleep(2 * time.Second)
}

func TestTheLogsKeptForAnAbsentNodeAreBoundedTogether(t *testing.T) {
	t.Parallel()
	withWorld(t, *firstSeed, 3, func(w *world) {
		const queues, limit = 10, 200_000
		w.logForTheAbsent = limit
		w.startAll()
		for i := range queues {
			w.declare(w.hosts[i%2].current.Load(), fmt.Sprint(i))
		}
		w.awaitHealth()
		w.stop(w.hosts[2])
		w.passThrough(w.hosts[0].current.Load(), queues, 15, 10_000) // each log alone stays below the limit
		for _, h := range w.hosts[:2] {
			if kept := h.current.Load().logBytes(); kept > 2*limit {
				w.t.Errorf("%s keeps %d bytes of log for empty queues", h.address, kept)
			}
		}
		w.start(w.hosts[2])
		w.awaitHealth()
		w.wantEqualReplicas()
	})
}

func TestTheLogsKeptForAnAbsentNodeGoUnderADiskAlarm(t *testing.T) {
	t.Parallel()
	withWorld(t, *firstSeed, 3, func(w *world) {
		const queues, limit, sent = 4, 1_000_000, 4 * 10 * 10_000
		w.logForTheAbsent = limit
		w.startAll()
		leader, follower := w.hosts[0].current.Load(), w.hosts[1].current.Load()
		for i := range queues {
			w.declare(leader, fmt.Sprint(i))
		}
		w.awaitHealth()
		w.stop(w.hosts[2])
		w.passThrough(leader, queues, 10, 10_000)
		if kept := follower.logBytes(); kept < sent {
			w.t.Fatalf("within the limit, only %d of %d bytes are kept", kept, sent)
		}
		follower.SetAlarms(resource.Alarms{Disk: true})
		time.Sleep(2 * time.Second)
		if kept := follower.logBytes(); kept > limit/16 {
			w.t.Errorf("under its alarm, the follower keeps %d bytes", kept)
		}
	})
}

func TestAReplicaThatDoesNotFitStaysBehindUntilItDoes(t *testing.T) {
	t.Parallel()
	for name, logForTheAbsent := range map[string]int64{"by its log": 0, "by a snapshot": 1} {
		t.Run(name, func(t *testing.T) {
			withWorld(t, *firstSeed, 3, func(w *world) {
				const margin, backlog = 48 << 20, 80 * 100_000
				w.logForTheAbsent = logForTheAbsent
				w.startAll()
				b, small := w.hosts[0].current.Load(), w.hosts[2]
				q := w.declare(b, "q")
				w.awaitHealth()
				w.stop(small)
				for _, l := range labels(0, 80) {
					b.publish("", "q", 100_000, l)()
				}
				before := usedBytes(small.disk, "data/store")
				small.diskSize.Store(before + margin + backlog/8)
				w.start(small)
				time.Sleep(time.Minute)
				if taken := usedBytes(small.disk, "data/store") - before; taken > backlog*3/4 || b.Locate(q).lagOf(small) == 0 {
					w.t.Fatalf("it has taken %d bytes, and the queue is at %+v", taken, b.Locate(q))
				}
				w.send(b, "q", labels(80, 1)...)

				small.diskSize.Store(1 << 30)
				w.awaitHealth()
				w.wantEqualReplicas()
			})
		})
	}
}
