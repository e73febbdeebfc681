package main

import (
	"bufio"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

func TestASignalsEchoDoesNotKill(t *testing.T) {
	n := start(t, t.TempDir())
	for end := time.Now().Add(echoTime / 10); time.Now().Before(end); {
		_ = n.cmd.Process.Signal(syscall.SIGTERM) // it may have exited
	}
	if <-n.exited; !n.cmd.ProcessState.Success() {
		t.Errorf("the node ended with %v:\n%s", n.cmd.ProcessState, &n.output)
	}
}

func TestACommandUnderNohupOutlastsAHangUp(t *testing.T) {
	n := start(t, t.TempDir())
	c := n.client()
	c.declare("q", nil)
	consume := exec.CommandContext(t.Context(), "nohup", os.Args[0], "consume", "--queue", "q", "--url", "amqp://guest:guest@"+n.addresses["amqp"])
	consume.Env = n.cmd.Env
	out, err := consume.StdoutPipe()
	must(t, err)
	must(t, consume.Start())
	lines := bufio.NewScanner(out)
	for _, body := range []string{"before", "during", "after"} {
		if c.publish("q", body); !lines.Scan() || lines.Text() != body {
			t.Fatalf("got %q, want %q", lines.Text(), body)
		}
		must(t, consume.Process.Signal(syscall.SIGHUP))
	}
	must(t, consume.Process.Signal(syscall.SIGTERM))
	must(t, consume.Wait())
}

func TestNodeOutlastsItsLogsReader(t *testing.T) {
	node := exec.CommandContext(t.Context(), os.Args[0], "serve", "--data-dir", t.TempDir(), "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")
	node.Env = append(os.Environ(), asProgram+"=1")
	out, err := node.StdoutPipe()
	must(t, err)
	node.Stderr = node.Stdout
	must(t, node.Start())
	for lines := bufio.NewScanner(out); lines.Scan() && !strings.Contains(lines.Text(), "startup complete"); {
	}
	must(t, out.Close())
	must(t, node.Process.Signal(syscall.SIGTERM)) // which it logs, before it stops cleanly
	must(t, node.Wait())
}
