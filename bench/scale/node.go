package main

import (
	"bufio"
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"time"
)

// A node is a Leveret process that a trial owns, with its data folder.
type node struct {
	t     *trial
	dir   string
	flags []string

	address address
	http    string // the address of its management API
	process *os.Process
	exited  chan struct{}
	pid     atomic.Int64 // 0 while no process is meant to be running
	peak    atomic.Int64 // bytes of anonymous memory
}

func (t *trial) newNode(flags []string) *node {
	t.needDisk(diskReserve)
	dir, err := os.MkdirTemp("", "leveret-scale-")
	t.check(err)
	n := &node{t: t, dir: dir, flags: flags}
	t.cleanups = append(t.cleanups, func() error {
		n.kill()
		return os.RemoveAll(dir)
	})
	t.running.Go(n.watch)
	return n
}

// use makes this the node that the trial's new connections and requests go to.
func (n *node) use() {
	n.t.node = n
	n.t.broker = n.address
}

func (n *node) start() {
	n.launch()
	n.use()
}

// launch returns once the broker says that it is ready.
func (n *node) launch() {
	t := n.t
	binary, err := filepath.Abs(t.binary)
	t.check(err)
	cmd := exec.Command(binary, append([]string{
		"serve", "--data-dir", n.dir, "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0",
	}, n.flags...)...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = childAttributes()
	log, err := cmd.StdoutPipe()
	t.check(err)
	t.check(cmd.Start())
	n.process = cmd.Process
	n.exited = make(chan struct{})
	n.pid.Store(int64(cmd.Process.Pid))

	ready := make(chan map[string]string, 1)
	go func() {
		defer close(n.exited)
		followLog(bufio.NewScanner(log), ready)
		err := cmd.Wait()
		killed := n.pid.Swap(0) == 0
		if !killed {
			t.cancel(fmt.Errorf("the broker ended by itself (%v)", err)) //nolint:errorlint // err may be nil
		}
	}()
	select {
	case listeners := <-ready:
		n.http = listeners["http"]
		n.address = address{hostPort: listeners["amqp"], user: "guest", password: "guest", vhost: "/"}
	case <-t.ctx.Done():
		t.check(t.ctx.Err())
	case <-time.After(stallLimit):
		t.failf("the broker did not start in %v", stallLimit)
	}
}

// followLog sends an address for each protocol once the broker is ready, and passes on its complaints.
func followLog(lines *bufio.Scanner, ready chan<- map[string]string) {
	listeners := map[string]string{}
	for lines.Scan() {
		var entry struct{ Level, Message, Protocol, Address string }
		err := json.Unmarshal(lines.Bytes(), &entry)
		switch {
		case err != nil || entry.Level == "error" || entry.Level == "fatal":
			fmt.Fprintln(os.Stderr, "  broker:", lines.Text())
		case entry.Protocol != "" && listeners[strings.ToLower(entry.Protocol)] == "":
			listeners[strings.ToLower(entry.Protocol)] = entry.Address
		case entry.Message == "Server startup complete":
			ready <- maps.Clone(listeners)
		}
	}
}

// kill is kill -9.
func (n *node) kill() {
	if n.process != nil {
		n.pid.Store(0)
		_ = n.process.Kill() // fails only if it has ended already
		<-n.exited
	}
}
