package conformance

import (
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func TestStartup(t *testing.T) {
	t.Parallel()
	needsOwnNode(t)
	run(t, "makes its folder and says where it listens", func(t *testing.T) {
		dir := filepath.Join(t.TempDir(), "not", "yet")
		p := startNode(t, dir)
		must(t, second(os.Stat(dir)))
		lines, err := p.log()
		must(t, err)
		var protocols []string
		for _, l := range lines {
			if strings.HasPrefix(l.Message, "started TCP listener on ") {
				equal(t, "level", l.Level, "info")
				protocols = append(protocols, l.Protocol)
			}
		}
		if got := strings.Join(protocols, " "); got != "amqp http" && got != "http amqp" {
			t.Errorf("listeners announced: %q, want amqp and http", got)
		}
		equal(t, "last line", lines[len(lines)-1].Message, startupComplete)
		equal(t, "stderr", p.stderr.String(), "")
		p.connect(t).roundTrip()
	})
	run(t, "takes its settings from variables", func(t *testing.T) {
		dir, cmd := filepath.Join(t.TempDir(), "data"), leveret("serve")
		cmd.Env = append(cmd.Env, "LEVERET_DATA_DIR="+dir, "LEVERET_AMQP_LISTEN=127.0.0.1:0", "LEVERET_HTTP_LISTEN=127.0.0.1:0")
		p := start(t, cmd)
		must(t, second(os.Stat(dir)))
		if p.uri.Port == 5672 || strings.HasSuffix(p.httpURL, ":15672") {
			t.Errorf("listening on a default port: %s, %s", p.address(), p.httpURL)
		}
	})
	run(t, "prefers a flag to its variable", func(t *testing.T) {
		ignored, cmd := filepath.Join(t.TempDir(), "ignored"), leveret(serveArgs(t.TempDir())...)
		cmd.Env = append(cmd.Env, "LEVERET_DATA_DIR="+ignored)
		start(t, cmd)
		equal(t, "the variable's folder is missing", os.IsNotExist(second(os.Stat(ignored))), true)
	})
	run(t, "needs no verb, and keeps its data in ./leveret-data", func(t *testing.T) {
		cmd := leveret()
		cmd.Dir = t.TempDir()
		// The default ports may belong to a broker that someone is using.
		cmd.Env = append(cmd.Env, "LEVERET_AMQP_LISTEN=127.0.0.1:0", "LEVERET_HTTP_LISTEN=127.0.0.1:0")
		start(t, cmd).connect(t).roundTrip()
		must(t, second(os.Stat(filepath.Join(cmd.Dir, "leveret-data"))))
	})
	run(t, "shows its defaults in the help", func(t *testing.T) {
		out, err := leveret("serve", "--help").CombinedOutput()
		must(t, err)
		wantMentions(t, string(out), "leveret-data", "127.0.0.1:5672", "127.0.0.1:15672", "30m",
			"LEVERET_DATA_DIR", "LEVERET_AMQP_LISTEN", "LEVERET_HTTP_LISTEN")
	})
}

func TestStartupFailures(t *testing.T) {
	t.Parallel()
	needsOwnNode(t)
	// fails runs a node that must exit 1 with one line, and returns that line.
	fails := func(t *testing.T, args ...string) string {
		p, err := launch(leveret(args...))
		must(t, err)
		select {
		case <-p.exited:
		case <-time.After(patience):
			t.Fatal(p.failure("is still running"), p.kill())
		}
		line := p.stderr.String()
		if p.cmd.ProcessState.ExitCode() != 1 || strings.Count(line, "\n") != 1 || strings.Contains(p.stdout.String(), startupComplete) {
			t.Fatal(p.failure("should have exited 1 with one line, but ended with " + p.cmd.ProcessState.String()))
		}
		return line
	}
	for taken, free := range map[string]string{"--amqp-listen": "--http-listen", "--http-listen": "--amqp-listen"} {
		run(t, "a taken port for "+taken, func(t *testing.T) {
			l, err := net.Listen("tcp", "127.0.0.1:0")
			must(t, err)
			defer func() { must(t, l.Close()) }()
			line := fails(t, "serve", "--data-dir", t.TempDir(), taken, l.Addr().String(), free, "127.0.0.1:0")
			wantMentions(t, line, l.Addr().String())
		})
	}
	run(t, "an unwritable folder", func(t *testing.T) {
		file := filepath.Join(t.TempDir(), "file") // not even root can write under a file
		must(t, os.WriteFile(file, nil, 0o600))
		dir := filepath.Join(file, "data")
		wantMentions(t, fails(t, serveArgs(dir)...), dir)
	})
	run(t, "a folder that is held", func(t *testing.T) {
		dir := t.TempDir()
		c := startNode(t, dir).connect(t)
		q := c.queue()
		c.fill(q, "before")
		wantMentions(t, fails(t, serveArgs(dir)...), dir, "another")
		c.fill(q, "after")
		c.wantBodies(q, "before", "after")
	})
}

func TestHealth(t *testing.T) {
	t.Parallel()
	run(t, "/healthz needs no login", func(t *testing.T) {
		differs(t, "RabbitMQ has no /healthz")
		status, body := shared.as(t, nil).request(t, http.MethodGet, "/healthz", nil)
		equal(t, "answer", []any{status, body}, []any{http.StatusOK, object{"status": "ok"}})
	})
	run(t, "the alarms check", func(t *testing.T) {
		status, body := shared.request(t, http.MethodGet, "/api/health/checks/alarms", nil)
		equal(t, "answer", []any{status, body}, []any{http.StatusOK, object{"status": "ok"}})
	})
}

func TestGuestIsForLoopbackOnly(t *testing.T) {
	t.Parallel()
	needsOwnNode(t)
	addresses, err := net.InterfaceAddrs()
	must(t, err)
	var source net.IP
	for _, a := range addresses {
		if n, ok := a.(*net.IPNet); ok && n.IP.To4() != nil && n.IP.IsGlobalUnicast() {
			source = n.IP
		}
	}
	if source == nil {
		t.Skip("this machine has no address but loopback")
	}
	// The node listens on loopback alone. Only our end of the socket takes the
	// machine's other address, so nothing is exposed and no packet leaves.
	dialer := net.Dialer{LocalAddr: &net.TCPAddr{IP: source}, Timeout: 2 * time.Second}
	socket, err := dialer.Dial("tcp", shared.address())
	if err != nil {
		t.Skipf("this system does not connect %v to loopback: %v", source, err)
	}
	r := newRaw(t, shared, socket)
	r.greet()
	r.login(usualCapabilities, shared.uri.Password)
	r.wantClose(connectionError(403, noMethod, ""))
}
