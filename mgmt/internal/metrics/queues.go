package metrics

import (
	"slices"
	"strings"

	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/queue"
	"github.com/leveret/leveret/vhost"
	"github.com/leveret/leveret/vhost/setting"
)

type queueState struct {
	queue.Status
	counts stats.Counts
	queue  *vhost.Queue
}

func queueCount(kind stats.Kind) func(*queueState) int64 {
	return func(q *queueState) int64 { return q.counts[kind] }
}

func consumers(q *queueState) int64 { return int64(q.Consumers) }

var queueColumns = []column[queueState]{
	{"queue_coarse_metrics", "queue_messages_ready", "Messages that wait for a consumer.", func(q *queueState) int64 { return q.Ready }},
	{"queue_coarse_metrics", "queue_messages_unacked", "Messages that consumers hold.", func(q *queueState) int64 { return q.Unacked }},
	{"queue_coarse_metrics", "queue_messages", "Messages that are ready, held or delayed.", func(q *queueState) int64 { return q.Ready + q.Unacked + q.Delayed }},
	{"queue_metrics", ownPrefix + "queue_messages_delayed", "Messages that wait for a retry.", func(q *queueState) int64 { return q.Delayed }},
	{"queue_metrics", ownPrefix + "queue_messages_parked", "Messages that are parked, as they came back too often.", func(q *queueState) int64 { return q.Parked }},
	{"queue_consumer_count", "queue_consumers", "Consumers of the queue.", consumers},
	{"queue_metrics", "queue_consumers", "Consumers of the queue.", consumers},
	{"queue_metrics", "queue_messages_ready_bytes", "The bodies of the ready messages.", func(q *queueState) int64 { return q.ReadyBytes }},
	{"queue_metrics", "queue_messages_unacked_bytes", "The bodies that consumers hold.", func(q *queueState) int64 { return q.UnackedBytes }},
	{"queue_metrics", "queue_messages_bytes", "The bodies of all messages.", func(q *queueState) int64 { return q.ReadyBytes + q.UnackedBytes + q.DelayedBytes }},
	{"queue_metrics", "queue_messages_ram_bytes", "The messages that are in memory.", func(q *queueState) int64 { return q.Memory }},
	{"queue_metrics", "queue_disk_writes_total", "Messages that were written to disk.", queueCount(stats.DiskWrite)},
	{"channel_queue_exchange_metrics", "queue_messages_published_total", "Messages that came into the queue.", queueCount(stats.Publish)},
	{"queue_exchange_metrics", "queue_exchange_messages_published_total", "Messages that came into the queue.", queueCount(stats.Publish)},
	{"queue_delivery_metrics", "queue_messages_delivered_ack_total", "Deliveries to consumers that acknowledge.", queueCount(stats.Deliver)},
	{"queue_delivery_metrics", "queue_messages_delivered_total", "Deliveries to consumers that do not.", queueCount(stats.DeliverNoAck)},
	{"queue_delivery_metrics", "queue_get_ack_total", "Gets that are to be acknowledged.", queueCount(stats.Get)},
	{"queue_delivery_metrics", "queue_get_total", "Gets that are not.", queueCount(stats.GetNoAck)},
	{"queue_delivery_metrics", "queue_get_empty_total", "Gets that found nothing.", queueCount(stats.GetEmpty)},
	{"queue_delivery_metrics", "queue_messages_redelivered_total", "Deliveries marked as redelivered.", queueCount(stats.Redeliver)},
	{"queue_delivery_metrics", "queue_messages_acked_total", "Deliveries that were acknowledged.", queueCount(stats.Ack)},
}

func (s *scrape) queues(led *ledCounts) {
	if !s.wants(familiesOf(queueColumns)...) {
		return
	}
	var all []*vhost.Queue
	for _, v := range s.vhosts {
		queues := s.ledIn(v)
		if !s.summed {
			slices.SortFunc(queues, func(a, b *vhost.Queue) int { return strings.Compare(a.Name(), b.Name()) })
		}
		all = append(all, queues...)
	}
	if !s.detailed {
		s.one("queues", "Queues that this node leads.", float64(len(all)))
	}
	if s.summed {
		writeTable(s, queueColumns, []row[queueState]{{object: s.sumOfQueues(all, led)}})
		return
	}
	rows := make([]row[queueState], len(all))
	for i, q := range all {
		rows[i] = row[queueState]{newLabels("vhost", q.VHost().Name(), "queue", q.Name()), queueState{q.Status(), q.Meter().Read().Counts, q}}
	}
	writeTable(s, queueColumns, rows)
	if s.wants("queue_coarse_metrics", "queue_consumer_count", "queue_metrics") {
		s.queueTypes(rows)
	}
	if s.wants("queue_metrics") {
		s.oldestOfEach(rows)
		s.exitsOfEach(rows)
	}
}

// sumOfQueues takes its counters from the node's total, which keeps those of
// deleted queues, so that they never fall.
func (s *scrape) sumOfQueues(all []*vhost.Queue, led *ledCounts) queueState {
	total := queueState{counts: s.Topology.Meters().Queues.Read().Counts}
	if s.Cluster != nil {
		total.counts = led.advance(s)
	}
	for _, q := range all {
		status := q.Status()
		total.Ready += status.Ready
		total.ReadyBytes += status.ReadyBytes
		total.Unacked += status.Unacked
		total.UnackedBytes += status.UnackedBytes
		total.Delayed += status.Delayed
		total.Parked += status.Parked
		total.DelayedBytes += status.DelayedBytes
		total.Consumers += status.Consumers
		total.Memory += status.Memory
	}
	return total
}

func (s *scrape) queueTypes(rows []row[queueState]) {
	m := s.newMetric("queue_info", "The type of each queue.")
	more := map[setting.QueueType]labels{} // shared, as there may be many queues
	for _, r := range rows {
		kind := r.object.queue.Info().Type
		if more[kind] == nil {
			more[kind] = newLabels("queue_type", kind.Module(), "membership", "leader")
		}
		m.add(slices.Concat(r.labels, more[kind]), 1)
	}
	s.encode(m.MetricFamily)
}

var exchangeColumns = []column[stats.Counts]{
	{"exchange_metrics", "exchange_messages_published_total", "Messages that were published to the exchange.", count(stats.Publish)},
}

func (s *scrape) exchanges() {
	var rows []row[stats.Counts]
	if s.summed {
		rows = []row[stats.Counts]{{object: s.Topology.Meters().Channels.Read().Counts}}
	} else if s.wants("exchange_metrics") {
		for _, v := range s.vhosts {
			for _, x := range v.Exchanges() {
				rows = append(rows, row[stats.Counts]{newLabels("vhost", v.Name(), "exchange", x.Name), x.Meter.Read().Counts})
			}
		}
	}
	writeTable(s, exchangeColumns, rows)
}
