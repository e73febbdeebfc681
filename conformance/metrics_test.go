package conformance

import (
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
)

// samples maps each series, written as in a scrape, to its value.
type samples map[string]float64

func (b broker) scrape(t *testing.T, path string) samples {
	t.Helper()
	return b.scrapeWith(t, httpClient, path)
}

// scrapeWith also checks that Prometheus's own parser takes the answer.
func (b broker) scrapeWith(t *testing.T, scraper *http.Client, path string) samples {
	t.Helper()
	resp, err := scraper.Get(b.httpURL + path)
	must(t, err)
	body, err := io.ReadAll(resp.Body)
	must(t, err)
	must(t, resp.Body.Close())
	equal(t, "status", resp.StatusCode, http.StatusOK)
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(strings.NewReader(string(body)))
	must(t, err)
	for name, family := range families {
		if strings.HasSuffix(name, "_total") != (family.GetType().String() == "COUNTER") {
			t.Errorf("%s is a %s", name, family.GetType())
		}
	}
	all := samples{}
	for line := range strings.Lines(string(body)) {
		if space := strings.LastIndexByte(line, ' '); line[0] != '#' {
			if _, repeated := all[line[:space]]; repeated {
				t.Errorf("%s is there twice", line[:space])
			}
			all[line[:space]], err = strconv.ParseFloat(strings.TrimSpace(line[space:]), 64)
			must(t, err)
		}
	}
	return all
}

// awaitSamples puts rabbitmq_ before each name in want.
func (b broker) awaitSamples(t *testing.T, path string, want samples) (got samples) {
	t.Helper()
	eventually(t, func() error {
		got = b.scrape(t, path)
		var wrong []string
		for name, value := range want {
			if have, present := got["rabbitmq_"+name]; !present || have != value {
				wrong = append(wrong, fmt.Sprintf("%s is %v (present: %t), want %v", name, have, present, value))
			}
		}
		return wantCount("wrong samples\n"+strings.Join(wrong, "\n"), len(wrong), 0)
	})
	return got
}

func (s samples) find(prefix string) (series string) {
	for name := range s {
		if strings.HasPrefix(name, prefix) {
			series = name
		}
	}
	return series
}

// TestMetricsOfTraffic covers each count that RabbitMQ's overview dashboard and
// its operator's alerts name. Counts that could be mixed up differ.
func TestMetricsOfTraffic(t *testing.T) {
	t.Parallel()
	n := startNode(t, t.TempDir())
	const all, ofClassic = `{protocol="amqp091"}`, `{protocol="amqp091",queue_type="rabbit_classic_queue"}`
	counters := samples{
		"connections_opened_total": 2, "connections_closed_total": 1, "channels_opened_total": 5, "channels_closed_total": 1,
		"queues_declared_total": 5, "queues_created_total": 4, "queues_deleted_total": 1,

		"global_messages_received_total" + all: 28, "global_messages_received_confirm_total" + all: 25,
		"global_messages_routed_total" + all: 23, "global_messages_confirmed_total" + all: 25,
		"global_messages_unroutable_dropped_total" + all: 2, "channel_messages_unroutable_dropped_total": 2,
		"global_messages_unroutable_returned_total" + all: 3, "channel_messages_unroutable_returned_total": 3,

		"global_messages_delivered_total" + ofClassic:                    16,
		"global_messages_delivered_consume_auto_ack_total" + ofClassic:   7,
		"global_messages_delivered_consume_manual_ack_total" + ofClassic: 4,
		"global_messages_delivered_get_auto_ack_total" + ofClassic:       2,
		"global_messages_delivered_get_manual_ack_total" + ofClassic:     3,
		"global_messages_get_empty_total" + ofClassic:                    5,
		"global_messages_redelivered_total" + ofClassic:                  1,
		"global_messages_acknowledged_total" + ofClassic:                 2,

		`global_messages_delivered_total{protocol="amqp091",queue_type="rabbit_quorum_queue"}`: 1,

		`message_size_bytes_bucket{protocol="amqp091",le="100"}`: 27, `message_size_bytes_bucket{protocol="amqp091",le="1000"}`: 28,
		`message_size_bytes_bucket{protocol="amqp091",le="1e+08"}`: 28, "message_size_bytes_count" + all: 28, "message_size_bytes_sum" + all: 522,
	}
	gauges := samples{
		"connections": 1, "channels": 4, "queues": 3, "consumers": 2, "global_consumers" + all: 2, "global_publishers" + all: 2,
		"queue_messages_ready": 7, "queue_messages_unacked": 4, "queue_messages": 11, "queue_messages_bytes": 11, "queue_consumers": 2,
	}
	zero := func(of samples) samples {
		zeros := samples{}
		for name := range of {
			zeros[name] = 0
		}
		return zeros
	}
	n.awaitSamples(t, "/metrics", zero(counters))
	n.awaitSamples(t, "/metrics", zero(gauges))

	must(t, n.connect(t).conn.Close())
	c := n.connect(t)
	work, auto, other, gone := c.queue(), c.queue(), c.queue(quorum), c.queue()
	must(t, c.declare(work))
	must(t, second(c.QueueDelete(gone, false, false, false)))
	c.fill(work, strings.Split("abcdefghijklmno", "")...)
	c.fill(auto, numbered(7)...)
	c.fill(other, strings.Repeat("x", 500))
	c.publish("", gone, text(""), text(""))
	for range 3 {
		must(t, c.Publish("", gone, true, false, text("")))
	}
	c.channel().consumeNoAck(auto).want(numbered(7)...)
	for range 5 {
		c.drain(auto)
	}
	for _, q := range []string{work, work, other} {
		_, _, err := c.Get(q, true)
		must(t, err)
	}
	must(t, c.get(work).Ack(false))
	must(t, c.get(work).Ack(false))
	must(t, c.get(work).Nack(false, true))
	c.roundTrip()
	worker := c.channel()
	must(t, worker.Qos(4, 0, false))
	worker.consume(work)
	n.awaitSamples(t, "/metrics", counters)
	n.awaitSamples(t, "/metrics", gauges)

	of := `{vhost="/",queue="` + work + `"}`
	n.awaitSamples(t, "/metrics/per-object", samples{
		"queue_messages_ready" + of: 7, "queue_messages_published_total" + of: 15, "queue_messages_acked_total" + of: 2, "queues": 3,
		`exchange_messages_published_total{vhost="/",exchange=""}`:                                         28,
		`queue_info{vhost="/",queue="` + other + `",queue_type="rabbit_quorum_queue",membership="leader"}`: 1,
	})
	got := n.awaitSamples(t, "/metrics/detailed?family=queue_coarse_metrics&family=queue_consumer_count&vhost=%2F",
		samples{"detailed_queue_messages" + of: 11, "detailed_queue_consumers" + of: 1})
	equal(t, "a family that was not asked for", got.find("rabbitmq_detailed_channel")+got.find("rabbitmq_queue"), "")
	wantMentions(t, got.find("rabbitmq_identity_info"), `rabbitmq_endpoint="detailed"`)
	equal(t, "a vhost that was not asked for", n.scrape(t, "/metrics/detailed?family=queue_metrics&vhost=other").find("rabbitmq_detailed"), "")

	// What has gone stays counted.
	for _, q := range []string{work, auto, other} {
		must(t, second(c.QueueDelete(q, false, false, false)))
	}
	must(t, c.conn.Close())
	counters["connections_closed_total"], counters["channels_closed_total"], counters["queues_deleted_total"] = 2, 5, 4
	n.awaitSamples(t, "/metrics", zero(gauges))
	n.awaitSamples(t, "/metrics", counters)
}

func TestMetricsOfAlarms(t *testing.T) {
	t.Parallel()
	n := startNode(t, t.TempDir())
	_, name, _ := strings.Cut(n.scrape(t, "/metrics").find("rabbitmq_identity_info"), `rabbitmq_node="`)
	name, _, _ = strings.Cut(name, `"`)
	for _, tc := range []struct{ memory, disk, memoryAlarm, diskAlarm float64 }{{1, 1, 1, 0}, {1e15, 1e15, 0, 1}, {1e15, 1, 0, 0}} {
		n.wantStatus(t, http.StatusNoContent, "PUT", "/api/nodes/"+name+"/limits", object{"mem_limit": int64(tc.memory), "disk_free_limit": int64(tc.disk)})
		n.awaitSamples(t, "/metrics", samples{
			"resident_memory_limit_bytes": tc.memory, "alarms_memory_used_watermark": tc.memoryAlarm,
			"disk_space_available_limit_bytes": tc.disk, "alarms_free_disk_space_watermark": tc.diskAlarm, "alarms_file_descriptor_limit": 0,
		})
	}
}

func TestMetricsOfTheNode(t *testing.T) {
	t.Parallel()
	n := startNode(t, t.TempDir())
	before := n.scrape(t, "/metrics")
	wantMentions(t, before.find("rabbitmq_identity_info"), `rabbitmq_node="leveret@`, `rabbitmq_cluster="leveret@`, `rabbitmq_endpoint="aggregated"`)
	wantMentions(t, before.find("rabbitmq_build_info"), `rabbitmq_version="4.2.0"`)
	for _, name := range strings.Fields(`process_resident_memory_bytes resident_memory_limit_bytes disk_space_available_bytes
		disk_space_available_limit_bytes process_max_fds`) {
		if before["rabbitmq_"+name] <= 0 {
			t.Errorf("%s is %v", name, before["rabbitmq_"+name])
		}
	}
	equal(t, "the age with no message", before["leveret_oldest_message_age_seconds"], 0)

	c, sent := n.connect(t), time.Now()
	const odd = `q"\`
	must(t, c.declare(odd))
	c.fill(odd, "waits")
	for range 8 {
		n.connect(t)
	}
	eventually(t, func() error {
		if age := n.scrape(t, "/metrics")["leveret_oldest_message_age_seconds"]; age < 0.05 {
			return fmt.Errorf("the age is %v", age)
		}
		return nil
	})
	after := n.scrape(t, "/metrics/per-object")
	for _, name := range []string{
		"rabbitmq_erlang_uptime_seconds", "rabbitmq_io_sync_ops_total", "leveret_sync_duration_seconds_count", "leveret_sync_duration_seconds_sum",
		"leveret_oldest_message_age_seconds", `leveret_queue_oldest_message_age_seconds{vhost="/",queue="q\"\\"}`,
	} {
		if after[name] <= before[name] {
			t.Errorf("%s went from %v to %v", name, before[name], after[name])
		}
	}
	if was, known := before["rabbitmq_process_open_fds"]; known && after["rabbitmq_process_open_fds"] < was+8 {
		t.Errorf("the open files went from %v to %v", was, after["rabbitmq_process_open_fds"])
	}
	if age := after["leveret_oldest_message_age_seconds"]; age > time.Since(sent).Seconds()+0.01 {
		t.Errorf("a message sent %v ago has the age %v", time.Since(sent), age)
	}
	c.drain(odd)
	equal(t, "the age once it has gone", n.scrape(t, "/metrics")["leveret_oldest_message_age_seconds"], 0)
	n.as(t, nil).wantStatus(t, http.StatusUnauthorized, "GET", "/metrics", nil)
	n.as(t, url.UserPassword("guest", "wrong")).wantStatus(t, http.StatusUnauthorized, "GET", "/metrics/detailed", nil)
	n.awaitSamples(t, "/metrics", samples{`auth_attempts_succeeded_total{protocol="amqp091"}`: 9, `auth_attempts_failed_total{protocol="http"}`: 1})
}
