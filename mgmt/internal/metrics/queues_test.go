package metrics

import (
	"strings"
	"testing"
	"time"

	"github.com/cockroachdb/pebble/v2/vfs"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"

	"github.com/leveret/leveret/internal/clock"
	"github.com/leveret/leveret/persist"
	"github.com/leveret/leveret/persist/record"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/publish"
	"github.com/leveret/leveret/vhost/setting"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// filledQueues returns a topology with one message in each queue.
func filledQueues(t *testing.T, names ...string) *topology.Topology {
	store, err := persist.Open(persist.Options{Dir: "data", FS: vfs.NewMem()})
	must(t, err)
	top, err := topology.Open(topology.Options{
		Queues: &queue.Env{Journal: store, Store: store, Clock: clock.System{}, Budget: queue.NewBudget(1 << 20)},
		Stored: store.Definitions, DefaultQueueType: setting.Classic,
	})
	must(t, err)
	t.Cleanup(func() {
		top.Close()
		must(t, store.Close())
	})
	must(t, top.DoAll("", topology.PutVHost{Name: "/"}))
	for _, name := range names {
		must(t, top.DoAll("", topology.InVHost{VHost: "/", Command: vhost.DeclareQueue{Name: name}}))
		var batch publish.Batch
		_, err := batch.Add(top.VHost("/"), nil, []publish.Message{{Content: record.Content{RoutingKey: []byte(name), Properties: []byte{0, 0}, TTL: record.Never}}})
		must(t, err)
		batch.Deliver(nil)
	}
	return top
}

func TestNamesThatAreNotUTF8StayApart(t *testing.T) {
	top := filledQueues(t, "q\xff", "q\xfe", "q\uFFFD")
	var text strings.Builder
	s := scrape{Node: Node{Topology: top}, ctx: t.Context(), vhosts: top.VHosts(), encoder: expfmt.NewEncoder(&text, expfmt.FmtText)}
	s.queues(new(ledCounts))
	parser := expfmt.NewTextParser(model.LegacyValidation)
	_, err := parser.TextToMetricFamilies(strings.NewReader(text.String()))
	must(t, err)
	for _, label := range []string{"q\uFFFDFF", "q\uFFFDFE", "q\uFFFD"} {
		if want := `rabbitmq_queue_messages{vhost="/",queue="` + label + `"} 1`; !strings.Contains(text.String(), want) {
			t.Errorf("%s is missing from\n%s", want, &text)
		}
	}
}

func TestASweepOutOfTimeGoesOnAtTheNextScrape(t *testing.T) {
	top := filledQueues(t, "first", "second", "third")
	v := top.VHost("/")
	want := v.FindQueue("first").Oldest()
	var sweep oldestSweep
	for scrapes := 1; scrapes <= 4; scrapes++ { // each has time for one queue
		if arrived, known := sweep.advance(top.VHosts(), 0); known != (scrapes >= 3) || known && arrived != want {
			t.Errorf("scrape %d: got %d, %t; want %d from the third on", scrapes, arrived, known, want)
		}
	}
	for _, q := range v.Queues() {
		_, err := q.Purge()
		must(t, err)
	}
	sweep.advance(top.VHosts(), time.Hour)
	if arrived, _ := sweep.advance(top.VHosts(), time.Hour); age(arrived) != 0 {
		t.Errorf("with no message the age is %v", age(arrived))
	}
}
