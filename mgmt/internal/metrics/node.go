package metrics

import (
	"cmp"
	"runtime"
	"time"

	dto "github.com/prometheus/client_model/go"

	"github.com/leveret/leveret/internal/resource"
	"github.com/leveret/leveret/internal/stats"
	"github.com/leveret/leveret/internal/version"
	"github.com/leveret/leveret/topology"
	"github.com/leveret/leveret/vhost/setting"
)

func (s *scrape) identity() {
	node := s.Hub.NodeName
	s.one("build_info", "The RabbitMQ release that the node follows, and its own.", 1,
		"rabbitmq_version", version.RabbitMQ, "leveret_version", version.Leveret(), "go_version", runtime.Version())
	s.one("identity_info", "The names by which dashboards find the node.", 1,
		"rabbitmq_node", node, "rabbitmq_cluster", cmp.Or(s.Topology.GlobalText(topology.ClusterName), node),
		"rabbitmq_cluster_permanent_id", s.Topology.GlobalText(topology.ClusterID), "rabbitmq_endpoint", s.endpoint)
}

func (s *scrape) resources() {
	if s.wants("node_coarse_metrics") {
		s.one("process_resident_memory_bytes", "Memory in use, as the alarm counts it.", float64(resource.UsedMemory()))
		if open, known := resource.OpenFiles(); known {
			s.one("process_open_fds", "File descriptors that are open.", float64(open))
		}
		if free, known := s.Store.FreeDisk(); known {
			s.one("disk_space_available_bytes", "Free space on the data folder's disk.", float64(free))
		}
	}
	if s.wants("node_metrics") {
		watermark, diskLimit := s.Monitor.Limits()
		s.one("process_max_fds", "File descriptors that may be open.", float64(resource.FileLimit()))
		s.one("resident_memory_limit_bytes", "Memory above which publishers are blocked.", float64(watermark))
		s.one("disk_space_available_limit_bytes", "Free space below which publishers are blocked.", float64(diskLimit))
		s.one("erlang_uptime_seconds", "Time since the node started.", time.Since(s.Started).Seconds())
	}
	if s.wants("node_persister_metrics") {
		var syncs dto.Metric
		_ = s.Store.SyncTimes().Write(&syncs) // a histogram's never fails
		s.one("io_sync_ops_total", "Commits that were synced.", float64(syncs.Histogram.GetSampleCount()))
		s.one("io_sync_time_seconds_total", "Time spent writing and syncing them.", syncs.Histogram.GetSampleSum())
	}
}

func (s *scrape) alarms() {
	alarms := s.Monitor.Alarms()
	s.one("alarms_memory_used_watermark", "1 while memory is short.", oneIf(alarms.Memory))
	s.one("alarms_free_disk_space_watermark", "1 while disk space is short.", oneIf(alarms.Disk))
	s.one("alarms_file_descriptor_limit", "1 while no file descriptor is left for a new connection.", oneIf(s.Sockets.Exhausted()))
}

func count(kind stats.Kind) func(*stats.Counts) int64 {
	return func(c *stats.Counts) int64 { return c[kind] }
}

var churnColumns = []column[stats.Counts]{
	{"connection_churn_metrics", "connections_opened_total", "Connections that were opened.", count(stats.ConnectionOpened)},
	{"connection_churn_metrics", "connections_closed_total", "Connections that have ended.", count(stats.ConnectionClosed)},
	{"connection_churn_metrics", "channels_opened_total", "Channels that were opened.", count(stats.ChannelOpened)},
	{"connection_churn_metrics", "channels_closed_total", "Channels that have ended.", count(stats.ChannelClosed)},
	{"connection_churn_metrics", "queues_declared_total", "Declarations of a queue, new or not.", count(stats.QueueDeclared)},
	{"connection_churn_metrics", "queues_created_total", "Queues that were made.", count(stats.QueueCreated)},
	{"connection_churn_metrics", "queues_deleted_total", "Queues that were deleted.", count(stats.QueueDeleted)},
}

func (s *scrape) churn() {
	writeTable(s, churnColumns, []row[stats.Counts]{{object: s.Topology.Meters().Churn.Counts()}})
}

type logins struct{ succeeded, failed int64 }

var loginColumns = []column[logins]{
	{"auth_attempt_metrics", "auth_attempts_total", "Logins that were tried.", func(l *logins) int64 { return l.succeeded + l.failed }},
	{"auth_attempt_metrics", "auth_attempts_succeeded_total", "Those that succeeded.", func(l *logins) int64 { return l.succeeded }},
	{"auth_attempt_metrics", "auth_attempts_failed_total", "Those that failed.", func(l *logins) int64 { return l.failed }},
}

func (s *scrape) logins() {
	var rows []row[logins]
	for _, count := range s.Hub.Attempts.Counts() {
		rows = append(rows, row[logins]{newLabels("protocol", count.Protocol), logins{count.Succeeded, count.Failed}})
	}
	writeTable(s, loginColumns, rows)
}

var publishColumns = []column[stats.Counts]{
	{"", "global_messages_received_total", "Messages that clients published.", count(stats.Publish)},
	{"", "global_messages_received_confirm_total", "Those published in confirm mode.", count(stats.PublishConfirming)},
	{"", "global_messages_routed_total", "Their copies, one for each queue reached.", count(stats.Routed)},
	{"", "global_messages_confirmed_total", "Confirms that were sent.", count(stats.Confirm)},
	{"", "global_messages_unroutable_dropped_total", "Messages that reached no queue, and were dropped.", count(stats.DropUnroutable)},
	{"", "global_messages_unroutable_returned_total", "Messages that reached no queue, and went back.", count(stats.ReturnUnroutable)},
}

var deliveryColumns = []column[stats.Counts]{
	{"", "global_messages_delivered_total", "Deliveries of all kinds.", func(c *stats.Counts) int64 {
		return c[stats.Deliver] + c[stats.DeliverNoAck] + c[stats.Get] + c[stats.GetNoAck]
	}},
	{"", "global_messages_delivered_consume_manual_ack_total", "Deliveries to consumers that acknowledge.", count(stats.Deliver)},
	{"", "global_messages_delivered_consume_auto_ack_total", "Deliveries to consumers that do not.", count(stats.DeliverNoAck)},
	{"", "global_messages_delivered_get_manual_ack_total", "Gets that are to be acknowledged.", count(stats.Get)},
	{"", "global_messages_delivered_get_auto_ack_total", "Gets that are not.", count(stats.GetNoAck)},
	{"", "global_messages_get_empty_total", "Gets that found nothing.", count(stats.GetEmpty)},
	{"", "global_messages_redelivered_total", "Deliveries marked as redelivered.", count(stats.Redeliver)},
	{"", "global_messages_acknowledged_total", "Deliveries that were acknowledged.", count(stats.Ack)},
}

func (s *scrape) globalCounters() {
	var byProtocol, byType []row[stats.Counts]
	for _, t := range s.Hub.Traffic() {
		byProtocol = append(byProtocol, row[stats.Counts]{newLabels("protocol", t.Protocol), t.Channels.Read().Counts})
		for _, kind := range setting.QueueTypes {
			byType = append(byType, row[stats.Counts]{newLabels("protocol", t.Protocol, "queue_type", kind.Module()), t.Deliveries(kind)})
		}
	}
	writeTable(s, publishColumns, byProtocol)
	writeTable(s, deliveryColumns, byType)
}

func (s *scrape) damage() {
	trouble := s.Store.Trouble()
	s.one(ownPrefix+"damage_found_total", "Times that the node has found damaged data.", float64(trouble.Found))
	s.one(ownPrefix+"damage_lost_messages_total", "Messages that it has given up as damaged.", float64(trouble.Lost))
	s.one(ownPrefix+"damage_notices", "Notices of damage that the operator has not cleared.", float64(len(trouble.Notices)))
	s.one(ownPrefix+"replicas_rebuilding", "Damaged replicas that are being rebuilt on the node.", float64(len(trouble.Rebuilding)))
}
