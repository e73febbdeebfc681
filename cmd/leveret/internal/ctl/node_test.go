package ctl

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/leveret/leveret/broker"
)

const patience = 20 * time.Second

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// shell runs commands as a user would, in one environment.
type shell struct {
	t       *testing.T
	tool    Tool
	dataDir string
	env     map[string]string
	stdin   string
}

type outcome struct {
	status         int
	stdout, stderr string
}

func (s shell) run(args ...string) outcome {
	var stdout, stderr strings.Builder
	status := s.tool.Run(args, Environment{
		Stdin: strings.NewReader(s.stdin), Stdout: &stdout, Stderr: &stderr,
		Getenv:  func(name string) string { return s.env[name] },
		DataDir: func() (string, error) { return s.dataDir, nil },
	})
	return outcome{status, stdout.String(), stderr.String()}
}

// matches compares all of text with a pattern in which … stands for anything.
func matches(pattern, text string) bool {
	return regexp.MustCompile(`(?s)\A` + strings.ReplaceAll(regexp.QuoteMeta(pattern), "…", ".*") + `\z`).MatchString(text)
}

func (s shell) want(want outcome, args ...string) outcome {
	s.t.Helper()
	got := s.run(args...)
	if got.status != want.status || !matches(want.stdout, got.stdout) || !matches(want.stderr, got.stderr) {
		s.t.Errorf("%q:\n got [%d]\n%s%s\nwant [%d]\n%s%s", args, got.status, got.stdout, got.stderr, want.status, want.stdout, want.stderr)
	}
	return got
}

// prints returns the output of a command that must succeed and match.
func (s shell) prints(stdout string, args ...string) string {
	s.t.Helper()
	return s.want(outcome{stdout: stdout}, args...).stdout
}

func (s shell) fails(status int, stderr string, args ...string) string {
	s.t.Helper()
	return s.want(outcome{status, "", stderr}, append([]string{"-q"}, args...)...).stderr
}

// eventually waits for what follows from a client's action, which has no answer.
func (s shell) eventually(stdout string, args ...string) {
	s.t.Helper()
	for end := time.Now().Add(patience); time.Now().Before(end) && !matches(stdout, s.run(args...).stdout); {
		time.Sleep(2 * time.Millisecond)
	}
	s.prints(stdout, args...)
}

// node is a broker, and a shell that reaches it through its socket.
type node struct {
	*broker.Broker
	shell
}

func startNode(t *testing.T, config broker.Config) node {
	t.Helper()
	if config.DataDir == "" {
		config.DataDir = t.TempDir()
	}
	config.NodeName, config.AMQPListen, config.HTTPListen, config.DiskFreeLimit = "leveret@test", "127.0.0.1:0", "127.0.0.1:0", 1
	b, err := broker.Start(config)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return node{b, shell{t: t, tool: rabbitmqctl, dataDir: config.DataDir}}
}

func (n node) url(login string) string { return fmt.Sprintf("http://%s@%s", login, n.HTTPAddr()) }

func port(a net.Addr) string { return fmt.Sprint(a.(*net.TCPAddr).Port) }

// startMember returns a cluster of one, in which every change takes the way that it would among many.
func startMember(t *testing.T) node {
	secret := filepath.Join(t.TempDir(), "secret")
	must(t, os.WriteFile(secret, []byte("a secret of this test"), 0o600))
	free, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	must(t, free.Close())
	return startNode(t, broker.Config{ClusterListen: free.Addr().String(), ClusterSecretFile: secret})
}

// overBothTransports runs test on a node of its own for each.
func overBothTransports(t *testing.T, test func(*testing.T, node)) {
	t.Run("socket", func(t *testing.T) { test(t, startNode(t, broker.Config{})) })
	t.Run("url", func(t *testing.T) {
		n := startNode(t, broker.Config{PathPrefix: "/mq"})
		n.dataDir, n.env = t.TempDir(), map[string]string{"LEVERET_URL": n.url("guest:guest") + "/mq/"}
		test(t, n)
	})
}

// client is a connection with one channel.
type client struct {
	*amqp.Channel
	conn   *amqp.Connection
	closed chan *amqp.Error
}

func (n node) dial(login, vhost, name string) client {
	n.t.Helper()
	conn, err := amqp.DialConfig(fmt.Sprintf("amqp://%s@%s", login, n.AMQPAddr()), amqp.Config{Vhost: vhost, Properties: amqp.Table{"connection_name": name}})
	must(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	must(n.t, err)
	return client{ch, conn, conn.NotifyClose(make(chan *amqp.Error, 1))}
}

func (c client) wantClosed(t *testing.T, reason string) {
	t.Helper()
	select {
	case err := <-c.closed:
		if err == nil || err.Code != amqp.ConnectionForced || !strings.Contains(err.Reason, reason) {
			t.Errorf("closed with %v, want 320 and %q", err, reason)
		}
	case <-time.After(patience):
		t.Fatalf("the connection is still open, despite %q", reason)
	}
}
