package broker

import (
	"encoding/json"
	"errors"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/broker/control"
	"github.com/leveret/leveret/topology"
)

const anyPort = "127.0.0.1:0"

// diskNode is a node in a temporary folder, and its log.
type diskNode struct {
	*Broker
	t *testing.T

	mu  sync.Mutex
	log strings.Builder
}

func (n *diskNode) Write(line []byte) (int, error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.log.Write(line)
}

func (n *diskNode) logged(phrase string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return strings.Count(n.log.String(), phrase)
}

func tryDiskNode(t *testing.T, c Config) (n *diskNode, err error) {
	n = &diskNode{t: t}
	if c.DataDir == "" {
		c.DataDir = t.TempDir()
	}
	if c.AMQPListen == "" {
		c.AMQPListen = anyPort
	}
	c.HTTPListen, c.Log = anyPort, zerolog.New(n)
	if n.Broker, err = Start(c); err == nil {
		t.Cleanup(func() { noError(t, n.Close()) })
	}
	return n, err
}

func startDiskNode(t *testing.T, c Config) *diskNode {
	t.Helper()
	n, err := tryDiskNode(t, c)
	noError(t, err)
	return n
}

func (n *diskNode) dial(login string) (*amqp091.Connection, *amqp091.Channel) {
	n.t.Helper()
	conn, err := amqp091.Dial("amqp://" + login + "@" + n.AMQPAddr().String())
	noError(n.t, err)
	n.t.Cleanup(func() { _ = conn.Close() })
	ch, err := conn.Channel()
	noError(n.t, err)
	return conn, ch
}

func fetch(t *testing.T, client *http.Client, method, url string, status int) (body string, header http.Header) {
	t.Helper()
	request, err := http.NewRequest(method, url, nil)
	noError(t, err)
	answer, err := client.Do(request)
	noError(t, err)
	text, err := io.ReadAll(answer.Body)
	noError(t, errors.Join(err, answer.Body.Close()))
	if answer.StatusCode != status {
		t.Fatalf("%s %s: got %s %s, want %d", method, url, answer.Status, text, status)
	}
	return string(text), answer.Header
}

func (n *diskNode) command(method, path string, status int) string {
	n.t.Helper()
	body, _ := fetch(n.t, control.Client(n.config.DataDir), method, control.URL+path, status)
	return body
}

func (n *diskNode) wantRunning(want bool) {
	n.t.Helper()
	var ping struct {
		Name    string
		Running bool
	}
	noError(n.t, json.Unmarshal([]byte(n.command("GET", "/ping", http.StatusOK)), &ping))
	if ping.Running != want || ping.Name != n.config.NodeName {
		n.t.Fatalf("ping says %+v", ping)
	}
}

func wantError(t *testing.T, err error, phrase string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), phrase) {
		t.Fatalf("got %v, want an error that says %q", err, phrase)
	}
}

func receive[T any](t *testing.T, from <-chan T) T {
	t.Helper()
	select {
	case v := <-from:
		return v
	case <-time.After(20 * time.Second):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

func TestStopAppAndStartApp(t *testing.T) {
	n := startDiskNode(t, Config{})
	dir, id := n.config.DataDir, n.app.Load().topology.GlobalText(topology.ClusterID)
	conn, ch := n.dial("guest:guest")
	closed := conn.NotifyClose(make(chan *amqp091.Error, 1))
	for name, durable := range map[string]bool{"lasting": true, "passing": false} {
		_, err := ch.QueueDeclare(name, durable, false, false, false, nil)
		noError(t, err)
	}
	for _, mode := range []uint8{amqp091.Persistent, amqp091.Transient} {
		noError(t, ch.Publish("", "lasting", false, false, amqp091.Publishing{DeliveryMode: mode}))
	}
	noError(t, ch.Qos(1, 0, false)) // a round trip
	n.wantRunning(true)
	n.command("GET", "/api/policies/%2F", http.StatusOK)

	for range 2 {
		n.command("POST", "/stop_app", http.StatusNoContent)
	}
	if reason := receive(t, closed); reason == nil || reason.Code != amqp091.ConnectionForced {
		t.Errorf("the client was closed with %v", reason)
	}
	n.wantRunning(false)
	if body := n.command("GET", "/api/policies", http.StatusServiceUnavailable); !strings.Contains(body, `"not_running"`) {
		t.Errorf("a stopped app answers %s", body)
	}
	_, err := tryDiskNode(t, Config{DataDir: dir})
	wantError(t, err, "in use by another node")
	backup := filepath.Join(t.TempDir(), "backup")
	noError(t, Backup(dir, backup))

	squatter, err := net.Listen("tcp", n.HTTPAddr().String())
	noError(t, err)
	if body := n.command("POST", "/start_app", http.StatusInternalServerError); !strings.Contains(body, "cannot listen for HTTP") {
		t.Errorf("a start on a taken port answers %s", body)
	}
	n.wantRunning(false)
	noError(t, squatter.Close())
	for range 2 {
		n.command("POST", "/start_app", http.StatusNoContent)
	}
	n.wantRunning(true)

	for _, n := range []*diskNode{n, startDiskNode(t, Config{DataDir: backup})} {
		_, ch = n.dial("guest:guest")
		if q, err := ch.QueueDeclarePassive("lasting", true, false, false, false, nil); err != nil || q.Messages != 1 {
			t.Errorf("the durable queue is %+v, %v; want just its persistent message", q, err)
		}
		_, err = ch.QueueDeclarePassive("passing", false, false, false, false, nil)
		wantError(t, err, "NOT_FOUND")
		if got := n.app.Load().topology.GlobalText(topology.ClusterID); got != id || id == "" {
			t.Errorf("the cluster's id was %q and is %q", id, got)
		}
	}
	noError(t, n.Close())
	wantError(t, n.StartApp(), "shutting down")
	startDiskNode(t, Config{DataDir: dir}).wantRunning(true)
}

func TestStopAppUnderRequests(t *testing.T) {
	n := startDiskNode(t, Config{})
	done := make(chan struct{})
	var clients sync.WaitGroup
	for range 4 {
		clients.Go(func() {
			for client := control.Client(n.config.DataDir); ; {
				select {
				case <-done:
					return
				default:
				}
				request, _ := http.NewRequest("PUT", control.URL+"/api/policies/%2F/p", strings.NewReader(`{"pattern":"a","definition":{"max-length":1}}`))
				answer, err := client.Do(request)
				if err != nil || answer.Body.Close() != nil || answer.StatusCode/100 != 2 && answer.StatusCode != http.StatusServiceUnavailable {
					t.Errorf("got %v, %v", answer, err)
					return
				}
			}
		})
	}
	defer clients.Wait()
	defer close(done)
	for range 5 {
		noError(t, errors.Join(n.StopApp(), n.StartApp()))
	}
}

func TestNoControlSocketIsOnlyAWarning(t *testing.T) {
	dir := filepath.Join(t.TempDir(), strings.Repeat("long", 40))
	t.Setenv("TMPDIR", filepath.Join(dir, "absent"))
	if startDiskNode(t, Config{DataDir: dir}).logged("too long a path") != 1 {
		t.Error("the log does not say why there is no socket")
	}
}

func TestDataFolderIsPrivate(t *testing.T) {
	for _, tc := range []struct {
		other, says string
		want        os.FileMode
	}{{"", "made a data folder private", 0o700}, {"notes.txt", "holds other files too", 0o755}} {
		dir := t.TempDir()
		store := filepath.Join(dir, "store")
		noError(t, errors.Join(os.Mkdir(store, 0o755), os.Chmod(store, 0o755), os.Chmod(dir, 0o755)))
		if tc.other != "" {
			noError(t, os.WriteFile(filepath.Join(dir, tc.other), nil, 0o644))
		}
		if startDiskNode(t, Config{DataDir: dir}).logged(tc.says) == 0 {
			t.Errorf("the log does not say %q", tc.says)
		}
		for path, want := range map[string]os.FileMode{dir: tc.want, store: 0o700} {
			if info, err := os.Stat(path); err != nil || info.Mode().Perm() != want {
				t.Errorf("beside %q, %s is %v, %v; want %v", tc.other, path, info.Mode(), err, want)
			}
		}
	}
}

func TestAlarmsAreAnnounced(t *testing.T) {
	n := startDiskNode(t, Config{NodeName: "rabbit@shop"})
	_, ch := n.dial("guest:guest")
	q, err := ch.QueueDeclare("", false, false, true, false, nil)
	noError(t, errors.Join(err, ch.QueueBind(q.Name, "alarm.*", "amq.rabbitmq.event", false, nil)))
	events, err := ch.Consume(q.Name, "", true, false, false, false, nil)
	noError(t, err)
	n.SetDiskFreeLimit(1 << 62)
	n.SetMemoryHighWatermark(1)
	n.SetDiskFreeLimit(1)
	for _, want := range [][2]string{{"alarm.set", "disk"}, {"alarm.set", "memory"}, {"alarm.cleared", "disk"}} {
		if e := receive(t, events); e.RoutingKey != want[0] || e.Headers["source"] != want[1] || e.Headers["node"] != "rabbit@shop" {
			t.Errorf("got %s %v, want %v", e.RoutingKey, e.Headers, want)
		}
	}
}
