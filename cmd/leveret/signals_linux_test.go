package main

import (
	"bufio"
	"os"
	"os/exec"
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
