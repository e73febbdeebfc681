package main

import (
	"bufio"
	"bytes"
	"crypto/sha256"
	"encoding/json"
	"flag"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

const (
	asProgram = "TEST_AS_LEVERET"
	patience  = 20 * time.Second
)

// TestMain lets the test binary stand in for the program, as a node that meets
// damage ends its process.
func TestMain(m *testing.M) {
	if os.Getenv(asProgram) != "" {
		main()
	}
	// The long tests mostly wait for elections and leases, so more of them run at once than there are cores.
	_ = flag.Set("test.parallel", strconv.Itoa(max(6, runtime.GOMAXPROCS(0)))) // m.Run parses the command line over this
	os.Exit(m.Run())
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func await(t *testing.T, what string, done func() bool) {
	t.Helper()
	for end := time.Now().Add(patience); !done(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(end) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// oneCommand keeps runs apart: urfave/cli writes to its global help flag in each.
var oneCommand sync.Mutex

// command runs a verb, and checks its exit status and that it says each phrase.
func command(t *testing.T, status int, args []string, phrases ...string) string {
	t.Helper()
	var out bytes.Buffer
	oneCommand.Lock()
	defer oneCommand.Unlock()
	if got := run(append([]string{"leveret"}, args...), &out, &out); got != status {
		t.Fatalf("%v: status %d, want %d:\n%s", args, got, status, &out)
	}
	for _, phrase := range phrases {
		if !strings.Contains(out.String(), phrase) {
			t.Fatalf("%v does not say %q:\n%s", args, phrase, &out)
		}
	}
	return out.String()
}

func checkArgs(dir string, more ...string) []string {
	return append([]string{"check", "--data-dir", dir}, more...)
}

func backupArgs(dir, to string) []string { return []string{"backup", "--data-dir", dir, "--to", to} }

// node is a leveret process.
type node struct {
	t         *testing.T
	cmd       *exec.Cmd
	addresses map[string]string
	probed    map[string]string // the addresses, if they are known before it starts
	ready     bool
	started   chan struct{}
	exited    chan struct{}
	output    bytes.Buffer // to be read once it has exited
}

// launch returns once the node is ready or has exited.
func launch(t *testing.T, dir string) *node {
	t.Helper()
	return launchWith(t, "serve", "--data-dir", dir, "--amqp-listen", "127.0.0.1:0", "--http-listen", "127.0.0.1:0")
}

func launchWith(t *testing.T, args ...string) *node {
	t.Helper()
	return launchProgram(t, os.Args[0], args...)
}

func launchProgram(t *testing.T, program string, args ...string) *node {
	t.Helper()
	n := begin(t, program, nil, args...)
	n.awaitStartOrExit()
	return n
}

// begin does not wait for the node.
func begin(t *testing.T, program string, variables []string, args ...string) *node {
	t.Helper()
	n := &node{t: t, addresses: map[string]string{}, started: make(chan struct{}), exited: make(chan struct{})}
	n.cmd = exec.Command(program, args...)
	n.cmd.Env = slices.Concat(os.Environ(), []string{asProgram + "=1", "GORACE=atexit_sleep_ms=0"}, variables)
	out, err := n.cmd.StdoutPipe()
	must(t, err)
	n.cmd.Stderr = n.cmd.Stdout
	must(t, n.cmd.Start())
	t.Cleanup(func() {
		n.kill()
		if t.Failed() {
			t.Logf("%v wrote:\n%s", args, lastLines(n.output.String(), 30))
		}
	})
	go func() {
		defer close(n.exited)
		for lines := bufio.NewScanner(out); lines.Scan(); {
			fmt.Fprintln(&n.output, lines.Text())
			var line struct{ Protocol, Address, Message string }
			if json.Unmarshal(lines.Bytes(), &line) == nil && line.Protocol != "" {
				n.addresses[line.Protocol] = line.Address
			} else if line.Message == "Server startup complete" {
				close(n.started)
			}
		}
		_ = n.cmd.Wait()
	}()
	return n
}

func (n *node) awaitStartOrExit() {
	n.t.Helper()
	select {
	case <-n.started:
		n.ready = true
	case <-n.exited:
	case <-time.After(patience):
		n.t.Fatal("the node neither starts nor exits")
	}
}

func (n *node) awaitStart() {
	n.t.Helper()
	if n.awaitStartOrExit(); !n.ready {
		n.t.Fatalf("the node did not start:\n%s", &n.output)
	}
}

func lastLines(text string, count int) string {
	lines := strings.Split(text, "\n")
	return strings.Join(lines[max(0, len(lines)-count):], "\n")
}

func start(t *testing.T, dir string) *node {
	t.Helper()
	n := launch(t, dir)
	n.awaitStart()
	return n
}

func (n *node) kill() {
	_ = n.cmd.Process.Kill()
	<-n.exited
}

func (n *node) stop() {
	n.t.Helper()
	must(n.t, n.cmd.Process.Signal(os.Interrupt))
	if <-n.exited; !n.cmd.ProcessState.Success() {
		n.t.Fatalf("the node did not stop cleanly:\n%s", &n.output)
	}
}

// wantFailure waits for the node to exit with an error that says phrase.
func (n *node) wantFailure(phrase string) {
	n.t.Helper()
	select {
	case <-n.exited:
	case <-time.After(patience):
		n.t.Fatalf("the node runs on, and should have stopped with %q", phrase)
	}
	if n.cmd.ProcessState.Success() || !strings.Contains(n.output.String(), phrase) {
		n.t.Fatalf("the node should have failed with %q:\n%s", phrase, &n.output)
	}
}

// client is a channel in confirm mode.
type client struct {
	*amqp.Channel
	t *testing.T
}

func (n *node) dial() (client, error) {
	conn, err := amqp.Dial("amqp://guest:guest@" + n.addresses["amqp"])
	if err != nil {
		return client{}, err
	}
	n.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	if err != nil {
		return client{}, err
	}
	return client{ch, n.t}, ch.Confirm(false)
}

func (n *node) client() client {
	n.t.Helper()
	c, err := n.dial()
	must(n.t, err)
	return c
}

func (c client) declare(name string, arguments amqp.Table) {
	c.t.Helper()
	_, err := c.QueueDeclare(name, true, false, false, false, arguments)
	must(c.t, err)
}

func (c client) send(exchange, key string, m amqp.Publishing) error {
	m.DeliveryMode = amqp.Persistent
	confirm, err := c.PublishWithDeferredConfirm(exchange, key, false, false, m)
	if err == nil && !confirm.Wait() {
		err = fmt.Errorf("a message to %q was not confirmed", key)
	}
	return err
}

func (c client) publish(queue string, bodies ...string) {
	c.t.Helper()
	for _, body := range bodies {
		must(c.t, c.send("", queue, amqp.Publishing{Body: []byte(body)}))
	}
}

// next waits for a message, and leaves it unacknowledged.
func (c client) next(queue string) (d amqp.Delivery) {
	c.t.Helper()
	await(c.t, queue+" has a message", func() (ok bool) {
		var err error
		d, ok, err = c.Get(queue, false)
		must(c.t, err)
		return ok
	})
	return d
}

// drain returns the bodies that it got before the queue was empty or the node gone.
func (c client) drain(queue string) (bodies []string, err error) {
	for {
		d, ok, err := c.Get(queue, true)
		if !ok {
			return bodies, err
		}
		bodies = append(bodies, string(d.Body))
	}
}

func delayedBy(millis int64, body string) amqp.Publishing {
	return amqp.Publishing{Headers: amqp.Table{"x-delay": millis}, Body: []byte(body)}
}

func withKey(key any, body string) amqp.Publishing {
	return amqp.Publishing{Headers: amqp.Table{"x-deduplication-header": key}, Body: []byte(body)}
}

func (c client) count(queue string) int {
	c.t.Helper()
	q, err := c.QueueDeclarePassive(queue, true, false, false, false, nil)
	must(c.t, err)
	return q.Messages
}

// read takes n messages of a stream, from the offset that is kept for name or else the first.
func (c client) read(stream, name string, n int) (got []amqp.Delivery) {
	c.t.Helper()
	must(c.t, c.Qos(n, 0, false))
	deliveries, err := c.Consume(stream, name, false, false, false, false, amqp.Table{"x-stream-offset": "first", "x-stream-automatic-offset-tracking": true})
	must(c.t, err)
	await(c.t, stream+" has delivered", func() bool {
		select {
		case d := <-deliveries:
			got = append(got, d)
		default:
		}
		return len(got) == n
	})
	must(c.t, c.Cancel(name, false))
	return got
}

// wantStream takes each as an offset, a space and the start of a body.
func (c client) wantStream(stream, name string, want ...string) {
	c.t.Helper()
	for i, d := range c.read(stream, name, len(want)) {
		if got := fmt.Sprintf("%d %s", d.Headers["x-stream-offset"], d.Body); !strings.HasPrefix(got, want[i]) {
			c.t.Errorf("%s reads %.20q, want %q", name, got, want[i])
		}
	}
}

// untouched returns a function that fails if a file in dir has come, gone or changed.
func untouched(t *testing.T, dir string) func() {
	t.Helper()
	read := func() map[string][sha256.Size]byte {
		sums := map[string][sha256.Size]byte{}
		must(t, filepath.WalkDir(dir, func(path string, f fs.DirEntry, err error) error {
			var b []byte
			if err == nil && f.Type().IsRegular() {
				b, err = os.ReadFile(path)
			}
			sums[path] = sha256.Sum256(b)
			return err
		}))
		return sums
	}
	before := read()
	return func() {
		t.Helper()
		if !maps.Equal(before, read()) {
			t.Errorf("%s has been changed", dir)
		}
	}
}

// copyStore copies a data folder, less what a node makes for itself.
func copyStore(t *testing.T, from string) string {
	t.Helper()
	to := t.TempDir()
	must(t, os.CopyFS(filepath.Join(to, "store"), os.DirFS(filepath.Join(from, "store"))))
	format, err := os.ReadFile(filepath.Join(from, "FORMAT"))
	must(t, err)
	must(t, os.WriteFile(filepath.Join(to, "FORMAT"), format, 0o600))
	return to
}
