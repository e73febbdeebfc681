package main

import (
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// namespace is a network of the test's own. It lasts while its file is open or a process is in it.
type namespace struct {
	t    *testing.T
	file *os.File
}

// leaving runs f on a thread that f may move to another namespace.
func leaving(t *testing.T, f func()) {
	runtime.LockOSThread()
	home, err := os.Open("/proc/thread-self/ns/net")
	must(t, err)
	defer func() {
		if unix.Setns(int(home.Fd()), unix.CLONE_NEWNET) == nil { // else the thread ends with its goroutine
			runtime.UnlockOSThread()
		}
		_ = home.Close()
	}()
	f()
}

func newNamespace(t *testing.T) namespace {
	ns := namespace{t: t}
	leaving(t, func() {
		_, err := exec.LookPath("ip")
		if err == nil {
			err = unix.Unshare(unix.CLONE_NEWNET)
		}
		if err != nil {
			t.Skip("it needs root and iproute2:", err)
		}
		ns.file, err = os.Open("/proc/thread-self/ns/net")
		must(t, err)
	})
	t.Cleanup(func() { _ = ns.file.Close() })
	ns.ip("link set lo up")
	return ns
}

// within puts the sockets and processes that f makes in the namespace.
func (ns namespace) within(f func()) {
	leaving(ns.t, func() {
		must(ns.t, unix.Setns(int(ns.file.Fd()), unix.CLONE_NEWNET))
		f()
	})
}

func (ns namespace) ip(format string, args ...any) {
	ns.t.Helper()
	ns.within(func() {
		line := fmt.Sprintf(format, args...)
		if out, err := exec.Command("ip", strings.Fields(line)...).CombinedOutput(); err != nil {
			ns.t.Fatalf("ip %s: %v: %s", line, err, out)
		}
	})
}

// startRoutedTrio gives each node a namespace, behind a router that can drop their packets in silence.
func startRoutedTrio(t *testing.T) (c *trio, router namespace) {
	router = newNamespace(t)
	router.within(func() { must(t, os.WriteFile("/proc/sys/net/ipv4/ip_forward", []byte("1"), 0)) })
	var hosts []namespace
	var peers []string
	for i := range 3 {
		host := newNamespace(t)
		router.ip("link add to%d type veth peer name out netns /proc/%d/fd/%d", i, os.Getpid(), host.file.Fd())
		router.ip("address add 10.0.%d.1/24 dev to%[1]d", i)
		router.ip("link set to%d up", i)
		host.ip("address add 10.0.%d.2/24 dev out", i)
		host.ip("link set out up")
		host.ip("route add default via 10.0.%d.1", i)
		hosts, peers = append(hosts, host), append(peers, fmt.Sprintf("10.0.%d.2:25672", i))
	}
	return startTrioAt(t, peers, func(i int, f func()) { hosts[i].within(f) }), router
}

func TestClusterSurvivesPartitions(t *testing.T) {
	t.Parallel()
	c, router := startRoutedTrio(t)
	on := c.loadAll()
	for round, p := range []struct {
		name   string
		cuts   [][2]int // from and to, counted from the leader
		cutOff bool
	}{
		{"both ways", [][2]int{{0, 1}, {0, 2}, {1, 0}, {2, 0}}, true},
		{"what it sends", [][2]int{{0, 1}, {0, 2}}, true},
		{"what it is sent", [][2]int{{1, 0}, {2, 0}}, true},
		{"from one node only", [][2]int{{0, 1}, {1, 0}}, false},
	} {
		i := round % 3
		alone, a, b := on[i], on[(i+1)%3], on[(i+2)%3]
		rules := func(verb string) {
			for _, cut := range p.cuts {
				router.ip("rule %s from 10.0.%d.2 to 10.0.%d.2 blackhole", verb, (i+cut[0])%3, (i+cut[1])%3)
			}
		}
		c.awaitProgress(on[:]...)
		c.lead(i, "work", "kept")
		b.longestWait.Store(0)
		rules("add")
		c.awaitProgress(b, a)
		if p.cutOff {
			acks, nacks := alone.acks.Load(), alone.nacks.Load()
			await(t, "the minority refuses", func() bool { return alone.nacks.Load() > nacks })
			if more := alone.acks.Load() - acks; more > burstSize { // one burst may have been committed before the cut
				t.Errorf("a node that is cut off confirmed %d messages", more)
			}
		} else {
			c.awaitProgress(on[:]...) // through the third node
		}
		t.Logf("node %d cut off, %s: another's confirms waited up to %v", i, p.name, time.Duration(b.longestWait.Load()))
		rules("delete")
	}
	c.audit(on)
}
