package mgmt

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/cockroachdb/pebble/v2/vfs/errorfs"
	amqp091 "github.com/rabbitmq/amqp091-go"
	"github.com/rs/zerolog"

	"github.com/leveret/leveret/auth"
	"github.com/leveret/leveret/auth/internaldb"
	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/link"
	"github.com/leveret/leveret/link/dial"
	"github.com/leveret/leveret/link/federation"
	"github.com/leveret/leveret/link/shovel"
	"github.com/leveret/leveret/persist"
	server "github.com/leveret/leveret/protocol/amqp091"
	"github.com/leveret/leveret/protocol/socket"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/session"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

// testNode is a node on a disk in memory. Its vhost is "home".
type testNode struct {
	Node
	t       testing.TB
	handler http.Handler
	amqp    net.Listener
	// syncs can be locked to hold every sync back.
	syncs sync.RWMutex
	log   lockedBuffer
}

type lockedBuffer struct {
	mu   sync.Mutex
	text strings.Builder
}

func (b *lockedBuffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.Write(p)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.text.String()
}

const (
	nodeName = "leveret@test"
	password = "open-sesame"
	admin    = auth.Administrator
)

func startNode(t testing.TB) *testNode { return startNodeOn(t, vfs.NewMem()) }

func startNodeOn(t testing.TB, files vfs.FS) *testNode {
	n := &testNode{t: t}
	disk := errorfs.Wrap(files, errorfs.InjectorFunc(func(op errorfs.Op) error {
		if op.Kind == errorfs.OpFileSync || op.Kind == errorfs.OpFileSyncData {
			n.syncs.RLock()
			defer n.syncs.RUnlock()
		}
		return nil
	}))
	var err error
	n.Store, err = persist.Open(persist.Options{Dir: "data", FS: disk})
	n.must(err)
	n.Topology, err = topology.Open(topology.Options{
		Queues: &queue.Env{Journal: n.Store, Store: n.Store, Clock: clock.System{}, Budget: queue.NewBudget(64 << 20)},
		Stored: n.Store.Definitions, DefaultQueueType: setting.Classic,
	})
	n.must(err)
	n.Hub = session.NewHub(session.Options{
		Topology: n.Topology, Store: n.Store, Clock: clock.System{}, NodeName: nodeName, SASL: auth.SASL{Mechanisms: []string{auth.Plain}},
		Logins: &auth.Chain{Backends: []auth.Backend{internaldb.Backend{Directory: n.Topology}}},
		Limits: session.Limits{
			FrameMax: 128 << 10, Connections: 100, ConsumersPerChannel: 16, MessageSize: 40 << 20, Nesting: 64,
			ConsumerTimeout: queue.Unlimited, Unacked: 100, BufferMemory: 1 << 20,
		},
	})
	sockets := socket.NewServer(n.Hub)
	frames := server.New(sockets, server.Options{InitialFrameMax: 8 << 10, ChannelMax: 16, HandshakeTimeout: time.Minute})
	n.amqp, err = net.Listen("tcp", "127.0.0.1:0")
	n.must(err)
	sockets.Serve(n.amqp, socket.Prelude{}, frames.Serve)
	n.Monitor = resource.StartMonitor(resource.Watched{
		UsedMemory: func() int64 { return 1000 }, FreeDisk: func() (int64, bool) { return 1000, true },
		Looked: func(alarms resource.Alarms) { n.Hub.SetAlarm(alarms.Reason()) },
	}, 2000, 0)
	n.Repairs = new(Repairs)
	n.RequestMemory = NewRequestMemory(8 << 20)
	n.Links = link.Start(link.Options{
		Topology: n.Topology, NodeName: nodeName, Log: zerolog.New(&n.log), RaiseFormat: func() {},
		Kinds: []link.Kind{shovel.Kind(n.Topology, n.Hub.ClusterName), federation.Kind(n.Topology, n.Hub.ClusterName)},
		Dialer: dial.Dialer{
			InProcess: frames.ConnectInProcess,
			Network:   func(context.Context, string) (net.Conn, error) { return nil, errors.New("there is no network") },
		},
	})
	t.Cleanup(func() {
		n.Repairs.Close()
		n.Links.Close()
		n.Monitor.Stop()
		n.must(sockets.Shutdown())
		n.Topology.Close()
		n.must(n.Store.Close())
	})
	n.Log, n.Started, n.MaxBodyBytes, n.PasswordAlgorithm = zerolog.New(&n.log), time.Now(), 64<<20, auth.SHA256
	n.Sockets = &resource.Sockets{}
	n.Listeners = func() []Listener { return []Listener{{Protocol: "amqp", Address: n.amqp.Addr().(*net.TCPAddr)}} }
	n.handler = NewHandler(n.Node)
	n.addUser(admin, "home", admin)
	return n
}

func (n *testNode) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *testNode) do(commands ...topology.Command) {
	n.t.Helper()
	for _, c := range commands {
		_, err := n.Topology.Do("", c)
		n.must(err)
	}
}

func (n *testNode) inHome(commands ...vhost.Command) {
	n.t.Helper()
	for _, c := range commands {
		n.do(topology.InVHost{VHost: "home", Command: c})
	}
}

func (n *testNode) addUser(name, vhost string, tags ...string) {
	n.t.Helper()
	everything := auth.Permission{User: name, VHost: vhost, Configure: ".*", Write: ".*", Read: ".*"}
	n.do(topology.Seed(everything, auth.NewPassword(auth.SHA256, password), tags)...)
}

func (n *testNode) dial(user, vhost string) *amqp091.Connection {
	n.t.Helper()
	conn, err := amqp091.Dial(fmt.Sprintf("amqp://%s:%s@%s/%s", user, password, n.amqp.Addr(), vhost))
	n.must(err)
	n.t.Cleanup(func() { _ = conn.Close() }) // the test may have closed it
	return conn
}

// newRequest has no login if user is empty.
func newRequest(user, method, path, body string) *http.Request {
	r := httptest.NewRequest(method, path, strings.NewReader(body))
	if r.RemoteAddr = "127.0.0.1:1"; user != "" {
		r.SetBasicAuth(user, password)
	}
	return r
}

func (n *testNode) send(user, method, path, body string) *httptest.ResponseRecorder {
	w := httptest.NewRecorder()
	n.handler.ServeHTTP(w, newRequest(user, method, path, body))
	return w
}

// want sends a request as an administrator, and returns the body.
func (n *testNode) want(status int, method, path, body string) string {
	n.t.Helper()
	w := n.send(admin, method, path, body)
	if w.Code != status {
		n.t.Fatalf("%s %s: status %d, want %d: %.300s", method, path, w.Code, status, w.Body)
	}
	return w.Body.String()
}

func (n *testNode) wantBody(path, want string) {
	n.t.Helper()
	if got := n.want(http.StatusOK, "GET", path, ""); got != want {
		n.t.Errorf("GET %s:\n got %s\nwant %s", path, got, want)
	}
}
