package conformance

import (
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strconv"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// patience bounds every wait. Only a failing test ever waits this long.
const patience = 20 * time.Second

var (
	// shared is the broker of every case that does not start its own.
	shared broker
	// executable is the leveret that TestMain built. It is empty under AMQP_URL.
	executable string
	// onRabbitMQ says whether shared is RabbitMQ.
	onRabbitMQ bool
	// janitor removes what tests leave on a broker that outlives them. It is
	// nil when the broker is our own.
	janitor *amqp.Connection
)

// A broker is where to connect, and as whom.
type broker struct {
	uri     amqp.URI
	httpURL string // with credentials; empty if there is no HTTP API to use
}

func (b broker) address() string { return net.JoinHostPort(b.uri.Host, strconv.Itoa(b.uri.Port)) }

func TestMain(m *testing.M) {
	// Cases mostly wait for sockets and timers, so one per core is too few.
	// The command line is parsed later and still wins.
	err := flag.Set("test.parallel", "24")
	if err == nil {
		if url := os.Getenv("AMQP_URL"); url != "" {
			err = runAgainst(m, url)
		} else {
			err = runAgainstOwnNode(m)
		}
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, "conformance:", err)
		os.Exit(1)
	}
}

func runAgainst(m *testing.M, url string) error {
	uri, err := amqp.ParseURI(url)
	if err != nil {
		return fmt.Errorf("AMQP_URL: %w", err)
	}
	shared = broker{uri: uri, httpURL: strings.TrimSuffix(os.Getenv("AMQP_HTTP_URL"), "/")}
	if janitor, err = amqp.Dial(url); err != nil {
		return fmt.Errorf("AMQP_URL: %w", err)
	}
	onRabbitMQ = janitor.Properties["product"] == "RabbitMQ"
	m.Run()
	return janitor.Close()
}

func runAgainstOwnNode(m *testing.M) (err error) {
	dir, err := os.MkdirTemp("", "leveret-conformance")
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, os.RemoveAll(dir)) }()

	executable = filepath.Join(dir, "leveret")
	if runtime.GOOS == "windows" {
		executable += ".exe"
	}
	build := exec.Command("go", "build", "-race="+strconv.FormatBool(raceEnabled), "-o", executable, "../cmd/leveret")
	if out, err := build.CombinedOutput(); err != nil {
		return fmt.Errorf("building leveret: %w\n%s", err, out)
	}

	if flag.Parse(); *onCluster {
		return runAgainstCluster(m, dir)
	}
	p, err := launch(leveret(serveArgs(filepath.Join(dir, "data"))...))
	if err != nil {
		return err
	}
	if err := p.awaitStartup(); err != nil {
		return errors.Join(err, p.kill())
	}
	shared = p.broker
	m.Run()
	return p.stop()
}

// differs marks a case in which Leveret departs from RabbitMQ on purpose, and
// skips it on RabbitMQ. The reason says what RabbitMQ does instead.
func differs(t *testing.T, reason string) {
	t.Helper()
	if onRabbitMQ {
		t.Skip("deliberate difference: " + reason)
	}
}

// run runs a subtest in parallel with the others.
func run(t *testing.T, name string, f func(t *testing.T)) {
	t.Helper()
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		f(t)
	})
}

// unique returns a name that no other test, or run of the tests, uses. It is
// safe in a URL path and in a regular expression.
func unique(kind string) string { return "conformance-" + kind + "-" + rand.Text()[:12] }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// eventually polls until check returns nil, and fails with its last error.
func eventually(t *testing.T, check func() error) {
	t.Helper()
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 25*time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(deadline) {
			t.Fatalf("after %v: %v", patience, err)
		}
		time.Sleep(pause)
	}
}

// receive returns the next value on c.
func receive[T any](t *testing.T, c <-chan T, what string) T {
	t.Helper()
	select {
	case v, ok := <-c:
		if !ok {
			t.Fatalf("closed while waiting for %s", what)
		}
		return v
	case <-time.After(patience):
		t.Fatalf("waited %v for %s", patience, what)
		panic("unreachable")
	}
}

// numbered returns the n bodies "0", "1" and so on.
func numbered(n int) []string {
	bodies := make([]string, n)
	for i := range bodies {
		bodies[i] = strconv.Itoa(i)
	}
	return bodies
}

// noise returns n bytes in which no misplaced piece goes unnoticed.
func noise(n int) []byte {
	b := make([]byte, n)
	rand.Read(b)
	return b
}

// wantCount is a check for eventually.
func wantCount(what string, got, want int) error {
	if got != want {
		return fmt.Errorf("%d %s, want %d", got, what, want)
	}
	return nil
}

// wantMentions checks that a text for people has each of the parts somewhere.
func wantMentions(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q does not mention %q", text, part)
		}
	}
}
