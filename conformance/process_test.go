package conformance

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const startupComplete = "Server startup complete"

// A process is a leveret that the tests started.
type process struct {
	broker // set by awaitStartup

	cmd            *exec.Cmd
	stdout, stderr output
	exited         chan struct{}
	exitErr        error // valid once exited is closed
}

// output collects a stream while the tests read it.
type output struct {
	mu  sync.Mutex
	buf bytes.Buffer
}

func (o *output) Write(p []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.Write(p)
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return o.buf.String()
}

type logLine struct {
	Level, Protocol, Address, Message string
}

// leveret returns a command that inherits no LEVERET_* variable.
func leveret(args ...string) *exec.Cmd {
	cmd := exec.Command(executable, args...)
	cmd.Env = slices.DeleteFunc(os.Environ(), func(v string) bool { return strings.HasPrefix(v, "LEVERET_") })
	// A race build otherwise idles for a second at every exit.
	cmd.Env = append(cmd.Env, "GORACE=atexit_sleep_ms=0")
	return cmd
}

func serveArgs(dir string, flags ...string) []string {
	return append([]string{"serve", "--data-dir", dir, "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0"}, flags...)
}

func launch(cmd *exec.Cmd) (*process, error) {
	p := &process{cmd: cmd, exited: make(chan struct{})}
	cmd.Stdout, cmd.Stderr = &p.stdout, &p.stderr
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	go func() {
		p.exitErr = cmd.Wait()
		close(p.exited)
	}()
	return p, nil
}

// log returns the complete lines of standard output, which must all be JSON.
func (p *process) log() ([]logLine, error) {
	var lines []logLine
	for text := range strings.Lines(p.stdout.String()) {
		if !strings.HasSuffix(text, "\n") {
			break
		}
		var line logLine
		if err := json.Unmarshal([]byte(text), &line); err != nil {
			return nil, fmt.Errorf("log line %q is not JSON: %w", text, err)
		}
		lines = append(lines, line)
	}
	return lines, nil
}

// awaitStartup waits for the last start-up line, and learns the listeners'
// addresses from the lines before it.
func (p *process) awaitStartup() error {
	deadline := time.After(patience)
	for {
		lines, err := p.log()
		if err != nil {
			return err
		}
		if i := slices.IndexFunc(lines, func(l logLine) bool { return l.Message == startupComplete }); i >= 0 {
			return p.findListeners(lines[:i])
		}
		select {
		case <-p.exited:
			return p.failure(fmt.Sprintf("exited during start-up (%v)", p.exitErr))
		case <-deadline:
			return p.failure("did not finish starting")
		case <-time.After(2 * time.Millisecond):
		}
	}
}

func (p *process) findListeners(lines []logLine) (err error) {
	addresses := map[string]string{}
	for _, l := range lines {
		if l.Address != "" {
			addresses[l.Protocol] = l.Address
		}
	}
	if addresses["amqp"] == "" || addresses["http"] == "" {
		return p.failure("did not announce both listeners")
	}
	p.httpURL = "http://guest:guest@" + addresses["http"]
	p.uri, err = amqp.ParseURI("amqp://guest:guest@" + addresses["amqp"] + "/")
	return err
}

func (p *process) running() bool {
	select {
	case <-p.exited:
		return false
	default:
		return true
	}
}

// stop ends the process in good order, and reports anything but a clean exit.
func (p *process) stop() error {
	if runtime.GOOS == "windows" { // which cannot send a signal
		return p.kill()
	}
	return p.stopWith(syscall.SIGTERM)
}

func (p *process) stopWith(sig os.Signal) error {
	if err := p.cmd.Process.Signal(sig); err != nil {
		return p.failure(fmt.Sprintf("could not be signalled (%v)", err))
	}
	return p.awaitCleanExit()
}

func (p *process) awaitCleanExit() error {
	select {
	case <-p.exited:
	case <-time.After(patience):
		return errors.Join(p.failure("did not exit"), p.kill())
	}
	if p.exitErr != nil {
		return p.failure(fmt.Sprintf("ended with %v", p.exitErr))
	}
	return p.checkOutput()
}

// kill ends the process as kill -9 does.
func (p *process) kill() error {
	if err := p.cmd.Process.Kill(); err != nil {
		return p.failure(fmt.Sprintf("could not be killed (%v)", err))
	}
	<-p.exited
	return p.checkOutput()
}

// awaitLog waits, as a line comes through a pipe, and so may come after what it tells of.
func (p *process) awaitLog(t *testing.T, phrase string) {
	t.Helper()
	eventually(t, func() error {
		if !strings.Contains(p.stdout.String(), phrase) {
			return p.failure(fmt.Sprintf("has not logged %q", phrase))
		}
		return nil
	})
}

func (p *process) checkOutput() error {
	all := p.stdout.String() + p.stderr.String()
	for _, sign := range []string{"DATA RACE", "panic:", "panic serving", `"panic"`, "fatal error:", "runtime error:"} {
		if strings.Contains(all, sign) {
			return p.failure("printed " + sign)
		}
	}
	return nil
}

func (p *process) failure(what string) error {
	stdout := p.stdout.String()
	return fmt.Errorf("leveret %s\nend of stdout:\n%s\nstderr:\n%s", what, stdout[max(0, len(stdout)-8000):], p.stderr.String())
}

// needsOwnNode skips a case that starts a process when the broker is not ours.
func needsOwnNode(t *testing.T) {
	t.Helper()
	if executable == "" {
		t.Skip("starts a node of its own, and AMQP_URL is set")
	}
}

// start runs cmd as a node until the test ends, or stops it sooner.
func start(t *testing.T, cmd *exec.Cmd) *process {
	t.Helper()
	needsOwnNode(t)
	p, err := launch(cmd)
	must(t, err)
	if err := p.awaitStartup(); err != nil {
		t.Fatal(errors.Join(err, p.kill()))
	}
	t.Cleanup(func() {
		err := p.checkOutput()
		if p.running() {
			err = p.stop()
		}
		if err != nil {
			t.Error(err)
		}
	})
	return p
}

// startNode starts a node on free ports and the given data folder.
func startNode(t *testing.T, dir string, flags ...string) *process {
	t.Helper()
	return start(t, leveret(serveArgs(dir, flags...)...))
}
