package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"
)

const (
	// diskReserve is the free space at which a case gives up rather than fill the disk.
	diskReserve = 2e9
	// The kernel keeps no peak of anonymous memory, so it is sampled.
	sampleEvery = 10 * time.Millisecond
	// clockTick is the unit of CPU time in /proc, whatever the kernel's own.
	clockTick = 10 * time.Millisecond
)

func (t *trial) needDisk(bytes float64) {
	free, err := freeDisk(os.TempDir())
	t.check(err)
	if free < bytes {
		t.failf("%s has %.1f GB free, and needs %.1f", os.TempDir(), free/1e9, bytes/1e9)
	}
}

func (n *node) watch() {
	for {
		_ = n.sample() // there is no process during a restart
		n.t.needDisk(diskReserve)
		n.t.sleep(sampleEvery)
	}
}

func (n *node) sample() error {
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", n.pid.Load()))
	if err != nil {
		return err
	}
	_, rest, _ := strings.Cut(string(status), "RssAnon:")
	var kib int64
	if _, err := fmt.Sscan(rest, &kib); err != nil {
		return fmt.Errorf("reading the broker's RssAnon: %w", err)
	}
	used := kib << 10
	for {
		peak := n.peak.Load()
		if used <= peak || n.peak.CompareAndSwap(peak, used) {
			return nil
		}
	}
}

// takePeakMB returns the most anonymous memory since it was last called.
func (n *node) takePeakMB() float64 {
	n.t.check(n.sample())
	return float64(n.peak.Swap(0)) / megabyte
}

// cpuTime is that of the present process, so a restart resets it.
func (n *node) cpuTime() time.Duration {
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", n.pid.Load()))
	n.t.check(err)
	// The program's name, in brackets, may hold spaces.
	fields := strings.Fields(string(stat[strings.LastIndexByte(string(stat), ')')+1:]))
	var user, system time.Duration
	_, err = fmt.Sscan(fields[11]+" "+fields[12], &user, &system)
	n.t.check(err)
	return (user + system) * clockTick
}

// writeCalls counts the present process's system calls that wrote, to sockets and to files.
func (n *node) writeCalls() (calls int64) {
	counts, err := os.ReadFile(fmt.Sprintf("/proc/%d/io", n.pid.Load()))
	n.t.check(err)
	_, rest, _ := strings.Cut(string(counts), "syscw:")
	_, err = fmt.Sscan(rest, &calls)
	n.t.check(err)
	return calls
}

// cpuPercent is the share of one core that the broker uses while f runs.
func (n *node) cpuPercent(f func()) float64 {
	before := n.cpuTime()
	took := timed(f)
	return 100 * (n.cpuTime() - before).Seconds() / took.Seconds()
}

// settle gives the broker half a minute to finish work such as compaction.
func (n *node) settle() {
	n.t.within(30*time.Second, 0, func() bool {
		return n.cpuPercent(func() { n.t.sleep(500 * time.Millisecond) }) < 5
	})
}

func (n *node) diskMB() float64 {
	var total int64
	n.t.check(filepath.WalkDir(n.dir, func(_ string, entry fs.DirEntry, err error) error {
		if err == nil {
			var info fs.FileInfo
			info, err = entry.Info()
			if err == nil {
				total += allocated(info)
			}
		}
		if errors.Is(err, fs.ErrNotExist) { // deleted under our feet
			return nil
		}
		return err
	}))
	return float64(total) / megabyte
}

// wantDiskUnder gives the data folder a minute to shrink below the limit.
func (n *node) wantDiskUnder(name string, limitMB float64) {
	var used float64
	took := timed(func() {
		n.t.within(time.Minute, 250*time.Millisecond, func() bool {
			used = n.diskMB()
			return used < limitMB
		})
	})
	n.t.want(name, used, "MB", under, limitMB)
	n.t.note("time waited for that", took.Seconds(), "s")
}
