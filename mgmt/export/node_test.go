package export

import (
	"bytes"
	"encoding/json"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/cockroachdb/pebble/v2/vfs"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	messages "github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

// node is a topology on a disk in memory, with nothing but the vhost "/".
type node struct {
	*topology.Topology
	t     testing.TB
	disk  *vfs.MemFS
	store *persist.Store
}

func startNode(t testing.TB) *node {
	n := &node{t: t, disk: vfs.NewCrashableMem()}
	n.open()
	t.Cleanup(n.close)
	n.do(topology.PutVHost{Name: "/"})
	return n
}

func (n *node) open() {
	var err error
	n.store, err = persist.Open(persist.Options{Dir: "data", FS: n.disk})
	n.must(err)
	n.Topology, err = topology.Open(topology.Options{
		Queues: &messages.Env{Journal: n.store, Store: n.store, Clock: clock.System{}, Budget: messages.NewBudget(1 << 20)},
		Stored: n.store.Definitions, DefaultQueueType: setting.Classic, EventVHost: "/",
	})
	n.must(err)
}

func (n *node) close() {
	n.Close()
	n.must(n.store.Close())
}

func (n *node) restart() {
	n.close()
	n.open()
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) do(c topology.Command) {
	n.t.Helper()
	_, err := n.Do("", c)
	n.must(err)
}

func (n *node) load(text string) Report {
	n.t.Helper()
	report, err := Import(n.Topology, []byte(text), Options{})
	n.must(err)
	return report
}

func (n *node) written(s Scope) []byte {
	n.t.Helper()
	f, err := Export(n.Topology, s)
	n.must(err)
	var text bytes.Buffer
	n.must(f.Write(&text))
	return text.Bytes()
}

// export returns the whole Document, and wants the file to be just what encoding that gives.
func (n *node) export(s Scope) *Document {
	n.t.Helper()
	f, err := Export(n.Topology, s)
	n.must(err)
	d := f.document
	d.Queues = append([]queue{}, d.Queues...)
	d.Exchanges = append([]exchange{}, d.Exchanges...)
	d.Bindings = slices.AppendSeq([]binding{}, f.allBindings)
	var whole bytes.Buffer
	n.must(json.NewEncoder(&whole).Encode(d))
	if written := n.written(s); !bytes.Equal(written, whole.Bytes()) {
		n.t.Errorf("the file is\n%s\nwant\n%s", written, whole.Bytes())
	}
	return &d
}

func (n *node) text() string { return string(encode(n.export(Scope{}))) }

func sample(t testing.TB) string {
	text, err := os.ReadFile("../../testdata/samples/definitions-4.2.json")
	if err != nil {
		t.Fatal(err)
	}
	return string(text)
}

// wantLines wants as many lines as parts, each with its part in it.
func wantLines(t *testing.T, lines []string, parts ...string) {
	t.Helper()
	if !slices.EqualFunc(lines, parts, strings.Contains) {
		t.Errorf("got\n\t%s\nwant lines with\n\t%s", strings.Join(lines, "\n\t"), strings.Join(parts, "\n\t"))
	}
}
