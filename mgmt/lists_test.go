package mgmt

import (
	"fmt"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/leveret/leveret/vhost"
)

func TestListQueries(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	for name, length := range map[string]int{"Audit": 2, "billing": 0, "mail": 3, "mail.dead": 1} {
		n.inHome(vhost.DeclareQueue{Name: name, Durable: name == "billing"})
		for range length {
			n.want(200, "POST", publishPath, publication(name, "{}", "x"))
		}
	}
	for query, want := range map[string]string{
		"":                                        "Audit billing mail mail.dead",
		"sort_reverse=true":                       "mail.dead mail billing Audit",
		"sort=messages":                           "billing mail.dead Audit mail",
		"sort=message_stats.publish":              "billing mail.dead Audit mail",
		"sort=message_bytes_ready":                "billing mail.dead Audit mail",
		"sort=durable":                            "Audit mail mail.dead billing",
		"sort=no.such.field":                      "Audit billing mail mail.dead",
		"name=mail":                               "Audit billing mail mail.dead",
		"page=1&name=AI":                          "mail mail.dead",
		"page=1&name=l.":                          "mail.dead",
		"page=1&name=^a|g$&use_regex=true":        "Audit billing",
		"page=1&name=^(?!mail)&use_regex=true":    "Audit billing",
		"page=1&name=[A-B]U|L\\.D&use_regex=true": "Audit mail.dead",
		"sort=arguments.x-queue-type&sort_reverse=true":      "mail.dead mail billing Audit",
		"page=2&page_size=3":                                 "mail.dead",
		"page=3&page_size=2":                                 "",
		"page=2&page_size=3&sort=messages&sort_reverse=true": "billing",
	} {
		var names []string
		for _, match := range regexp.MustCompile(`"name":"(.*?)"`).FindAllStringSubmatch(n.want(200, "GET", "/api/queues?columns=name&"+query, ""), -1) {
			names = append(names, match[1])
		}
		if got := strings.Join(names, " "); got != want {
			t.Errorf("%s: got %s, want %s", query, got, want)
		}
	}
	n.wantBody("/api/queues/home/?page=2&page_size=1&name=mail&columns=name,arguments.x-queue-type,messages_details.rate",
		`{"total_count":4,"filtered_count":2,"item_count":1,"page":2,"page_size":1,"page_count":2,"items":[`+
			`{"name":"mail.dead","arguments":{"x-queue-type":"classic"},"messages_details":{"rate":0.0}}]}`)
	for _, query := range []string{
		"page=0", "page=x", "page=1&page_size=501", "page=9", "page=99999999999999999999", "page=1&use_regex=true&name=(", "lengths_age=5&lengths_incr=0",
	} {
		n.want(400, "GET", "/api/queues?"+query, "")
	}
}

func TestListFollowsDeletions(t *testing.T) {
	t.Parallel()
	n := startNode(t)
	n.inHome(vhost.DeclareQueue{Name: "a"}, vhost.DeclareQueue{Name: "b"}, vhost.DeclareQueue{Name: "c"}, vhost.DeclareQueue{Name: "d"},
		vhost.DeleteQueue{Name: "a"}, vhost.DeleteQueue{Name: "d"}, vhost.DeclareQueue{Name: "e"}, vhost.DeleteQueue{Name: "e"})
	n.wantBody("/api/queues?columns=name", `[{"name":"b"},{"name":"c"}]`)
}

func TestHistoryShowsPastSamples(t *testing.T) {
	t.Parallel()
	n := startWithQueue(t, "{}")
	sampler, now := n.Topology.Meters().Sampler, time.Now()
	for _, count := range []int{5, 10} {
		for range count {
			n.want(200, "POST", publishPath, publication("q", "{}", ""))
		}
		sampler.Tick(now)
	}
	want := fmt.Sprintf(`{"rate":2.0,"samples":[{"sample":15,"timestamp":%d},{"sample":5,"timestamp":%d}],"avg":10.0,"avg_rate":2.0}`,
		now.UnixMilli(), now.UnixMilli()-5000)
	n.wantBody("/api/queues/home/q?lengths_age=5&lengths_incr=5&columns=messages_details", `{"messages_details":`+want+`}`)
	n.inHome(vhost.DeclareQueue{Name: "still"})
	n.wantBody("/api/queues?sort=message_stats.publish_details.rate&columns=name", `[{"name":"still"},{"name":"q"}]`)
	n.wantBody("/api/vhosts/home?msg_rates_age=5&msg_rates_incr=5&columns=message_stats.publish_details", `{"message_stats":{"publish_details":`+want+`}}`)
}

// drain is a client that keeps nothing.
type drain struct {
	httptest.ResponseRecorder
	largest, total int
}

func (d *drain) Write(p []byte) (int, error) {
	d.largest, d.total = max(d.largest, len(p)), d.total+len(p)
	return len(p), nil
}

func (n *testNode) declareMany(count int) {
	for i := range count {
		name := fmt.Sprintf("orders.region-%d.customer-%06d", i%7, i)
		if n.inHome(vhost.DeclareQueue{Name: name}); i%10 == 0 {
			n.want(200, "POST", publishPath, publication(name, "{}", "x"))
		}
	}
}

func TestLongListIsWrittenInPieces(t *testing.T) {
	t.Parallel()
	n, client := startNode(t), &drain{}
	n.declareMany(1000)
	if n.handler.ServeHTTP(client, newRequest(admin, "GET", "/api/queues", "")); client.total < 1<<20 || client.largest > 64<<10 {
		t.Errorf("wrote %d bytes, and %d at once", client.total, client.largest)
	}
}

// BenchmarkListOf100000Queues also reports the process's CPU time, which a busy machine disturbs less.
func BenchmarkListOf100000Queues(b *testing.B) {
	n := startNode(b)
	n.declareMany(100_000)
	for _, tc := range [][2]string{
		{"first page", "queues?page=1"},
		{"middle page by name", "queues?page=500&sort=name"},
		{"by messages", "queues?page=1&sort=messages&sort_reverse=true"},
		{"by rate", "queues?page=1&sort=message_stats.publish_details.rate&sort_reverse=true"},
		{"by another field", "queues?page=1&sort=policy"},
		{"filtered", "queues?page=1&name=REGION-3&sort=messages"},
		{"anchored regex", "queues?page=1&use_regex=true&name=^orders.region-3.*7$&sort=messages"},
		{"unanchored regex", "queues?page=1&use_regex=true&name=customer-.*7$&sort=messages"},
		{"their bindings", "bindings?page=1"},
		{"unpaged names", "queues?columns=name,messages"},
		{"unpaged", "queues?"},
	} {
		b.Run(tc[0], func(b *testing.B) {
			start := cpuTime()
			for b.Loop() {
				client := &drain{}
				if n.handler.ServeHTTP(client, newRequest(admin, "GET", "/api/"+tc[1], "")); client.total < 10_000 {
					b.Fatalf("status %d and only %d bytes", client.Code, client.total)
				}
			}
			b.ReportMetric(float64((cpuTime()-start).Microseconds())/1000/float64(b.N), "cpu-ms/op")
		})
	}
}
